"""The net that a layer adds its operators to."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from ckptfix.dataflow import ops
from ckptfix.dataflow.tensor import Tensor
from ckptfix.dataflow.unknown import Unknown
from ckptfix.frameworks.caffe2.operators import OPERATORS
from ckptfix.frameworks.caffe2.records import BlobReference, InputBlob, listed


class Net:
    """Runs each operator as it is added, and keeps the blobs' latest tensors."""

    def __init__(self, scope: str = "", x: Any = None) -> None:
        self._scope, self._input, self._count = scope, x, 0
        self._blobs: dict[str, Tensor] = {}

    def NextScopedBlob(self, prefix: Any = "unnamed") -> BlobReference:
        self._count += 1
        return BlobReference(f"{self._scope}{prefix}#{self._count}")

    NextBlob = NextName = NextScopedBlob

    def _full_name(self, blob: Any) -> BlobReference:
        return blob if isinstance(blob, BlobReference) else BlobReference(self._scope + str(blob))

    def _read(self, blob: Any) -> Any:
        if isinstance(blob, InputBlob):
            return reduce(ops.item, blob.path, self._input)
        if isinstance(blob, Unknown | Tensor):
            return blob
        return self._blobs[self._full_name(blob)]

    def _add(self, kind: str, inputs: Any, outputs: Any = 1, **settings: Any) -> Any:
        if isinstance(outputs, int):
            outputs = [self.NextScopedBlob(kind) for _ in range(outputs)]
        names = [self._full_name(each) for each in listed(outputs)]
        operands = [self._read(each) for each in listed(inputs)]
        for setting in ("name", "engine", "device_option"):
            settings.pop(setting, None)
        if kind == "Split":
            settings["outputs"] = len(names)
        if kind in OPERATORS and all(isinstance(each, Tensor) for each in operands):
            results = listed(OPERATORS[kind](*operands, **settings))
        else:
            results = [ops.opaque(kind, *operands, **settings)]
        # Further outputs are statistics or old shapes.
        results += [ops.item(results[0], at) for at in range(len(results), len(names))]
        self._blobs.update(zip(names, results))
        return names[0] if len(names) == 1 else tuple(names)

    def __getattr__(self, kind: str) -> Callable[..., Any]:
        if not kind[0].isupper():
            raise AttributeError(kind)
        return partial(self._add, kind)
