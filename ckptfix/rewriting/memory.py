"""Rewriting a state dict in memory. A framework is used only if one of its tensors is here."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ckptfix.formats.checkpoint import Checkpoint
from ckptfix.formats.tensor import WIDTHS, Reader, Tensor, size_of
from ckptfix.plan import Plan
from ckptfix.rewriting.changes import Changes
from ckptfix.rewriting.options import Options
from ckptfix.rewriting.rewrite import rewrite
from ckptfix.rewriting.tree import tensors_in


@dataclass(slots=True)
class _Other:
    """Whatever is not a tensor. It is the caller's, so it is kept from being edited."""

    value: Any


def convert_in_memory(plan: Plan, state_dict: Mapping[str, Any]) -> dict[str, Any]:
    """A wrapped tensor has the original as its record, and its device as its label."""
    checkpoint = Checkpoint({key: _wrapped(value) for key, value in state_dict.items()})
    like = next((value for value in state_dict.values() if _library(value)), None)
    try:
        rewrite(checkpoint, Changes(plan), Options())
        tensors = dict.fromkeys(tensors_in(checkpoint.root).values())
        made = {t: _built(t, like) if t.record is None else t.record for t in tensors}
    finally:
        _latest.cache_clear()
    return {k: made[v] if type(v) is Tensor else v.value for k, v in checkpoint.root.items()}


def _library(value: Any) -> str | None:
    kinds = {"numpy": "ndarray", "torch": "Tensor", "mindspore": "Tensor", "paddle": "Tensor"}
    for name, kind in kinds.items():
        if name in sys.modules and isinstance(value, getattr(sys.modules[name], kind)):
            return name
    return None


def _wrapped(value: Any) -> Any:
    library = _library(value)
    if library is None:
        return _Other(value)
    dtype, shape = str(value.dtype).rpartition(".")[2].lower(), tuple(value.shape)
    if library == "torch" and (value.is_meta or str(value.layout) != "torch.strided"):
        dtype = "meta" if value.is_meta else "sparse"
    size = size_of(dtype, shape) if dtype in WIDTHS else 0
    read = _reader(lambda: _bytes_of(value, library))
    return Tensor(
        dtype, shape, size, read, None, str(value.device) if library == "torch" else None, value
    )


def _reader(fetch: Callable[[], memoryview]) -> Reader:
    return lambda start, stop: (_latest(fetch)[start:stop],)


@functools.lru_cache(maxsize=4)  # A tensor on a GPU is fetched once for all of its ranges.
def _latest(fetch: Callable[[], memoryview]) -> memoryview:
    return fetch()


def _bytes_of(value: Any, library: str) -> memoryview:
    import numpy as np

    if library == "torch":
        flat = value.detach().resolve_conj().resolve_neg().cpu().contiguous().reshape(-1)
        array = flat.as_strided(flat.shape, (1,)).view(sys.modules["torch"].uint8).numpy()
    elif library == "mindspore" and str(value.dtype) == "BFloat16":
        array = (value.float().asnumpy().view(np.uint32) >> 16).astype(np.uint16)
    else:
        array = value if library == "numpy" else value.numpy()
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _built(tensor: Tensor, like: Any) -> Any:
    import numpy as np

    name = _library(like) or "numpy"
    library, data = sys.modules[name], tensor.load(0, tensor.size)
    if name == "torch":
        dtype = getattr(library, tensor.dtype)
        flat = (
            library.from_numpy(data).view(dtype) if tensor.size else library.empty(0, dtype=dtype)
        )
        return flat.reshape(tensor.shape).to(tensor.label or like.device)
    is_bfloat = tensor.dtype == "bfloat16" and name != "numpy"
    array = data.view("uint16" if is_bfloat else tensor.dtype).reshape(tensor.shape)
    if name == "paddle":
        return library.to_tensor(array, place=like.place)  # It reads uint16 as bfloat16.
    if name == "numpy":
        return array
    values = (array.astype(np.uint32) << 16).view(np.float32) if is_bfloat else array
    arguments = (values, library.bfloat16) if is_bfloat else (values,)
    if isinstance(like, library.Parameter):  # It copies a tensor that has any other reference.
        return library.Parameter(library.Tensor(*arguments))
    return library.Tensor(*arguments)
