"""A migration as a JSON file. Files that are read are untrusted."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from ckptfix.errors import BadInput, Position
from ckptfix.migrations.migration import Entry, Migration
from ckptfix.migrations.rules import expressions, patterns, steps
from ckptfix.migrations.rules.expansion import Make, Merge, Move, Rewrite, Rules
from ckptfix.migrations.rules.layout import Layout, Line
from ckptfix.plans.soundness import FRAMEWORKS
from ckptfix.plans.strict import flag, integer, list_of, record, table_of, text, without_repeats

VERSION = 1
MAX_BYTES = 64 << 20

_MARK = "ckptfix_migration"
_REMEDY = "restore the file from git, or remove it and run `ckptfix record`"
_ONE_A_LINE = ("rules", "undo", "keys")
_ORDERS = ("interleaved", "by_slice")


def dumps(migration: Migration) -> str:
    models = list(map(encode_entry, migration.entries))
    return _spread({_MARK: VERSION, "parent": migration.parent, "models": models}) + "\n"


def _spread(data: Any, indent: str = "", name: str = "") -> str:
    """JSON with one rule or one key a line."""
    if not (data and isinstance(data, dict | list)) or name in ("least", "only_if"):
        return json.dumps(data)
    inner = indent + "  "
    members = data.items() if isinstance(data, dict) else (("", each) for each in data)
    lines = [
        inner
        + (f"{json.dumps(key)}: " if isinstance(data, dict) else "")
        + (json.dumps(value) if name in _ONE_A_LINE else _spread(value, inner, key))
        for key, value in members
    ]
    opening, closing = "{}" if isinstance(data, dict) else "[]"
    return f"{opening}\n" + ",\n".join(lines) + f"\n{indent}{closing}"


def encode_entry(entry: Entry) -> dict[str, Any]:
    rewrite = entry.rewrite
    optional = {
        "was": entry.was != entry.model and entry.was,
        "known_as": entry.known_as != entry.was and entry.known_as,
        "broken": entry.broken,
        "as_is": entry.as_is,
        "only_if": dict(rewrite.only_if),
    }
    return {
        "model": entry.model,
        **{name: value for name, value in optional.items() if value},
        "rules": list(_encode_rules(rewrite.rules)),
        **({"undo": list(_encode_rules(rewrite.undo))} if rewrite.undo else {}),
        "before": _encode_layout(rewrite.before),
        "after": _encode_layout(rewrite.after),
    }


def _encode_rules(rules: Rules) -> Iterator[dict[str, Any]]:
    yield from ({"move": old, "to": new, "reason": why} for old, new, why in rules.moves)
    for pattern, key, step, reason in rules.makes:
        yield {"make": key, "from": step, "for": pattern, "reason": reason}
    yield from ({"equal": list(keys), "for": pattern} for pattern, keys in rules.merges)
    yield from ({"drop": pattern, "reason": why} for pattern, why in rules.dropped.items())
    yield from ({"fresh": pattern} for pattern in rules.fresh)
    yield from ({"counter": pattern} for pattern in rules.counters)


def _encode_layout(layout: Layout) -> dict[str, Any]:
    keys = {}
    for pattern, line in layout.lines.items():
        traits = {name: value for name, value in asdict(line).items() if value or name == "shape"}
        keys[pattern] = traits if len(traits) > 1 else traits["shape"]
    optional = {"least": dict(layout.least), **{x: getattr(layout, x) for x in _ORDERS}}
    return {"framework": layout.framework, **{k: v for k, v in optional.items() if v}, "keys": keys}


def loads(name: str, content: bytes, path: str) -> Migration:
    try:
        if len(content) > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES >> 20} MiB")
        data = json.loads(content, object_pairs_hook=without_repeats)
        if not isinstance(data, dict) or _MARK not in data:
            raise ValueError(f"{_MARK!r} is missing")
        if data[_MARK] != VERSION:
            cause = f"this ckptfix reads only migrations of version {VERSION}"
            raise BadInput(path, cause, "install a newer ckptfix")
        members = record(data, {_MARK: integer, "parent": text, "models": list_of(_entry)}, {})
    except json.JSONDecodeError as error:
        where = Position(path, error.lineno, error.colno)
        raise BadInput(where, f"not valid JSON: {error.msg}", _REMEDY) from None
    except (ValueError, RecursionError) as error:
        raise BadInput(path, f"not a valid migration: {error}", _REMEDY) from None
    return Migration(name, members["parent"], members["models"])


def _entry(data: Any) -> Entry:
    members = record(
        data,
        {"model": text, "rules": _rules, "before": _layout, "after": _layout},
        {
            **dict.fromkeys(("was", "known_as", "broken", "as_is"), text),
            "undo": _rules,
            "only_if": table_of(lambda value: value),
        },
    )
    rewrite = Rewrite(**{k: members.pop(k) for k in Rewrite.__slots__ if k in members})
    for way in filter(None, (rewrite, rewrite.reverse())):
        _check_references(way)
    was = members.setdefault("was", members["model"])
    return Entry(rewrite=rewrite, **{"known_as": was, **members})


def _check_references(rewrite: Rewrite) -> None:
    rules = rewrite.rules
    old = [each[0] for each in (*rules.makes, *rules.merges)] + list(rules.dropped)
    starts = {each.rsplit(".", n)[0] for each in rewrite.before.lines for n in range(len(each))}
    for named, known in (
        (old, rewrite.before.lines),
        (rules.fresh + rules.counters, rewrite.after.lines),
        ([move.old for move in rules.moves if move.old], starts),
    ):
        if unknown := [pattern for pattern in named if pattern not in known]:
            raise ValueError(f"a rule names {unknown[0]!r}, which is not among the keys")


def _template(data: Any) -> str:
    return patterns.check_template(text(data))


_RULES: dict[str, dict[str, Any]] = {
    "move": {"move": text, "to": _template, "reason": text},
    "make": {"for": text, "make": _template, "from": steps.check, "reason": text},
    "equal": {"for": text, "equal": list_of(_template)},
    "drop": {"drop": text, "reason": text},
    "fresh": {"fresh": text},
    "counter": {"counter": text},
}


def _rules(data: Any) -> Rules:
    found: dict[str, list[Any]] = {kind: [] for kind in _RULES}
    for rule in list_of(table_of(lambda value: value))(data):
        if (kind := next((kind for kind in _RULES if kind in rule), None)) is None:
            raise ValueError(f"each rule needs one of {', '.join(_RULES)}")
        members = record(rule, _RULES[kind], {})
        found[kind].append([members[name] for name in _RULES[kind]])
    return Rules(
        tuple(map(Move._make, found["move"])),
        tuple(map(Make._make, found["make"])),
        tuple(map(Merge._make, found["equal"])),
        dict(found["drop"]),
        tuple(pattern for (pattern,) in found["fresh"]),
        tuple(pattern for (pattern,) in found["counter"]),
    )


def _layout(data: Any) -> Layout:
    required = {"framework": text, "keys": table_of(_line)}
    members = record(data, required, {"least": table_of(integer), **dict.fromkeys(_ORDERS, flag)})
    if members["framework"] not in FRAMEWORKS:
        raise ValueError(f"the framework is none of {', '.join(FRAMEWORKS)}")
    for pattern in members["keys"]:
        patterns.loops(pattern)
    return Layout(lines=members.pop("keys"), **members)


def _line(data: Any) -> Line:
    traits = {
        **dict.fromkeys(("buffer", "frozen", "optional"), flag),
        "tied": _template,
        "also": list_of(list_of(_size)),
        "sparse": integer,
    }
    whole = {"shape": data} if isinstance(data, list) else data
    return Line(**record(whole, {"shape": list_of(_size)}, traits))


def _size(data: Any) -> int | str:
    if not isinstance(data, str):
        return integer(data)
    names = expressions.names(data)
    at = [expressions.exactly(data, dict.fromkeys(names, value)) for value in (1, 2)]
    if len(names) != 1 or not 0 < 2 * at[0] == at[1]:
        raise ValueError(f"{data!r} is not a multiple of one name")
    return data
