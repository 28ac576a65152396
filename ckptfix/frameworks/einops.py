"""The stand-in for einops. Patterns become reshapes and permutes, so channels can be followed."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from ckptfix.dataflow import ops, sizes
from ckptfix.dataflow.tensor import Tensor, as_tensor, static
from ckptfix.frameworks.common.tables import under
from ckptfix.frameworks.torch.module import Module

Groups = list[list[str]]  # For each axis of a tensor, the names of its factors.


def _parse(side: str, mark: str, lengths: dict[str, Any]) -> Groups:
    """Read one side of a pattern. A number becomes a name of its own, with that length."""
    groups: Groups = []
    for group in re.findall(r"\([^()]*\)|[^\s()]+", side.replace("…", "...")):
        groups.append([])
        for name in group.strip("()").split():
            if name.isdigit():
                number, name = int(name), f"{mark}{len(lengths)}"
                if number == 1:
                    continue
                lengths[name] = number
            groups[-1].append("(...)" if name == "..." and group != name else name)
    return groups


def _spell_out(groups: Groups, hidden: list[str]) -> Groups:
    """Put the axes that an ellipsis stands for in its place."""
    spelt: Groups = []
    for group in groups:
        if group == ["..."]:
            spelt += [[name] for name in hidden]
        else:
            spelt.append([n for name in group for n in (hidden if name == "(...)" else [name])])
    return spelt


def _take_apart(x: Tensor, groups: Groups, lengths: dict[str, Any]) -> Tensor:
    for at, group in reversed(list(enumerate(groups))):
        if not group:
            x = ops.squeeze(x, at)
        elif len(group) > 1:
            x = ops.unflatten(x, at, [lengths.get(name, -1) for name in group])
    return x


def _put_together(x: Tensor, groups: Groups) -> Tensor:
    for at, group in enumerate(groups):
        if not group:
            x = ops.unsqueeze(x, at)
        elif len(group) > 1:
            x = ops.flatten(x, at, at + len(group) - 1)
    return x


def reduce(tensor: Any, pattern: str, reduction: Any, **lengths: Any) -> Tensor:
    """Every pattern is a reduction, a permutation and a repetition, of which most use one."""
    x = ops.stack(tensor) if isinstance(tensor, Sequence) else as_tensor(tensor)
    before, after = (_parse(side, n, lengths) for side, n in zip(str(pattern).split("->"), "<>"))
    open_ended = ["..."] in before
    named = len(before) - open_ended
    x.require_rank(named, exactly=not open_ended)
    hidden = [f".{n}" for n in range(x.rank - named)]
    before, after = _spell_out(before, hidden), _spell_out(after, hidden)
    have, want = ([name for group in side for name in group] for side in (before, after))
    x = _take_apart(x, before, lengths)
    if gone := [at for at, name in enumerate(have) if name not in want]:
        x = (
            reduction(x, tuple(gone))
            if callable(reduction)
            else ops.reduction(static(reduction), x, gone)
        )
        have = [name for name in have if name in want]
    if (order := [have.index(name) for name in want if name in have]) != sorted(order):
        x = ops.permute(x, order)
    if new := [at for at, name in enumerate(want) if name not in have]:
        for at in new:
            x = ops.unsqueeze(x, at)
        x = ops.expand(x, [-1 if name in have else lengths[name] for name in want])
    return Tensor(_put_together(x, after).node)


def rearrange(tensor: Any, pattern: str, **lengths: Any) -> Tensor:
    return reduce(tensor, pattern, "sum", **lengths)


def einsum(*args: Any) -> Tensor:
    *tensors, pattern = args
    letters: dict[str, str] = {}

    def letter(name: re.Match[str]) -> str:
        return letters.setdefault(name[0], chr(ord("a") + len(letters)))

    return ops.einsum(re.sub(r"\w+", letter, str(pattern)), *tensors)


def pack(tensors: Sequence[Any], pattern: str) -> tuple[Tensor, list[Any]]:
    names = pattern.split()
    at, parts, shapes = names.index("*"), [], []
    for x in map(as_tensor, tensors):
        count = len(x.require_rank(len(names) - 1, exactly=False)) - len(names) + 1
        shapes.append(tuple(x.shape)[at : at + count])
        parts.append(ops.flatten(x, at, at + count - 1) if count else ops.unsqueeze(x, at))
    return ops.cat(parts, at), shapes


def unpack(tensor: Any, packed_shapes: Sequence[Any], pattern: str) -> list[Tensor]:
    x, at = as_tensor(tensor), pattern.split().index("*")
    lengths: list[Any] = [sizes.product(map(sizes.resolve, shape)) for shape in packed_shapes]
    if -1 in static(lengths):
        rest = static(lengths).index(-1)
        lengths[rest] = x.shape[at] - sum(lengths[:rest] + lengths[rest + 1 :])
    parts = ops.split(x, lengths, at) if len(lengths) > 1 else [x]
    return [ops.unflatten(part, at, shape) for part, shape in zip(parts, packed_shapes)]


def parse_shape(x: Any, pattern: str) -> dict[str, Any]:
    names = pattern.split()
    cut = names.index("...") if "..." in names else len(names)
    axes = as_tensor(x).require_rank(len(names) - (cut < len(names)), exactly=cut == len(names))
    pairs = [*zip(names[:cut], axes), *zip(names[:cut:-1], axes[::-1])]
    return {name: axis.size for name, axis in pairs if name != "_"}


class Rearrange(Module):
    def __init__(self, pattern: str, **axes_lengths: Any) -> None:
        super().__init__()
        self.pattern, self.axes_lengths = pattern, axes_lengths

    def forward(self, input: Any) -> Tensor:
        return rearrange(input, self.pattern, **self.axes_lengths)


class Reduce(Module):
    def __init__(self, pattern: str, reduction: Any, **axes_lengths: Any) -> None:
        super().__init__()
        self.pattern, self.reduction, self.axes_lengths = pattern, reduction, axes_lengths

    def forward(self, input: Any) -> Tensor:
        return reduce(input, self.pattern, self.reduction, **self.axes_lengths)


NAMES: dict[str, Any] = {
    **under(
        "einops einops.einops",
        {each.__name__: each for each in (rearrange, reduce, einsum, pack, unpack, parse_shape)}
        | {"repeat": rearrange},
    ),
    **under("einops.layers.torch", {"Rearrange": Rearrange, "Reduce": Reduce}),
}
