"""torch.distributed.checkpoint: a pickled index, and files of chunks that `torch.save` wrote.

Chunks of tensors that only change their key are copied as they are, into files of the same
names. Any other tensor becomes one chunk, which every layout of ranks can load.
"""

from __future__ import annotations

import functools
import math
import os
import pickle
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ckptfix.formats.checkpoint import (
    Checkpoint,
    Member,
    Unsupported,
    stamp_trailer,
    trailing_stamp,
)
from ckptfix.formats.detection import Sources, read_file, reading
from ckptfix.formats.documents import sibling
from ckptfix.formats.pickling import pickled
from ckptfix.formats.pieces import Piece, Span, damaged
from ckptfix.formats.tensor import WIDTHS, Reader, Tensor, by_rows, checked_shape, joined, size_of
from ckptfix.formats.torch_zip import TorchZip
from ckptfix.formats.unpickling import Global, Instance, unpickle
from ckptfix.recipes import Shape

if TYPE_CHECKING:
    from numpy.typing import NDArray

INDEX = ".metadata"
_MODULE = "torch.distributed.checkpoint"

Steps = tuple[str | int, ...]


class _Chunk(NamedTuple):
    offsets: Shape
    shape: Shape
    data: Span


class _Stored(NamedTuple):
    """A tensor's record: its entry in the index, and its chunks in that entry's order."""

    entry: Instance
    chunks: list[_Chunk]


@dataclass(eq=False)
class Distributed(Checkpoint):
    format = "torch.distributed.checkpoint"

    index: Any = None
    data: dict[str, Span] = field(default_factory=dict)  # The files of chunks, by name.

    @classmethod
    def read(cls, path: Path, sources: Sources) -> Distributed:
        with reading(path):
            index, _, rest = unpickle(sources.open(path))
            data: dict[str, Span] = {}
            spans = {}
            for item, place in index.state["storage_data"].items():
                name, start = place.state["relative_path"], place.state["offset"]
                if place.state.get("transform_descriptors"):
                    raise Unsupported("its chunks are compressed", "save it without extensions")
                if name not in data:
                    data[name] = sources.open(sibling(path, name))
                offsets = item.state.get("offset")
                key = item.state["fqn"], None if offsets is None else _shape(offsets)
                spans[key] = data[name].cut(start, start + place.state["length"])
            root: dict[Any, Any] = {}
            steps = index.state.get("planner_data") or {}
            for key, entry in index.state["state_dict_metadata"].items():
                is_tensor = entry.maker.name == "TensorStorageMetadata"
                value = (
                    _tensor(key, entry, spans) if is_tensor else read_file(spans[key, None]).root
                )
                _place(root, steps.get(key, (key,)), value)
            return cls(_with_lists(root), trailing_stamp(rest), {}, index, data)

    def files(self) -> list[str]:
        return [INDEX, *self.data]

    def members(self, like: os.stat_result, touched: Collection[str]) -> dict[str, Member]:
        entries, steps, places = {}, {}, {}
        files: dict[str, list[_Blob]] = {}
        for path, value in _leaves(self.root, ()):
            key = ".".join(map(str, path))
            steps[key] = path
            entries[key], blobs = _encoded(value)
            for number, (offsets, blob) in enumerate(blobs):
                item: dict[str, Any] = {"fqn": key, "index": None}
                if offsets is not None:
                    item |= {"index": number, "offset": _size(offsets)}
                name = blob.home.file.path.name if blob.home else min(self.data)
                before = files.setdefault(name, [])
                blob.offset = before[-1].offset + before[-1].size if before else 0
                place = {"relative_path": name, "offset": blob.offset, "length": blob.size}
                places[_object("metadata", "MetadataIndex", item)] = _object(
                    "filesystem", "_StorageInfo", place
                )
                before.append(blob)
        self.index.state.update(
            state_dict_metadata=entries, planner_data=steps, storage_data=places
        )
        members = {
            name: Member((p for blob in blobs for p in blob.pieces), self.data[name].file.status)
            for name, blobs in files.items()
        }
        return members | {INDEX: Member([*pickled(self.index, 4), stamp_trailer(self.stamp)], like)}


@dataclass(slots=True)
class _Blob:
    pieces: Iterable[Piece]
    size: int
    home: Span | None
    offset: int = 0


