"""Strings that become parts of keys: mark where they go, and read what the checkpoint has there."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from typing import Any

from ckptfix.analysis.arguments.options import SMALL
from ckptfix.analysis.arguments.trials import Trial, Workshop
from ckptfix.analysis.arguments.values import Path, is_list

MOST_NAMES = 3  # That are tried for a single string.
_MARK = "\N{LATIN SMALL LETTER THORN}"


def named_values(shop: Workshop, base: Trial, path: Path, keys: Collection[str]) -> Iterator[Any]:
    """Values for an argument that is a name, a list of names, or a dict by name."""
    argument = shop.form.arguments[path]
    for mark in _marks(shop.form.value(base.values, path), argument.required, argument.annotation):
        marked = shop.vary(base, {path: mark})
        if names := _names_at_mark(marked, keys) if marked else []:
            if isinstance(mark, str):
                yield from names[:MOST_NAMES]
            elif isinstance(mark, dict):
                yield dict.fromkeys(names, mark[_MARK])
            else:
                yield type(mark)(names)


def _marks(value: Any, is_guess: bool, annotation: str) -> list[Any]:
    if isinstance(value, str):
        return [_MARK]
    if type(value) is dict:
        return [{_MARK: next(iter(value.values()), SMALL)}]
    if is_list(value) and (is_guess or all(isinstance(each, str) for each in value)):
        return [type(value)([_MARK]), {_MARK: SMALL}]
    if value is None and (not annotation or re.search(r"\[str\b|[dD]ict", annotation)):
        return [[_MARK], {_MARK: SMALL}]
    return [_MARK] if is_guess else []


def _names_at_mark(marked: Trial, keys: Collection[str]) -> list[str]:
    """The names that complete every marked key."""
    patterns = [key for key in marked.shapes if _MARK in key]
    if not patterns:
        return []
    before, _, after = patterns[0].partition(_MARK)
    pattern = re.compile(f"{re.escape(before)}([^.]+){re.escape(after)}")
    matches = (pattern.fullmatch(key) for key in keys if key not in marked.shapes)
    names = (match[1] for match in matches if match)
    return [name for name in names if all(x.replace(_MARK, name) in keys for x in patterns)]
