"""Hugging Face's shards: one state dict over several files, and an index of where each key is."""

from __future__ import annotations

import math
import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ckptfix.formats.checkpoint import Checkpoint, FileCheckpoint, Member, Unsupported
from ckptfix.formats.detection import Sources, read_file, reading
from ckptfix.formats.documents import json_bytes, sibling
from ckptfix.formats.pieces import SourceFile
from ckptfix.formats.tensor import Tensor


@dataclass(eq=False)
class Shards(Checkpoint):
    format = "shards"

    name: str = ""  # Of the index.
    index: dict[str, Any] = field(default_factory=dict)
    shards: dict[SourceFile, FileCheckpoint] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path, index: dict[str, Any], sources: Sources) -> Shards:
        with reading(path):
            places = index["weight_map"]
            spans = [sources.open(sibling(path, name)) for name in sorted(set(places.values()))]
            shards = {span.file: read_file(span) for span in spans}
            held = [(key, file.path.name) for file, each in shards.items() for key in each.root]
            if stray := set(held) ^ set(places.items()):
                key, name = min(stray)
                raise ValueError(f"it and {name} disagree about '{key}'")
            stamps = {shard.stamp for shard in shards.values()}
            if len(stamps) > 1:
                raise Unsupported(
                    "only some of its shards have been rewritten",
                    "restore them, and fix the folder",
                )
            root = {key: value for shard in shards.values() for key, value in shard.root.items()}
            return cls(root, stamps.pop(), {}, path.name, index, shards)

    def files(self) -> list[str]:
        return [self.name, *(file.path.name for file in self.shards)]

    def members(self, like: os.stat_result, touched: Collection[str]) -> dict[str, Member]:
        """Each tensor stays in the shard that its first ingredient came from."""
        before = _totals(value for shard in self.shards.values() for value in shard.root.values())
        for shard in self.shards.values():
            shard.root, shard.stamp = {}, self.stamp
        places = {}
        for key, value in self.root.items():
            home = value.home if type(value) is Tensor else None
            file = home.file if home else next(iter(self.shards))
            self.shards[file].root[key], places[key] = value, file.path.name
        index: dict[str, Any] = self.index | {"weight_map": dict(sorted(places.items()))}
        for total, now in _totals(self.root.values()).items():
            if (
                isinstance(index.get("metadata"), dict)
                and type(index["metadata"].get(total)) is int
            ):
                index["metadata"][total] += now - before[total]
        members = {
            file.path.name: Member(shard.encode(), file.status)
            for file, shard in self.shards.items()
            if shard.root
        }
        return members | {self.name: Member([json_bytes(index)], like)}


def _totals(values: Iterable[Any]) -> dict[str, int]:
    tensors = [value for value in values if type(value) is Tensor]
    return {
        "total_size": sum(tensor.size for tensor in tensors),
        "total_parameters": sum(math.prod(tensor.shape) for tensor in tensors),
    }
