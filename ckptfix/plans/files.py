"""A plan as a JSON file. Files that are read are untrusted."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from math import nan
from typing import Any

from ckptfix.errors import BadInput, Position, Refusal
from ckptfix.plan import Note, Plan, Rule, Side
from ckptfix.plans import recipe_json
from ckptfix.plans.soundness import faults
from ckptfix.plans.strict import flag, integer, list_of, record, table_of, text, without_repeats
from ckptfix.recipes import Take

VERSION = 1
MAX_BYTES = 256 << 20
UNCHANGED = "unchanged"

_MARK = "ckptfix_plan"
_REMEDY = "make the plan with `ckptfix diff OLD NEW -o PLAN`"


def identity(plan: Plan) -> str:
    effect = (
        [
            (side.framework, sorted(side.shapes.items()), side.parameters)
            for side in (plan.old, plan.new)
        ],
        [(key, recipe_json.encode(plan.rules[key].recipe)) for key in sorted(plan.rules)],
        sorted(plan.merged),
        # Only the old digest: a later edit to the new code must not let a swap be applied twice.
        plan.old.digest,
        plan.backwards,
    )
    return hashlib.sha256(json.dumps(effect).encode()).hexdigest()[:16]


def save(plan: Plan, path: str) -> None:
    data = encode(plan)
    try:
        decode(data)
    except ValueError as error:
        remedy = "make the plan with a --checkpoint, which shows every key and shape"
        raise Refusal(path, f"the plan could not be applied later: {error}", remedy) from None
    content = _layout(data) + "\n"
    target = os.path.realpath(path)
    scratch = f"{target}.{os.getpid()}.tmp"
    try:
        if os.path.exists(target) and not _is_replaceable(target):
            raise BadInput(path, "it exists and is not a plan", "choose another name for the plan")
        try:
            with open(scratch, "x", encoding="utf-8") as file:
                file.write(content)
            os.replace(scratch, target)
        finally:
            if os.path.exists(scratch):
                os.remove(scratch)
    except OSError as error:
        raise BadInput(path, f"cannot write: {error.strerror}", "choose another place") from None


def _is_replaceable(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        start = file.read(64)
    return not start or f'"{_MARK}"'.encode() in start


def load(path: str) -> Plan:
    try:
        if os.path.getsize(path) > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES >> 20} MiB")
        with open(path, "rb") as file:
            return decode(json.loads(file.read(MAX_BYTES), object_pairs_hook=without_repeats))
    except OSError as error:
        raise BadInput(path, f"cannot read: {error.strerror}", _REMEDY) from None
    except json.JSONDecodeError as error:
        where = Position(path, error.lineno, error.colno)
        raise BadInput(where, f"not a plan, for it is not JSON: {error.msg}", _REMEDY) from None
    except UnicodeDecodeError:
        raise BadInput(path, "not a plan, for it is not text", _REMEDY) from None
    except RecursionError:
        raise BadInput(path, "not a valid plan: it is nested too deeply", _REMEDY) from None
    except ValueError as error:
        raise BadInput(path, f"not a valid plan: {error}", _REMEDY) from None


def encode(plan: Plan) -> dict[str, Any]:
    """A complete plan as plain data. Keys that stay as they are get no rule."""
    plan.require_complete()
    rules = {
        key: encode_rule(rule)
        for key, rule in plan.rules.items()
        if rule.position or rule.recipe != Take(key)
    }
    notes = [
        {"message": note.message, **_present(position=_place(note.position), keys=list(note.keys))}
        for note in plan.notes
    ]
    extras = _present(
        dropped=dict(plan.dropped),
        fresh=list(plan.fresh),
        merged=[list(keys) for keys in plan.merged],
        notes=notes,
        backwards=plan.backwards,
    )
    sides = {"old": _encode_side(plan.old), "new": _encode_side(plan.new)}
    return {_MARK: VERSION, "rules": rules, **extras, **sides}


def encode_rule(rule: Rule) -> dict[str, Any]:
    data = {"from": recipe_json.encode(rule.recipe), "reason": rule.reason}
    if rule.position:
        data["position"] = str(rule.position)
    return data


def _encode_side(side: Side) -> dict[str, Any]:
    def saved(table: Mapping[str, str]) -> dict[str, str]:
        return {key: value for key, value in table.items() if key in side.shapes}

    return {
        "name": side.name,
        "framework": side.framework,
        "shapes": {key: list(shape) for key, shape in side.shapes.items()},
        **_present(
            ties=saved(side.ties),
            parameters=list(side.parameters),
            frozen=sorted(side.frozen & side.shapes.keys()),
            classes=dict(side.classes),
            paths=saved(side.paths),
            digest=side.digest,
        ),
    }


def _place(position: Position | None) -> str | None:
    return str(position) if position else None


def _present(**members: Any) -> dict[str, Any]:
    return {name: value for name, value in members.items() if value}


def _layout(data: Any, indent: str = "", name: str = "") -> str:
    """JSON with one key's entry a line, which suits both reading and line-by-line diffs."""
    if not data or not isinstance(data, dict | list):
        return json.dumps(data)
    inner = indent + "  "
    if isinstance(data, list):
        return f"[\n{inner}" + f",\n{inner}".join(_each_as_json(data)) + f"\n{indent}]"
    if name in ("", "old", "new"):
        values = [_layout(value, inner, key) for key, value in data.items()]
    else:
        values = _each_as_json(data.values())
    lines = [f"{inner}{key}: {value}" for key, value in zip(_each_as_json(data), values)]
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def _each_as_json(values: Iterable[Any]) -> list[str]:
    """One call for all is several times faster. They are parted by NaN, which no plan holds."""
    text = json.dumps([part for value in values for part in (value, nan)], separators=(",\n", ": "))
    return text[1:].replace(",\nNaN,\n", "\0").replace(",\n", ", ")[: -len(", NaN]")].split("\0")


