"""What the statements at the top of a file may bind or change, judged by their text."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache

from ckptfix.analysis.source import syntax
from ckptfix.analysis.source.outline import Script, Statement

LONGEST_SETTER = 16  # Lines of a function whose calls are run. A longer one may well train.

STAR = re.compile(r"import\s*\*")
_WORD = re.compile(r"[^\W\d]\w*")
_MAIN = re.compile(r"if\s+\(?\s*(?:__name__\s*==|\"\"\s*==\s*__name__)")
_CHANGED = re.compile(r"([^\W\d]\w*)\s*(?:\[.*\]|\.)[\w.]*\s*(?:[-+*/|]?=[^=]|\()|del\s+(\w+)[\[.]")
# As `logger.info(...)` does, which is no reason to run a function.
_ONLY_CALLS = re.compile(
    r"[\w.]+\.(?!add|append|clear|extend|insert|pop|regist|remove|set|update)\w+\("
)
_TARGETS = re.compile(r"(?:[^=(]|\([^=]*\))*=(?!=)(?:\s*[\w.]+\s*=(?!=))*")
_BINDERS = re.compile(r"(?:import\s|from\s.*?\simport\b|for\s|with\s)(.*)|(?:def|class)\s+(\w+)")
_CALLED = re.compile(r"@(\w+)(?![\w.])|(\w+)\(")
_ALIAS = re.compile(r"(\w+)\s*=\s*(\w+)\s*")
_SETS = re.compile(r"(\w+)(?:(?:\[.*\]|\.[\w.]+)\s*=[^=]|\.(?:set_\w+|update)\()|(set_\w+)\(")
_IMPORT = re.compile(r"(?:import|from\s+([\w.]+)\s+import)\s([\w\s.,()]+)")


@lru_cache(maxsize=1024)
def index(script: Script) -> dict[str, list[int]]:
    """For each name, the statements that touch it. `*` lists the star imports."""
    found: dict[str, list[int]] = {}
    functions: dict[str, Statement] = {}
    aliases: dict[str, set[str]] = {}
    for number, statement in enumerate(script.statements):
        names = _touched(statement)
        called = _CALLED.match(script.lines[statement.lines[0]].code)
        if called and (function := functions.get(called[1] or called[2])):
            names |= _set_by(function) & found.keys()
        if statement.defines:
            functions[statement.defines] = statement
        elif alias := _ALIAS.fullmatch(statement.code):
            aliases.setdefault(alias[1], set()).add(alias[2])
            aliases.setdefault(alias[2], set()).add(alias[1])
        else:
            names = names.union(*(aliases.get(each, ()) for each in names))
            names |= {"*"} if STAR.search(statement.code) else set()
        for name in names:
            found.setdefault(name, []).append(number)
    return found


def _lines(statement: Statement) -> list[str]:
    return [statement.script.lines[n].code for n in statement.lines]


def _touched(statement: Statement) -> set[str]:
    """The names that a statement may bind or change. Too many only costs time."""
    lines = _lines(statement)
    if statement.defines:
        decorators = (line for line in lines if line[0] == "@")
        head = [line for line in lines[: sum(1 for _ in decorators)] if line[0] == "@"]
        # `@registry.register("name")` fills the registry.
        return {statement.defines, *(m[1] for x in head if (m := _CHANGED.match(x, 1)))}
    if _MAIN.match(lines[0]):
        return set()
    names = set()
    for part in (part.strip() for line in lines for part in re.split(r";|(?<=[\w)]):\s", line)):
        if binder := _BINDERS.match(part):
            names.update(_WORD.findall(binder[1] or binder[2] or ""))
        elif changed := _CHANGED.match(part):
            names.add(changed[1] or changed[2])
        elif targets := _TARGETS.match(part):
            names.update(_WORD.findall(targets[0]))
    return names | {m[1] for line in lines if (m := re.match(r"(\w+)\s*:", line))}


@lru_cache(maxsize=1024)
def _set_by(function: Statement) -> set[str]:
    """The names outside it that a short function may bind or change."""
    lines = [] if function.is_class or len(function.lines) > LONGEST_SETTER else _lines(function)
    declared = (x for line in lines if line.startswith("global ") for x in _WORD.findall(line))
    changes = (_CHANGED.match(line) for line in lines if not _ONLY_CALLS.match(line))
    return {*declared, *(each[1] or each[2] for each in changes if each)}


def settings(script: Script) -> Iterator[tuple[int, str]]:
    """The statements that change something imported, or call an imported setter; with its name."""
    for number, statement in enumerate(script.statements):
        found = not statement.defines and _SETS.match(statement.code)
        if found and (binders := index(script).get(name := found[1] or found[2])):
            if script.statements[binders[0]].code.startswith(("import ", "from ")):
                yield number, name


@lru_cache(maxsize=1024)
def idle_imports(script: Script) -> list[tuple[str, str]]:
    """Those that nothing uses, and that may be there for their effects: by name, and dotted."""
    matches = [_IMPORT.fullmatch(each.code) for each in script.statements]
    others = (each.code for each, found in zip(script.statements, matches) if not found)
    used = set(_WORD.findall("\n".join(others)))
    return [
        (alias or name, syntax.dotted(found[1] or "", name))
        for found in filter(None, matches)
        for name, alias in re.findall(r"([\w.]+)(?:\s+as\s+(\w+))?", found[2])
        if (alias or name.rpartition(".")[2]) not in used
    ]