def _encoded(value: Any) -> tuple[Instance, list[tuple[Shape | None, _Blob]]]:
    """A value's entry in the index, and its chunks by their offsets."""
    if type(value) is not Tensor:
        pieces = list(TorchZip(value).encode())
        blob = _Blob(pieces, sum(map(len, pieces)), None)
        return _object("metadata", "BytesStorageMetadata", None), [(None, blob)]
    if isinstance(value.record, _Stored):
        entry, chunks = value.record
        return entry, [(c.offsets, _Blob([c.data], c.data.size, c.data)) for c in chunks]
    origin = (0,) * len(value.shape)
    layout = Instance(Global("torch.serialization", "_get_layout"), ("torch.strided",))
    contiguous = Instance(Global(f"{_MODULE}.metadata", "_MEM_FORMAT_ENCODING"), (0,))
    properties = (Global("torch", value.dtype), layout, False, contiguous, False)
    chunk = {"offsets": _size(origin), "sizes": _size(value.shape)}
    state = {
        "properties": _object("metadata", "TensorProperties", properties),
        "size": _size(value.shape),
        "chunks": [_object("metadata", "ChunkStorageMetadata", chunk)],
    }
    # The index needs the length first, which the same archive shows without its data.
    hollow = TorchZip(replace(value, read=lambda start, stop: (), home=None, record=None))
    size = sum(map(len, hollow.encode())) + value.size
    blob = _Blob(TorchZip(replace(value, home=None, record=None)).encode(), size, value.home)
    return _object("metadata", "TensorStorageMetadata", state), [(origin, blob)]


def _tensor(key: str, entry: Instance, spans: dict[Any, Span]) -> Tensor:
    properties = entry.state["properties"].state
    dtype = (properties["dtype"] if isinstance(properties, dict) else properties[0]).name
    shape = _shape(entry.state["size"])
    chunks = []
    for chunk in entry.state["chunks"]:
        offsets = _shape(chunk.state["offsets"])
        chunks.append(_Chunk(offsets, _shape(chunk.state["sizes"]), spans[key, offsets]))
    ends = (zip(c.offsets, c.shape, shape, strict=True) for c in chunks if math.prod(c.shape))
    if sum(math.prod(c.shape) for c in chunks) != math.prod(shape) or any(
        start + size > whole for axes in ends for start, size, whole in axes
    ):
        raise ValueError(f"the chunks of '{key}' do not make up its shape")
    size = size_of(dtype, shape) if dtype in WIDTHS else 0
    read = _assembled(dtype, shape, size, [c for c in chunks if math.prod(c.shape)])
    home = chunks[0].data if chunks else None
    return Tensor(dtype, shape, size, read, home, record=_Stored(entry, chunks))


def _assembled(dtype: str, shape: Shape, size: int, chunks: list[_Chunk]) -> Reader:
    def reader(chunk: _Chunk) -> Reader:
        @functools.cache
        def opened() -> Tensor:
            tensor = read_file(chunk.data).root
            if type(tensor) is not Tensor or (tensor.dtype, tensor.shape) != (dtype, chunk.shape):
                raise damaged(chunk.data.file.path, "a chunk is not what the index says")
            return tensor

        return lambda start, stop: opened().read(start, stop)

    parts = [(chunk, reader(chunk)) for chunk in sorted(chunks, key=lambda c: c.offsets)]
    if not size or all(chunk.shape[1:] == shape[1:] for chunk in chunks):
        return joined([(read, 0, size and size_of(dtype, c.shape)) for c, read in parts])

    def make(first: int, last: int) -> NDArray[Any]:
        import numpy as np

        block = np.empty((last - first, *shape[1:], WIDTHS[dtype]), np.uint8)
        for chunk, read in parts:
            top, row = chunk.offsets[0], size_of(dtype, chunk.shape[1:])
            low, high = max(first, top), min(last, top + chunk.shape[0])
            if low < high:
                rows = Tensor(dtype, chunk.shape, 0, read).load(
                    (low - top) * row, (high - top) * row
                )
                box = [slice(a, a + n) for a, n in zip(chunk.offsets, chunk.shape, strict=True)]
                box[0] = slice(low - first, high - first)
                block[tuple(box)] = rows.reshape(high - low, *chunk.shape[1:], -1)
        return block

    return by_rows(shape[0], size // shape[0], size // shape[0], make)


class _Branch(dict[Any, Any]):
    """A container that was flattened, while it is put together again."""


def _place(root: dict[Any, Any], steps: Steps, value: Any) -> None:
    for step in steps[:-1]:
        root = root.setdefault(step, _Branch())
    root[steps[-1]] = value


def _with_lists(branch: dict[Any, Any]) -> Any:
    inner = {k: _with_lists(v) if type(v) is _Branch else v for k, v in branch.items()}
    if inner and inner.keys() == set(range(len(inner))):
        return [inner[position] for position in range(len(inner))]
    return inner


def _leaves(value: Any, path: Steps) -> Iterator[tuple[Steps, Any]]:
    """Flatten the tree by torch's own rule."""
    if type(value) is dict:
        for key, child in value.items():
            yield from _leaves(child, (*path, key))
    elif type(value) is list and _is_opened(value):
        for position, child in enumerate(value):
            yield from _leaves(child, (*path, position))
    else:
        yield path, value


def _is_opened(value: Any) -> bool:
    return type(value) in (dict, Tensor) or (type(value) is list and any(map(_is_opened, value)))


def _shape(size: Instance) -> Shape:
    return checked_shape(size.arguments[0])


def _size(shape: Shape) -> Instance:
    return Instance(Global("torch", "Size"), (shape,))


def _object(module: str, name: str, state: Any) -> Instance:
    instance = Instance(Global(f"{_MODULE}.{module}", name), (), pickle.NEWOBJ)
    instance.state = state
    return instance
