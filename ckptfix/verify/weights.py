"""Finding a built model's weights in a checkpoint, strictly: no key missing and none to spare."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ckptfix.errors import Refusal
from ckptfix.formats.checkpoint import Unsupported
from ckptfix.formats.detection import Sources
from ckptfix.formats.tensor import Tensor, forget_blocks
from ckptfix.globs import endings, matches
from ckptfix.plan import Plan, Side
from ckptfix.rewriting import paths
from ckptfix.rewriting.changes import Changes
from ckptfix.rewriting.copies import Copy, find_copies
from ckptfix.rewriting.options import Options
from ckptfix.rewriting.recognition import no_model
from ckptfix.rewriting.tree import listed, tensors_in, walk
from ckptfix.verify.child import Packed, pack
from ckptfix.verify.processes import Subject

_READABLE = {"bfloat16", *(name for name in np.sctypeDict if isinstance(name, str))}


@dataclass(frozen=True, slots=True)
class Weights:
    """One copy of the model, such as the trained one or its moving average."""

    name: str
    tensors: Mapping[str, Tensor]

    @property
    def is_coarse(self) -> bool:
        return any(each.dtype in ("float16", "bfloat16") for each in self.tensors.values())

    def arrays(self) -> Iterator[tuple[str, Packed]]:
        for key, tensor in self.tensors.items():
            data = tensor.load(0, tensor.size)
            if tensor.dtype == "bfloat16":  # The upper half of a float32.
                values = (data.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
            else:
                values = data.view(tensor.dtype)
            yield key, pack(values.reshape(tensor.shape))


@contextmanager
def saved_weights(
    subject: Subject,
    built: Mapping[str, Any],
    key: str | None,
    fresh: Sequence[str],
    drop: Sequence[str] = (),
) -> Iterator[list[Weights]]:
    """`built` is what `child.Session.build` tells of the model."""
    shapes = built["shapes"]
    side = Side(subject.expression, built["framework"], shapes, built["ties"], built["parameters"])
    optional = {name: "" for name in shapes if matches([name], fresh)}
    changes = Changes(Plan(side, side, {}, dropped=optional))
    with Sources() as sources:
        try:
            root = paths.read(paths.local(subject.checkpoint), sources).root
            _remove_stale(root, shapes, drop)
            copies = [_checked(each, changes) for each in _copies(root, changes, key)]
        except Unsupported as error:
            remedy = "only a whole checkpoint that its model loads strictly can be verified"
            raise Refusal(subject.label, error.cause, remedy) from None
        try:
            yield copies
        finally:
            forget_blocks()


def _remove_stale(root: Any, own: Container[str], globs: Sequence[str]) -> None:
    """Take out what the globs name and the model lacks, behind any prefix."""
    for node in list(walk(root)) if globs else ():
        for key in tensors_in(node.value):
            if not any(each in own for each in endings(key)) and matches(endings(key), globs):
                del node.value[key]


def _copies(root: Any, changes: Changes, key: str | None) -> list[Copy]:
    nodes = list(walk(root))
    for place in dict.fromkeys([key, None]):  # A conversion or --strip-prefix removes the place.
        found = find_copies(nodes, changes, Options(key=place)).copies
        if copies := [copy for copy in found if not copy.is_slot]:
            whole = [copy for copy in copies if not changes.missing(copy.tensors)]
            if place == key or len(whole) == 1:
                return whole
    raise no_model(nodes, changes.plan.old.name, key)


def _checked(copy: Copy, changes: Changes) -> Weights:
    shapes = changes.plan.old.shapes
    if packed := [key for key, each in copy.tensors.items() if each.dtype not in _READABLE]:
        raise Unsupported(f"it holds quantised tensors ({listed(packed)})", "")
    if misshapen := [key for key, each in copy.tensors.items() if each.shape != shapes[key]]:
        raise Unsupported(f"it holds {listed(misshapen)} in another shape than the model", "")
    return Weights(copy.name, copy.tensors)
