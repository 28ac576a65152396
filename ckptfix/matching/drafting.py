"""Turning an alignment into a plan's rules, with a reason for each."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from ckptfix.errors import Locator, Position
from ckptfix.matching import suspicions
from ckptfix.matching.alignment import Alignment
from ckptfix.matching.arrangement import Piece, assemble, sliced
from ckptfix.matching.judging import Link
from ckptfix.matching.labels import Level
from ckptfix.matching.operands import Unclear
from ckptfix.matching.partners import Partners
from ckptfix.matching.stock import Stock
from ckptfix.plan import Rule
from ckptfix.plans.simplify import Simplifier
from ckptfix.recipes import (
    Concat,
    Fold,
    Length,
    Permute,
    Recipe,
    Reshape,
    Shape,
    Slice,
    Stack,
    Take,
    WeightNorm,
    shape_of,
)

_BASES = {
    "use": "same place in the dataflow",
    "name": "named like its neighbours",
    "answer": "--map",
    "layer": "unused; follows its layer",
}
_STEPS: dict[type, str] = {
    Concat: "fused",
    Stack: "stacked",
    Permute: "transposed",
    Reshape: "reshaped",
    WeightNorm: "weight norm removed",
    Length: "weight norm added",
    Fold: "batch norm folded in",
}


def locate(where: Locator | None) -> Position | None:
    return where() if where else None


@dataclass
class Draft:
    rules: dict[str, Rule] = field(default_factory=dict)
    merged: list[tuple[str, ...]] = field(default_factory=list)
    unclear: list[tuple[Link, str]] = field(default_factory=list)


def _steps(recipe: Recipe) -> Iterator[str]:
    for inner in getattr(recipe, "parts", None) or [getattr(recipe, "source", None)]:
        if inner:
            yield from _steps(inner)
    if isinstance(recipe, Slice):
        whole = set(range(sum(map(len, recipe.runs)))) == {n for run in recipe.runs for n in run}
        yield "channels reordered" if whole and len(recipe.runs) > 1 else "split"
    elif type(recipe) in _STEPS:
        yield _STEPS[type(recipe)]


def _known(stock: Stock) -> Shape:
    """A stock's shape, or nothing if it could not be followed."""
    shape = stock.shape or ()
    return () if None in shape else tuple(size or 0 for size in shape)


class Drafter:
    def __init__(self, alignment: Alignment) -> None:
        self.alignment, self.draft = alignment, Draft()
        self.old, self.new = alignment.old.held, alignment.new.held

    @cached_property
    def _partners(self) -> Partners:
        return Partners(self.alignment.every_link(), self.alignment.channels)

    def write(self) -> Draft:
        alignment = self.alignment
        for stock in alignment.new.stocks:
            links = [alignment.links.get(part) for part in alignment.new.parts[stock]]
            if all(links):
                chosen = [each[0] for each in links if each]
                try:
                    self._merge([each for each in links if each])
                    self._fill(stock, chosen)
                except Unclear as unclear:
                    self.draft.unclear.append((chosen[0], str(unclear)))
        return self.draft

    def _merge(self, groups: list[list[Link]]) -> None:
        for links in groups:
            if len(links) > 1 and not any(link.basis == "answer" for link in links):
                pieces = [self._piece(link) for link in links]
                if any(p.taken or not p.upright or p.link.old.stock.made_of for p in pieces):
                    raise Unclear("it now does the work of several old tensors")
                self.draft.merged.append(tuple(link.old.stock.key for link in links))

    def _shape(self, stock: Stock) -> Shape:
        """The shape of an old stock, which the checkpoint completes."""
        if stock.made_of:
            return _known(stock)
        if stock.key not in self.old.shapes:
            raise Unclear("its shape could not be followed, and no checkpoint shows it")
        return self.old.shapes[stock.key]

    def _piece(self, link: Link) -> Piece:
        stock = link.old.stock
        try:
            before, after = self.alignment.old.sites.of_part, self.alignment.new.sites.of_part
            suspicions.check(link, before.get(link.old, ()), after.get(link.new, ()))
            piece = Piece(link, stock.recipe, self._shape(stock), self.alignment.channels)
            if self._partners.are_crossed(link, piece.axes or {}):
                raise Unclear("two of its axes, which are as long, have traded roles")
            return piece
        except Unclear:
            if link.basis != "answer":
                raise
            return Piece(link, stock.recipe, self._shape(stock), None)

    def _fill(self, stock: Stock, links: list[Link]) -> None:
        source = links[0].old.stock
        if stock.block:
            for key in self.old.keys_in(source):
                target = stock.path + key[len(source.path) :]
                self.new.shapes[target] = self.old.shapes[key]
                self._add(target, Take(key), stock, links)
            return
        if source.key not in self.old.shapes and not source.made_of:
            if (stock.keys, stock.shape) == (source.keys, source.shape):
                return  # Its size is unknown on both sides, and nothing about it changed.
        pieces = [self._piece(link) for link in links]
        shape = _known(stock) or self.new.shapes.get(stock.key, pieces[0].old_shape)
        recipe = assemble(pieces, shape)
        if len(pieces) > len({piece.source for piece in pieces}) > 1:
            recipe = Simplifier(self.old.shapes).simplify(recipe)  # Slices may be whole again.
        if stock.shape is None or None in stock.shape:
            patterns = [[size is None for size in each.shape or ()] for each in (source, stock)]
            if recipe != source.recipe or (any(patterns[0]) and patterns[0] != patterns[1]):
                raise Unclear("it is laid out differently, and its new size cannot be followed")
        for each, made in self._components(stock, recipe):
            for key in each.keys:
                self.new.shapes.setdefault(key, shape)
                # Of tied keys, each keeps its own if it can.
                own = made == Take(source.key) and key in source.keys
                self._add(key, Take(key) if own else made, each, links)

    def _components(self, stock: Stock, recipe: Recipe) -> Iterator[tuple[Stock, Recipe]]:
        """The tensors that a new stock stands for, and how each is made."""
        made = stock.computed
        if isinstance(made, Concat):
            start = 0
            for member in stock.made_of:
                rows = range(start, start := start + _known(member)[made.axis])
                yield from self._components(member, sliced(recipe, made.axis, rows))
        elif isinstance(made, Reshape):
            (inner,) = stock.made_of
            yield from self._components(inner, Reshape(recipe, _known(inner)))
        elif isinstance(made, WeightNorm):
            length, direction = stock.made_of
            norm: Recipe = Length(recipe, made.axis)
            if isinstance(recipe, WeightNorm) and recipe.axis == made.axis:
                norm, recipe = recipe.length, recipe.direction
            size = _known(length)
            yield length, norm if shape_of(norm, self.old.shapes) == size else Reshape(norm, size)
            yield direction, recipe
        else:
            yield stock, recipe

    def _add(self, key: str, recipe: Recipe, stock: Stock, links: list[Link]) -> None:
        if recipe == Take(key):
            self.draft.rules[key] = Rule(recipe, "unchanged")
            return
        link = max(links, key=lambda each: each.level)
        steps = list(dict.fromkeys(_steps(recipe)))
        basis = _BASES[link.basis] + (
            ", roughly" if link.basis == "use" and link.level == Level.OUTLINE else ""
        )
        self.draft.rules[key] = Rule(recipe, "; ".join([*steps, basis]), locate(stock.where))
