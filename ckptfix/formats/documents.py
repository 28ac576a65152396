"""The JSON files that stand beside weights: indexes and configs."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from ckptfix.formats.checkpoint import MAX_INDEX
from ckptfix.formats.pieces import Span


def read_json(data: Span) -> dict[str, Any]:
    if data.size > MAX_INDEX:
        raise ValueError(f"it is longer than {MAX_INDEX:,} bytes")
    try:
        document = json.loads(data.load())
    except ValueError as error:
        raise ValueError(f"it is not JSON ({error})") from error
    if not isinstance(document, dict):
        raise ValueError("it is not a JSON object")
    return document


def json_bytes(document: dict[str, Any]) -> bytes:
    return json.dumps(document, indent=2).encode() + b"\n"


def sibling(index: Path, name: str) -> Path:
    """A file that an index names. It may not lead out of the index's folder."""
    if name in ("", ".", "..") or any(character in name for character in "/\\:\0"):
        raise ValueError(f"it names '{name}', which is not a file in its own folder")
    return index.with_name(name)
