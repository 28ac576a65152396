"""Edits of any model file, made by rule: everyday ones to time, and random ones to judge."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from random import Random

_LIBRARY_LAYER = re.compile("Linear|Conv|Embed|Head|Mlp|MLP|Sequential|Model")
_ASSIGNED = re.compile(r"\n        self\.(\w+) = (?:nn\.)?(\w+)\(")
_LIST = re.compile(r"self\.(\w+) = nn\.(?:ModuleList|Sequential)\([*)\[a-z]")
_SUPER = re.compile(r"\n        super\(.*\)\.__init__\(.*\)\n")
_WALK = """\
        for each in self.modules():
            if isinstance(each, (nn.Conv2d, nn.Linear)):
                nn.utils.weight_norm(each)
"""


class ModelFile:
    def __init__(self, text: str) -> None:
        self.text, self._lines = text, text.splitlines(keepends=True)
        classes = (each for each in ast.parse(text).body if isinstance(each, ast.ClassDef))
        self._modules = [each for each in classes if _method(each, "forward")]
        self.classes = [each for each in self._modules if self._first_layer(each)]

    def _source(self, node: ast.stmt) -> str:
        return "".join(self._lines[node.lineno - 1 : node.end_lineno])

    def _replaced(self, node: ast.stmt, source: str) -> str:
        return "".join([*self._lines[: node.lineno - 1], source, *self._lines[node.end_lineno :]])

    def _first_layer(self, cls: ast.ClassDef) -> str | None:
        names = {each.name for each in self._modules}
        assigned = _ASSIGNED.findall(self._source(cls))
        return next(
            (a for a, made in assigned if made in names or _LIBRARY_LAYER.search(made)), None
        )

    def _renamed(self, node: ast.stmt, names: dict[str, str]) -> str:
        pattern = rf"(?<=self\.)({'|'.join(names)})\b"
        return self._replaced(node, re.sub(pattern, lambda x: names[x[0]], self._source(node)))

    def everyday(self) -> Iterator[tuple[str, str, bool]]:
        """Each kind of edit, the new text, and whether it breaks checkpoints."""
        *inner, outer = sorted(self.classes, key=lambda each: len(self._source(each)))
        for place, cls in [("model", outer), *(("layer", x) for x in inner[len(inner) // 2 :][:1])]:
            source = self._source(cls)
            yield (
                f"{place}: rename",
                self._renamed(cls, {str(self._first_layer(cls)): "other"}),
                True,
            )
            if place == "model" and (found := _LIST.search(source)):
                yield "model: rename a list", self._renamed(cls, {found[1]: "other"}), True
            if found := _SUPER.search(source):
                flagged = source.replace(found[0], f"{found[0]}        self.is_frozen = False\n", 1)
                yield f"{place}: an attribute", self._replaced(cls, flagged), False
                dropping = flagged.replace("is_frozen = False", "last_drop = torch.nn.Dropout()")
                yield f"{place}: a dropout", self._replaced(cls, dropping), False
            last = _method(cls, "forward")[-1].body[-1]
            if isinstance(last, ast.Return) and isinstance(last.value, ast.Name | ast.BinOp):
                scaled = self._source(last).replace("return ", "return 2 * ")
                yield f"{place}: forward", self._replaced(last, scaled), False

    def mutated(self, random: Random) -> tuple[str, str]:
        """An edit that may or may not break checkpoints, or the code itself."""
        cls = random.choices(self.classes, [len(self._source(each)) for each in self.classes])[0]
        constructor = _method(cls, "__init__")[-1]
        computing = [x for x in cls.body if getattr(x, "name", "").startswith("forward")]
        layers = [name for name, _ in _ASSIGNED.findall(self._source(cls))]
        first, second = random.sample(layers * 2, 2)
        kind = random.choice(
            ["rename", "swap", "calls", "operands", "number", "flag", "order", "walk"]
        )
        if kind in ("rename", "swap", "calls"):
            names = {first: "other"} if kind == "rename" else {first: second, second: first}
            return kind, self._renamed(random.choice(computing) if kind == "calls" else cls, names)
        if kind == "walk":
            return kind, self._replaced(constructor, self._source(constructor) + _WALK)
        if kind == "order":
            body = random.choice([constructor, *computing]).body
            at = random.randrange(len(body))
            pair = [body[at - 1], body[at]] if at else [body[0], body[0]]
            head, tail = self._lines[: pair[0].lineno - 1], self._lines[pair[1].end_lineno :]
            return kind, "".join([*head, *map(self._source, dict.fromkeys(pair[::-1])), *tail])
        node = random.choice(computing) if kind == "operands" else constructor
        pattern, change = {
            "operands": (r"\b([a-z]\w*), ([a-z]\w*)\b(?=[\]),]| =)", lambda x: f"{x[2]}, {x[1]}"),
            "number": (r"(?<![\w.])\d+(?![\w.])", lambda x: str(2 * int(x[0]) or 1)),
            "flag": (r"\b(True|False)\b", lambda x: str(x[0] == "False")),
        }[kind]
        source = self._source(node)
        for found in random.sample(every := list(re.finditer(pattern, source)), len(every))[:1]:
            source = source[: found.start()] + change(found) + source[found.end() :]
        return kind, self._replaced(node, source)


def _method(cls: ast.ClassDef, name: str) -> list[ast.FunctionDef]:
    return [each for each in cls.body if isinstance(each, ast.FunctionDef) and each.name == name]
