"""Filling, running and comparing PyTorch models. This runs beside the libraries."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch


def randomise(model: torch.nn.Module) -> Any:
    """Move every weight, so that no two are alike and none is left at zero or one."""
    torch.manual_seed(0)
    parameters = {id(each) for each in model.parameters()}
    with torch.no_grad():
        for tensor in model.state_dict(keep_vars=True).values():
            if id(tensor) in parameters:
                tensor += 0.1 * torch.randn_like(tensor)
            elif tensor.is_floating_point() and tensor.ndim == 1:  # Statistics stay positive.
                tensor += 0.1 * torch.rand_like(tensor)
    return model


def outputs(model: torch.nn.Module, shape: Sequence[int]) -> torch.Tensor:
    """The main output for a seeded input: token ids if it has two axes, and otherwise floats."""
    torch.manual_seed(0)
    given = torch.randint(3, 40, tuple(shape)) if len(shape) == 2 else torch.randn(*shape)
    with torch.no_grad():
        result = model.eval()(given)
    if isinstance(result, Mapping):
        return result["logits" if "logits" in result else "last_hidden_state"]
    return result


def require_close(got: torch.Tensor, expected: torch.Tensor) -> float:
    """Return the largest difference, which must be no more than rounding explains."""
    torch.testing.assert_close(got, expected, rtol=0, atol=1e-4 * float(expected.abs().max()))
    return float((got - expected).abs().max())