def decode(data: Any) -> Plan:
    """The plan that `encode` wrote. Raises ValueError for anything else, or an unsound plan."""
    if not isinstance(data, dict) or _MARK not in data:
        raise ValueError(f"{_MARK!r} is missing")
    if data[_MARK] != VERSION:
        raise ValueError(f"this ckptfix reads only version {VERSION}")
    members = record(
        data,
        {_MARK: integer, "old": _side, "new": _side, "rules": table_of(_rule)},
        {
            "dropped": table_of(text),
            "fresh": list_of(text),
            "merged": list_of(list_of(text)),
            "notes": list_of(_note),
            "backwards": flag,
        },
    )
    del members[_MARK]
    given, fresh = members.pop("rules"), set(members.get("fresh", ()))
    made = (key for key in members["new"].shapes if key not in fresh)
    rules = {key: given.get(key) or Rule(Take(key), UNCHANGED) for key in made}
    plan = Plan(rules=rules | given, **members)
    if fault := next(faults(plan), None):
        raise ValueError(fault)
    return plan


def _side(data: Any) -> Side:
    required = {"name": text, "framework": text, "shapes": table_of(list_of(integer))}
    optional = {
        "ties": table_of(text),
        "parameters": list_of(text),
        "frozen": lambda keys: frozenset(list_of(text)(keys)),
        "classes": table_of(text),
        "paths": table_of(text),
        "digest": text,
    }
    return Side(**record(data, required, optional))


def _rule(data: Any) -> Rule:
    members = record(data, {"from": recipe_json.decode, "reason": text}, {"position": _position})
    return Rule(members["from"], members["reason"], members.get("position"))


def _note(data: Any) -> Note:
    return Note(**record(data, {"message": text}, {"position": _position, "keys": list_of(text)}))


def _position(data: Any) -> Position:
    return _parsed_place(text(data))


@lru_cache(maxsize=1024)  # The layers of a stack share their declarations.
def _parsed_place(place: str) -> Position:
    if not (found := re.fullmatch(r"(.*):([0-9]{1,9}):([0-9]{1,9})", place, re.DOTALL)):
        raise ValueError("expected path:line:column")
    return Position(found[1], int(found[2]), int(found[3]))
