"""Multi-head attention and recurrent stacks, as functions of their weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ckptfix.dataflow import ops
from ckptfix.dataflow.tensor import Tensor, as_tensor

Projection = tuple[Any, Any]  # A weight in torch's layout, and a bias or None.


def multi_head_attention(
    inputs: Sequence[Any],
    projections: Sequence[Projection],
    output: Projection,
    heads: Any,
    batch_first: Any = True,
    masks: Sequence[Any] = (),
    extra: Sequence[Any] = (None, None),
) -> tuple[Tensor, Tensor]:
    """Attend, and return the result and the attention weights.

    `inputs` and `projections` are those of the query, the key and the value. `extra` holds a
    learned key and value that are added to the sequence, or Nones.
    """
    parts = []
    for given, projection, more in zip(inputs, projections, (None, *extra), strict=True):
        x = as_tensor(given)
        x.require_rank(3)
        x = ops.linear(x if batch_first else ops.transpose(x, 0, 1), *projection)
        if more is not None:
            x = ops.cat([x, ops.expand(more, (x.shape[0], -1, -1))], 1)
        parts.append(ops.transpose(ops.unflatten(x, -1, (heads, -1)), 1, 2))
    # Masks come in several ranks. What counts here is that the scores depend on them.
    masks = [each for each in masks if each is not None]
    mask = ops.shaped("mask", masks, ()) if masks else None
    query, key, value = parts
    mixed = ops.flatten(ops.transpose(ops.attention(query, key, value, mask), 1, 2), 2, 3)
    result = ops.linear(mixed, *output)
    shape = [query.node.axes[0], query.node.axes[2], key.node.axes[2]]
    weights = ops.shaped("attention_weights", [query, key], shape)
    return result if batch_first else ops.transpose(result, 0, 1), weights


def packed_projections(weights: Any, bias: Any) -> list[Projection]:
    """Cut the projections of query, key and value from one matrix (or take three) and one bias."""
    matrices = weights if isinstance(weights, Sequence) else ops.chunk(weights, 3)
    return list(zip(matrices, [None] * 3 if bias is None else ops.chunk(bias, 3), strict=True))


def recurrent_cell(kind: str, x: Any, state: Any, weights: Sequence[Any]) -> Any:
    """One step of an `lstm`, `gru`, `rnn_tanh` or `rnn_relu`.

    `weights` are those for the input and the state, then their biases or Nones.
    """
    states = state if isinstance(state, tuple | list) else [state]
    hidden = ops.recurrent(kind, x, states, weights, as_tensor(weights[1]).shape[-1])
    return _state(kind, hidden, weights)


def _state(kind: str, hidden: Tensor, weights: Sequence[Any]) -> Any:
    if kind != "lstm":
        return hidden
    shape = [*hidden.node.axes[:-1], as_tensor(weights[0]).shape[0] // 4]
    return hidden, ops.shaped("cell_state", [hidden], shape)


def recurrent_stack(
    kind: str,
    x: Any,
    state: Any,
    layers: Sequence[Sequence[Sequence[Any]]],
    batch_first: Any = False,
) -> tuple[Tensor, Any]:
    """Run layers, each a list of one or two directions' weights. Return outputs and last state."""
    x = as_tensor(x)
    x.require_rank(3)
    states = state if isinstance(state, tuple | list) else [state]
    x, last = x if batch_first else ops.transpose(x, 0, 1), []
    for directions in layers:
        outputs = [
            ops.recurrent(kind, x, states, weights, as_tensor(weights[1]).shape[-1], backwards)
            for backwards, weights in enumerate(directions)
        ]
        last += [ops.select(each, 1, backwards - 1) for backwards, each in enumerate(outputs)]
        x = ops.cat(outputs, -1)
    final = _state(kind, ops.stack(last), layers[-1][0])
    return x if batch_first else ops.transpose(x, 0, 1), final
