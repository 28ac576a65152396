"""Rules that give the plans of several sizes of a model."""

from __future__ import annotations

from collections import Counter as Tally
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress

from ckptfix.errors import Refusal
from ckptfix.migrations.learning import forms
from ckptfix.migrations.learning.fitting import Unlearnable
from ckptfix.migrations.learning.grouping import Item, find_lists
from ckptfix.migrations.learning.layouts import Learned, learn_layout, same_order
from ckptfix.migrations.rules import patterns
from ckptfix.migrations.rules.expansion import (
    BY_HAND,
    Make,
    Merge,
    Move,
    Rewrite,
    Rules,
    made,
    moved,
)
from ckptfix.migrations.rules.expressions import Values
from ckptfix.migrations.rules.layout import Member
from ckptfix.plan import Plan
from ckptfix.plans.folding import grouped
from ckptfix.recipes import Counter, Take, sources

Arguments = Mapping[str, int]


def learn(plans: Sequence[Plan], arguments: Sequence[Arguments], undo: bool = False) -> Rewrite:
    """The rewrite that gives each plan from its old keys and its whole-number arguments."""
    old_lists = find_lists([plan.old.shapes for plan in plans])
    new_lists = find_lists([plan.new.shapes for plan in plans])
    try:
        reverses = [plan.reverse() for plan in plans] if undo else []
    except Refusal as refusal:
        raise Unlearnable(refusal.cause) from None
    forwards = [_Uses(plan, new_lists) for plan in plans]
    backwards = [_Uses(plan, old_lists) for plan in reverses]

    def old_fate(sample: int, key: str) -> Hashable:
        return forwards[sample].fate(key)

    def new_fate(sample: int, key: str) -> Hashable:
        return _origin(plans[sample], key), undo and backwards[sample].fate(key)

    before = learn_layout([plan.old for plan in plans], arguments, old_lists, old_fate)
    after = learn_layout([plan.new for plan in plans], arguments, new_lists, new_fate)
    rewrite = Rewrite(
        before.layout,
        after.layout,
        _Writer(forwards, arguments, before).rules(after),
        _Writer(backwards, arguments, after).rules(before) if undo else None,
    )
    for way, wanted in ((rewrite, plans), (rewrite.reverse(), reverses)):
        if way and not all(gives(way, plan, given) for plan, given in zip(wanted, arguments)):
            raise Unlearnable("the rules do not give the plans back")
    return rewrite


def learn_layouts(plans: Sequence[Plan], arguments: Sequence[Arguments]) -> Rewrite:
    """A rewrite without rules, which only tells the old model's checkpoints from the new one's."""
    before, after = (
        learn_layout(sides, arguments, find_lists([x.shapes for x in sides]), lambda *_: None)
        for sides in ([plan.old for plan in plans], [plan.new for plan in plans])
    )
    return Rewrite(before.layout, after.layout, Rules())


def gives(rewrite: Rewrite, plan: Plan, arguments: Arguments) -> bool:
    """Whether the rewrite does to this plan's old keys just what the plan does."""
    try:
        expanded = rewrite.plan(plan.old.shapes, arguments)
    except ValueError:
        return False
    effects = [
        (
            {key: forms.canonical(rule.recipe) for key, rule in each.rules.items()},
            set(each.fresh),
            set(map(frozenset, each.merged)),
        )
        for each in (plan, expanded)
    ]
    orders = same_order(plan.old, expanded.old) and same_order(plan.new, expanded.new)
    return not plan.questions and orders and effects[0] == effects[1]


def _origin(plan: Plan, key: str) -> str:
    if key not in plan.rules:
        return "fresh"
    return "counter" if isinstance(plan.rules[key].recipe, Counter) else "old"


class _Uses:
    """One plan, seen from its old keys. A rule belongs to the first key that it reads."""

    def __init__(self, plan: Plan, new_lists: set[str]) -> None:
        self.plan, self.new_lists = plan, new_lists
        self.targets: dict[str, list[str]] = defaultdict(list)
        self.read: Tally[str] = Tally()
        for key, rule in plan.rules.items():
            if read := sources(rule.recipe):
                self.targets[read[0]].append(key)
                self.read.update(read)
        self.merged = {keys[0]: keys for keys in plan.merged}
        self.read.update(key for keys in plan.merged for key in keys[1:])

    def is_moved(self, key: str) -> bool:
        """Whether it is taken as it is, by one new key."""
        recipes = [self.plan.rules[target].recipe for target in self.targets[key]]
        return self.read[key] == 1 and recipes == [Take(key)]

    def fate(self, key: str) -> Hashable:
        uses = tuple(
            (
                patterns.locate(target, self.new_lists).blanked,
                forms.outline(rule.recipe),
                rule.reason == BY_HAND,
            )
            for target in self.targets[key]
            for rule in [self.plan.rules[target]]
        )
        return uses, key in self.read, key in self.merged, self.is_moved(key)


