"""A plan's rules as the few edits that explain them.

A renamed module is one edit, however many keys it holds, and what changed inside it is told
relative to it. This is for reading only: nothing that is written depends on it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from ckptfix.plan import Plan, Rule, Side
from ckptfix.plans.folding import grouped
from ckptfix.plans.formulas import formula, kind_of
from ckptfix.plans.simplify import Simplifier
from ckptfix.recipes import Concat, Take, sources

Path = tuple[str, ...]

_LEAF = "\0"  # Stands for `.weight` and `.bias` while it is seen whether they share an edit.


class Pair(NamedTuple):
    """An old module, and the new one that it became."""

    old: Path = ()
    new: Path = ()


class Edit(NamedTuple):
    owner: Pair  # The module that `old` and `new` are relative to.
    kind: str
    old: str
    new: str
    reason: str
    subject: str = ""  # The new module or key whose declaration shows the edit.
    key: str = ""  # A new key that it affects.


class _Link(NamedTuple):
    old: Path  # The deepest module that holds all that the rule reads.
    new: Path
    key: str
    same_leaf: bool  # Whether it takes a tensor as it is, and keeps the last part of its key.
    rule: Rule


def edits(plan: Plan) -> Iterator[Edit]:
    yield from _Outliner(plan).edits()
    root = Pair()
    for reason, keys in grouped(plan.dropped, plan.dropped.__getitem__).items():
        for name in _as_layers(keys, plan.old):
            yield Edit(root, "drop", name, "", reason)
    for name in _as_layers(plan.fresh, plan.new):
        yield Edit(root, "fresh", "", name, "left out, for the new code to initialise", name)
    for merged in plan.merged:
        yield Edit(root, "tie", " = ".join(merged), "", "one tensor now, so they must be equal")
    yield from _order_edits(plan)


def _as_layers(keys: Sequence[str], side: Side) -> Iterable[str]:
    """The keys in the model's order, but a layer's name for several that make up all of it."""
    chosen, sizes = set(keys), _sizes(map(_module, side.shapes if keys else ()))
    for module, inside in grouped((k for k in side.shapes if k in chosen), _module).items():
        yield from [".".join(module)] if module and sizes[module] == len(inside) > 1 else inside


def _link(key: str, rule: Rule) -> _Link:
    *new, leaf = key.split(".")
    if type(rule.recipe) is Take:
        *old, old_leaf = rule.recipe.key.split(".")
        return _Link(tuple(old), tuple(new), key, old_leaf == leaf, rule)
    read = [_module(source) for source in sources(rule.recipe) or [key]]
    return _Link(_shared(read), tuple(new), key, False, rule)


class _Outliner:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.simplifier = Simplifier(plan.old.shapes)
        self.links = [_link(key, rule) for key, rule in plan.rules.items()]
        self.old_sizes = _sizes(link.old for link in self.links)
        self.new_sizes = _sizes(link.new for link in self.links)
        self.explained: dict[Hashable, tuple[Pair, list[Edit]]] = {}

    def edits(self) -> Iterator[Edit]:
        return self._descend(self.links, Pair(), Pair(), 1, 1)

    def _descend(
        self, links: list[_Link], owner: Pair, base: Pair, i: int, j: int
    ) -> Iterator[Edit]:
        """Explain the links under `base`, by their modules `i` and `j` levels from the root."""
        for (old, new), group in grouped(links, lambda link: (link.old[:i], link.new[:j])).items():
            old_size, new_size = self.old_sizes[old], self.new_sizes[new]
            if (len(old), len(new)) == (i, j) and 2 * len(group) > max(old_size, new_size):
                yield from self._counterparts(group, owner, base, i, j)
                continue
            old_goes_on = any(len(link.old) > i for link in group)
            new_goes_on = any(len(link.new) > j for link in group)
            if old_goes_on and (old_size >= new_size or not new_goes_on):
                yield from self._descend(group, owner, base, i + 1, j)
            elif new_goes_on:
                yield from self._descend(group, owner, base, i, j + 1)
            else:
                yield from self._tensors(group, owner, base)

    def _counterparts(
        self, links: list[_Link], owner: Pair, base: Pair, i: int, j: int
    ) -> Iterator[Edit]:
        """Explain two modules that have most of their tensors in common."""
        old, new = _shared([link.old for link in links]), _shared([link.new for link in links])
        while len(old) > i and len(new) > j and old[-1] == new[-1]:
            old, new = old[:-1], new[:-1]
        inside = {(link.old[len(old) :], link.new[len(new) :]) for link in links}
        intact = all(link.same_leaf for link in links) and all(a == b for a, b in inside)
        recipes = (link.rule.recipe for link in links)
        if inside == {((), ())} and not all(isinstance(recipe, Take) for recipe in recipes):
            yield from self._tensors(links, owner, base)
            return
        stays = any(link.old == link.new for link in links)  # Others are then tied to it.
        if old[len(base.old) :] != new[len(base.new) :] and not stays:
            before, after = ".".join(old[len(owner.old) :]), ".".join(new[len(owner.new) :])
            reason = Counter(link.rule.reason for link in links).most_common(1)
            yield Edit(owner, "rename", before, after, reason[0][0], ".".join(new), links[0].key)
        if not intact:
            pair = Pair(old, new)
            is_list = all(path[0].isdigit() for paths in inside for path in paths if path)
            if not is_list and ".".join(new) in self.plan.new.classes:
                yield from self._inside(links, pair)
            else:
                yield from self._descend(links, owner, pair, len(old) + 1, len(new) + 1)

    def _inside(self, links: list[_Link], pair: Pair) -> Iterable[Edit]:
        """A module's own edits. Of many modules that are renamed alike, one is worked out."""
        i, j = len(pair.old), len(pair.new)
        found = self._descend(links, pair, pair, i + 1, j + 1)
        takes = [link.rule.recipe.key for link in links if type(link.rule.recipe) is Take]
        if not len(links) == len(takes) == self.old_sizes[pair.old] == self.new_sizes[pair.new]:
            return found
        old, new = ".".join(pair.old), ".".join(pair.new)
        names = [(x[len(old) :], y.key[len(new) :], y.rule.reason) for x, y in zip(takes, links)]
        likeness = (i, j, self.plan.new.classes[new], *names)
        if likeness not in self.explained:
            self.explained[likeness] = pair, list(found)
        first, its_edits = self.explained[likeness]
        cut = len(".".join(first.new))
        return [
            Edit(
                Pair(pair.old + at.old[i:], pair.new + at.new[j:]),
                kind,
                before,
                after,
                reason,
                new + subject[cut:],
                new + key[cut:],
            )
            for at, kind, before, after, reason, subject, key in its_edits
        ]

    def _tensors(self, links: list[_Link], owner: Pair, base: Pair) -> Iterator[Edit]:
        """Explain tensors of one layer: together, if all of them fare alike."""
        module = links[0].new
        stayed = links[0].old[len(base.old) :] == module[len(base.new) :]
        keys = [link.key for link in links if not (link.same_leaf and stayed)]
        for template, alike in grouped(keys, lambda key: self._template(key, owner)).items():
            whole = module != owner.new and len(alike) == self.new_sizes[module]
            whole &= len(alike) > 1 or template.endswith(_LEAF)
            for key in alike[:1] if whole else alike:
                rule = self.plan.rules[key]
                subject = ".".join(module) if whole else key
                old = template.replace(_LEAF, "" if whole else "." + _leaf(key))
                kind = kind_of(rule.recipe, self.plan.old.shapes)
                yield Edit(owner, kind, old, _under(owner.new, subject), rule.reason, subject, key)

    def _template(self, key: str, owner: Pair) -> str:
        def name(source: str) -> str:
            relative = _under(owner.old, source)
            module, _, leaf = relative.rpartition(".")
            return module + _LEAF if module and leaf == _leaf(key) else relative

        recipe = self.plan.rules[key].recipe
        # What is joined may read better as a stack.
        return formula(self.simplifier.simplify(recipe) if type(recipe) is Concat else recipe, name)


