"""What `torch.save` has written since 1.6: a zip of one pickle and a member for each storage."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ckptfix.formats.archive import ArchiveWriter, Entry
from ckptfix.formats.checkpoint import FileCheckpoint, Unsupported
from ckptfix.formats.pickling import pickled
from ckptfix.formats.pieces import PAGE, WORTH_SHARING, Piece
from ckptfix.formats.tensor import Tensor
from ckptfix.formats.torch_objects import Speller, Storage, element_width, recognise
from ckptfix.formats.unpickling import unpickle

_STAMP = ".ckptfix"
_LAYOUT = (".format_version", ".storage_alignment", "byteorder")
_STALE = ("data.pkl", ".data/serialization_id", _STAMP, *_LAYOUT)


@dataclass(eq=False)
class TorchZip(FileCheckpoint):
    format = "torch"

    protocol: int = 2
    folder: str = "archive"
    alignment: int = 64
    others: dict[str, Entry] = field(default_factory=dict)  # Members that are only copied.

    @classmethod
    def from_archive(cls, entries: dict[str, Entry]) -> TorchZip:
        folder = next(iter(entries)).partition("/")[0]
        members = {name.partition("/")[2]: entry for name, entry in entries.items()}
        _check_supported(members)
        storages: dict[str, Storage] = {}

        def resolve(reference: Any) -> Storage:
            _, kind, key, device, count = reference
            if key not in storages:
                entry = members[f"data/{key}"]
                if type(count) is not int or count * element_width(kind) != entry.size:
                    raise ValueError(f"storage {key} does not have the size that is listed for it")
                data = Tensor("uint8", (entry.size,), entry.size, entry.reader(), entry.span)
                storages[key] = Storage(kind, device, data, entry.crc)
            return storages[key]

        root, protocol, _ = unpickle(members["data.pkl"].span, recognise, resolve)
        alignment = int(_text(members, ".storage_alignment") or 64)
        if not 0 < alignment <= 1 << 16:
            raise ValueError(f"it asks for an alignment of {alignment}")
        others = {
            name: entry
            for name, entry in members.items()
            if name and name not in _STALE and not name.startswith("data/")
        }
        return cls(root, _text(members, _STAMP), {}, protocol, folder, alignment, others)

    def encode(self) -> Iterator[Piece]:
        # torch can calculate offsets instead of reading them. It then counts on storages that
        # are adjacent and in order of first use, so only the pickle can take any padding.
        speller, archive = Speller(), ArchiveWriter(self.alignment)
        index = list(pickled(self.root, self.protocol, speller))
        layout = dict(zip(_LAYOUT, (b"1", str(self.alignment).encode(), b"little"), strict=True))
        sizes = {"data.pkl": sum(map(len, index))} | {name: len(v) for name, v in layout.items()}
        index.append(bytes(self._padding(archive, sizes, speller.keys)))
        yield from archive.member(f"{self.folder}/data.pkl", sum(map(len, index)), index)
        for name, content in layout.items():
            yield from archive.member(f"{self.folder}/{name}", len(content), [content])
        for storage, key in speller.keys.items():
            name, data = f"{self.folder}/data/{key}", storage.data
            yield from archive.member(name, data.size, data.pieces(), storage.crc)
        for name, entry in self.others.items():
            yield from archive.member(f"{self.folder}/{name}", entry.size, entry.pieces())
        if "version" not in self.others and ".data/version" not in self.others:
            yield from archive.member(f"{self.folder}/version", 2, [b"3\n"])
        if self.stamp is not None:
            stamp = self.stamp.encode()
            yield from archive.member(f"{self.folder}/{_STAMP}", len(stamp), [stamp])
        yield archive.finish()

    def _padding(
        self, archive: ArchiveWriter, before: dict[str, int], storages: dict[Storage, str]
    ) -> int:
        """Bytes after the pickle, so that as much as possible keeps its place in a page."""
        position, votes = 0, {0: WORTH_SHARING}
        for name, size in before.items():
            position = archive.end_of(f"{self.folder}/{name}", size, position)
        for storage, key in storages.items():
            name, size, home = f"{self.folder}/data/{key}", storage.data.size, storage.data.home
            if home and storage.crc is not None and size >= PAGE:
                shift = (home.offset - archive.payload_offset(name, size, position)) % PAGE
                votes[shift] = votes.get(shift, 0) + size
            position = archive.end_of(name, size, position)
        return max(votes, key=votes.__getitem__)


def _text(members: dict[str, Entry], name: str) -> str | None:
    return members[name].head(1 << 16).decode() if name in members else None


def _check_supported(members: dict[str, Entry]) -> None:
    if "constants.pkl" in members:
        raise Unsupported(
            "it is a TorchScript archive, which holds its own code",
            "get its weights out with torch.save(torch.jit.load(PATH).state_dict(), OUT)",
        )
    resave = "load it and save it again with torch.save"
    if _text(members, "byteorder") == "big":
        raise Unsupported("it was saved on a big-endian machine", f"{resave} on this one")
    if members["data.pkl"].deflated:
        raise Unsupported("it has been zipped again with compression", resave)
