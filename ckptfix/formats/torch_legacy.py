"""What `torch.save` wrote before 1.6: five pickles, then each storage behind its length."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ckptfix.formats.checkpoint import FileCheckpoint, Unsupported, stamp_trailer, trailing_stamp
from ckptfix.formats.pickling import pickled
from ckptfix.formats.pieces import Piece, Span
from ckptfix.formats.tensor import Tensor
from ckptfix.formats.torch_objects import Speller, Storage, element_width, recognise
from ckptfix.formats.unpickling import unpickle


@dataclass(eq=False)
class TorchLegacy(FileCheckpoint):
    format = "torch (legacy)"

    protocol: int = 2
    preamble: Piece = b""  # The magic number, a version and facts about the system.

    @classmethod
    def read(cls, data: Span) -> TorchLegacy:
        body = unpickle(unpickle(unpickle(data).rest).rest).rest
        storages, rest = _storages(body)

        def resolve(reference: Any) -> Any:
            return storages[reference[2]] if reference[0] == "storage" else reference[1]

        root, protocol, _ = unpickle(body, recognise, resolve)
        return cls(root, trailing_stamp(rest), {}, protocol, data.cut(0, data.size - body.size))

    def encode(self) -> Iterator[Piece]:
        speller = Speller(None)
        yield self.preamble
        yield from pickled(self.root, self.protocol, speller)
        yield from pickled(list(speller.keys.values()), self.protocol)
        for storage in speller.keys:
            yield storage.count.to_bytes(8, "little")
            yield from storage.data.pieces()
        yield stamp_trailer(self.stamp)


def _storages(body: Span) -> tuple[dict[str, Storage], Span]:
    """Where each storage lies is known only once every reference has been seen."""
    references: dict[str, Any] = {}

    def note(reference: Any) -> None:
        if reference[0] == "storage":
            if reference[5] is not None:
                raise Unsupported(
                    "it holds views of storages, as torch saved them before 0.4",
                    "load it and save it again with torch.save",
                )
            references[reference[2]] = reference

    keys, _, rest = unpickle(unpickle(body, resolve=note).rest)
    storages = {}
    for key in keys:
        _, kind, _, device, count, _ = references[key]
        if int.from_bytes(rest.cut(0, 8).load(), "little") != count:
            raise ValueError(f"storage {key} does not have the size that is listed for it")
        span = rest.cut(8, 8 + count * element_width(kind))
        data = Tensor("uint8", (span.size,), span.size, span.pieces, span)
        storages[key], rest = Storage(kind, device, data), rest.cut(8 + span.size, rest.size)
    return storages, rest