def _order_edits(plan: Plan) -> Iterator[Edit]:
    """Where a parameter now comes straight before one that it used to follow."""
    old = plan.old
    before = {key: place for place, key in enumerate(old.parameters)}
    taken = [
        (key, before[first])
        for key in plan.new.parameters
        if key in plan.rules
        and isinstance(recipe := plan.rules[key].recipe, Take)
        and (first := old.ties.get(recipe.key, recipe.key)) in before
    ]
    for (key, place), (next_key, next_place) in pairwise(taken):
        # Names that stand as they stood have swapped their weights, which the renames tell.
        if place > next_place and not before.get(key, len(before)) < before.get(next_key, 0):
            paths = [tuple(each.split(".")) for each in (key, next_key)]
            owner = _shared([path[:-1] for path in paths])
            first_name, second_name = (path[len(owner)] for path in paths)
            yield Edit(
                Pair(owner, owner),
                "order",
                "",
                f"{first_name} now comes before {second_name}",
                "optimizer state goes by position",
                ".".join((*owner, first_name)),
                key,
            )


def _module(key: str) -> Path:
    return tuple(key.split(".")[:-1])


def _leaf(key: str) -> str:
    return key.rpartition(".")[2]


def _under(module: Path, key: str) -> str:
    return key.split(".", len(module))[-1]


def _shared(paths: Sequence[Path]) -> Path:
    least, most = min(paths), max(paths)
    if least == most:
        return least
    return next((least[:n] for n, part in enumerate(least) if part != most[n]), least)


def _sizes(paths: Iterable[Path]) -> Counter[Path]:
    """How many of the paths lie at or under each module."""
    sizes: Counter[Path] = Counter()
    level: dict[Path, int] = Counter(paths)
    while level:
        parents: dict[Path, int] = {}
        for path, count in level.items():
            sizes[path] = sizes.get(path, 0) + count
            if path:
                parents[path[:-1]] = parents.get(path[:-1], 0) + count
        level = parents
    return sizes