class _Writer:
    def __init__(self, uses: Sequence[_Uses], arguments: Sequence[Arguments], old: Learned) -> None:
        self.uses, self.arguments, self.old = uses, arguments, old

    def _member(self, item: Item) -> Member:
        return self.old.readings[item.sample].members[item.key]

    def rules(self, new: Learned) -> Rules:
        moves, makes, merges, dropped = [], [], [], {}
        for pattern, items in self.old.items.items():
            uses, key = self.uses[items[0].sample], items[0].key
            indices = [self._member(item).values for item in items]
            if key in uses.merged:
                groups = [list(self.uses[item.sample].merged[item.key]) for item in items]
                merges.append(Merge(pattern, tuple(forms.generalise(groups, indices))))
            if key not in uses.read:
                dropped[pattern] = uses.plan.dropped.get(key, "its tensor has another key")
            if len({len(self.uses[item.sample].targets[item.key]) for item in items}) > 1:
                raise Unlearnable(f"{key} is cut into more pieces at some sizes")
            for targets in zip(*(self.uses[item.sample].targets[item.key] for item in items)):
                template = forms.generalise(targets, indices)
                self._check_gaps(pattern, template)
                reason = uses.plan.rules[targets[0]].reason
                if uses.is_moved(key):
                    moves.append(Move(pattern, template, reason))
                else:
                    makes.append(self._make(Make(pattern, template, None, reason), items, targets))
        origins = grouped(
            new.items,
            lambda p: _origin(self.uses[new.items[p][0].sample].plan, new.items[p][0].key),
        )
        fresh, counters = (tuple(origins.get(each, ())) for each in ("fresh", "counter"))
        short = tuple(_shortened(moves, {}, 0, self.old.items))
        return Rules(short, tuple(makes), tuple(merges), dropped, fresh, counters)

    def _check_gaps(self, pattern: str, template: str) -> None:
        """A key that only some members have must be seen to keep its index, even after a gap.

        Otherwise the new index might count those members, which no rule can say.
        """
        for depth, (variable, *_) in enumerate(patterns.loops(pattern)):
            if variable in self.old.gaps[pattern]:
                taken = {(x.sample, *x.indices[: depth + 1]) for x in self.old.items[pattern]}
                has_gap = any(at and (*outer, at - 1) not in taken for *outer, at in taken)
                if not (has_gap and f"{{{variable}}}" in template):
                    raise Unlearnable(f"which members have {pattern} follows no simple rule")

    def _make(self, make: Make, items: list[Item], targets: Sequence[str]) -> Make:
        recipes = [self.uses[i.sample].plan.rules[key].recipe for i, key in zip(items, targets)]
        indices = [self._member(item).values for item in items]
        own, sizes = list[Values](), list[Values]()
        for item, recipe, values in zip(items, recipes, indices):
            reading = self.old.readings[item.sample]
            own.append({})
            with suppress(ValueError):  # Then only a step without sizes can be right.
                own[-1] = reading.sizes_in(sources(recipe))
            sizes.append(
                {**self.arguments[item.sample], **reading.shared_sizes, **own[-1], **values}
            )
        shown = [*indices[0], *own[0], *self.old.readings[items[0].sample].shared_sizes]
        names = [n for n in dict.fromkeys([*shown, *sizes[0]]) if all(n in each for each in sizes)]
        # Such as the width of one head. Without a width that varies, it is `1/heads`.
        ratios = [
            f"{size}/{name}"
            for size in [*(each for each in own[0] if each in names), "1"]
            for name in names
            if name != size and all(each[name] for each in sizes)
        ]
        for repeats in (False, True):
            with suppress(Unlearnable, ValueError):
                examples = [forms.encode(recipe, repeats) for recipe in recipes]
                make = make._replace(
                    step=forms.generalise(examples, indices, sizes, names + ratios)
                )
                if all(map(self._makes, [make] * len(items), items, targets)):
                    return make
        raise Unlearnable(f"how {targets[0]} is made follows no simple rule")

    def _makes(self, make: Make, item: Item, target: str) -> bool:
        reading, arguments = self.old.readings[item.sample], self.arguments[item.sample]
        wanted = self.uses[item.sample].plan.rules[target].recipe
        _, rule = made(make, reading, item.key, arguments)
        return forms.canonical(rule.recipe) == forms.canonical(wanted)


def _shortened(
    moves: Sequence[Move], above: dict[str, Move], depth: int, every: Collection[str]
) -> Iterator[Move]:
    """The same moves as a few moves of whole modules, and the exceptions to those."""

    def is_served(move: Move, by: dict[str, Move]) -> bool:
        template, reason = moved(move.old, by)
        return template == move.new and (reason == BY_HAND) == (move.reason == BY_HAND)

    for start, inside in grouped(moves, lambda m: ".".join(m.old.split(".")[:depth])).items():
        waiting = [move for move in inside if not is_served(move, above)]
        if not waiting:
            continue
        offers = Tally(filter(None, (_as_move_of(start, depth, move) for move in waiting)))
        known = above
        # Beside `a.{i}.x`, a move of `a.{i=1:}` would read as if it took `x` along.
        plain = patterns.without_slices(f"{start}.")
        others = (x for x in every if patterns.without_slices(x).startswith(plain))
        for offer, _ in offers.most_common(all(x.startswith(f"{start}.") for x in others)):
            with_it = {**above, start: offer}
            left = sum(not is_served(move, with_it) for move in inside)
            if (left < len(waiting) and 2 * left < len(inside)) or inside[0].old == start:
                known = with_it
                yield offer
        yield from _shortened([m for m in inside if m.old != start], known, depth + 1, every)


def _as_move_of(start: str, depth: int, move: Move) -> Move | None:
    rest = patterns.without_slices(move.old).split(".")[depth:]
    new = move.new.split(".")
    kept = len(new) - len(rest)
    return Move(start, ".".join(new[:kept]), move.reason) if new[kept:] == rest else None
