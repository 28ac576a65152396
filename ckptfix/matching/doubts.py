"""The questions and notes that an alignment leaves."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from glob import escape
from itertools import chain, repeat

from ckptfix.matching.algebra import rearranged
from ckptfix.matching.alignment import Alignment
from ckptfix.matching.answers import ROOT
from ckptfix.matching.drafting import Draft, locate
from ckptfix.matching.holdings import Holdings
from ckptfix.matching.judging import Link
from ckptfix.matching.labels import Level
from ckptfix.matching.numbering import renumbered
from ckptfix.matching.orders import lost_orders
from ckptfix.matching.paths import ancestors
from ckptfix.matching.stacks import interleaved, restacked
from ckptfix.matching.stock import Stock
from ckptfix.matching.view import View
from ckptfix.matching.wording import (
    exchanged_beside_change,
    exchanged_unseen,
    reordered_unseen,
    untold_slices,
)
from ckptfix.model import Gap
from ckptfix.plan import Answers, Note, Question
from ckptfix.recipes import Take

MOST_SUGGESTIONS = 3
MOST_RANKED = 200  # Candidates whose names are compared for each question.


class Unit:
    """Tensors of one layer, which one question covers."""

    def __init__(self, stocks: Sequence[Stock], held: Holdings) -> None:
        self.stocks, first = stocks, stocks[0]
        self.keys = tuple(key for stock in stocks for key in held.keys_in(stock))
        prefix = first.key.rpartition(".")[0]
        module = held.model.modules.get(first.layer)
        self.globs: tuple[str, ...]
        whole = len(stocks) > 1 and module and module.builtin and prefix
        if whole and held.counts[prefix] == len(self.keys):
            self.name, self.globs = prefix, (f"{escape(prefix)}.*",)
        elif first.block:
            self.name, self.globs = first.path, (f"{escape(first.path)}.*",)
        else:
            self.name, self.globs = ", ".join(self.keys), tuple(map(escape, self.keys))
        self.shapes = [stock.shape for stock in stocks]

    def describe(self) -> str:
        shape = self.stocks[0].shape
        known = shape is not None and not self.stocks[0].block
        return f"{self.name} {list(shape or ())}".replace("None", "?") if known else self.name

    def taking(self, old: Unit) -> Answers:
        leaves = [[s.key[len(unit.name) :] for s in unit.stocks] for unit in (self, old)]
        if len(self.globs) == 1 and leaves[0] == leaves[1]:
            return Answers(map=((old.name, self.name),))
        return _maps(zip(old.stocks, self.stocks, strict=True))


def _maps(pairs: Iterable[tuple[Stock, Stock]]) -> Answers:
    keys = (tuple(each.tensors()[-1].key for each in pair) for pair in pairs)
    return Answers(map=tuple((old, new) for old, new in dict.fromkeys(keys)))


def _units(stocks: Iterable[Stock], held: Holdings) -> list[Unit]:
    grouped: dict[Hashable, list[Stock]] = defaultdict(list)
    for stock in dict.fromkeys(stocks):
        module = held.model.modules.get(stock.layer)
        together = module and module.builtin and not stock.block
        grouped[stock.layer if together else stock].append(stock)
    return [Unit(members, held) for members in grouped.values()]


def _unfollowed(alignment: Alignment) -> str:
    """Name the code that could not be followed, as it may be why there is a question."""
    for view in (alignment.new, alignment.old):
        for reason, where in view.graph.flow.failures[:1]:
            return f" (not followed{f' at {where()}' if where else ''}: {reason})"
    return ""


def _opaque_beside(view: View, stock: Stock) -> str:
    for site in (s for part in view.parts[stock] for s in view.sites.of_part.get(part, ())):
        for node in (site.node, *site.node.inputs, *view.graph.consumers.get(site.node, ())):
            if node and node.where and node.op != "cat":
                return f" (the call of {node.op} at {node.where()} could not be followed)"
    return ""


def about_leftovers(
    alignment: Alignment, olds: list[Stock], news: list[Stock]
) -> Iterator[Question]:
    sources, targets = _units(olds, alignment.old.held), _units(news, alignment.new.held)
    proposed = {link.new.stock: link.old.stock for link in alignment.verdict.unconfirmed}
    unfollowed, offered = _unfollowed(alignment) if olds or news else "", set[Unit]()
    by_shape, by_name = defaultdict[Hashable, list[Unit]](list), {u.name: u for u in sources}
    for unit in sources:
        by_shape[tuple(unit.shapes)].append(unit)
    for unit in targets:
        first = unit.stocks[0]

        def likeness(old: Unit, unit: Unit = unit) -> tuple[bool, float]:
            ratio = SequenceMatcher(None, old.name, unit.name).quick_ratio()
            return proposed.get(unit.stocks[0]) in old.stocks, ratio

        alike = by_shape[tuple(unit.shapes)] if not first.block else []
        ranked = sorted(alike[:MOST_RANKED], key=likeness, reverse=True)[:MOST_SUGGESTIONS]
        offered.update(ranked)
        fresh = Answers(fresh=unit.globs)
        if first.block:
            cause = f"{unit.name} may hold weights, and cannot be followed: {first.block.reason}"
        elif ranked:
            names = " or ".join(each.name for each in ranked)
            why = "it is used differently"
            if first not in alignment.new.used:
                why = "no use of it was seen"
            elif first not in proposed and len(alike) > 1:
                why = "their uses do not tell"
            cause = f"{unit.describe()} could be the old {names}, but {why}"
        elif old := by_name.get(unit.name):
            offered.add(old)
            fresh += Answers(drop=old.globs)
            cause = f"{unit.describe()} cannot be made from the old {old.describe()}"
        else:
            cause = f"{unit.describe()} has no source in the old model"
        cause += _opaque_beside(alignment.new, first) or unfollowed
        choices = (*map(unit.taking, ranked), fresh)
        old_keys = tuple(key for each in ranked for key in each.keys)
        yield Question(cause, locate(first.where), choices, old_keys, unit.keys)
    wanted = Counter(tuple(unit.shapes) for unit in targets)
    for unit in sources:
        surplus = len(by_shape[tuple(unit.shapes)]) > wanted[tuple(unit.shapes)] > 0
        if unit not in offered or surplus:
            cause = f"the old {unit.describe()} has no place in the new model{unfollowed}"
            yield Question(
                cause, locate(unit.stocks[0].where), (Answers(drop=unit.globs),), unit.keys
            )


def _names(old: Stock, new: Stock) -> tuple[str, str]:
    """Their layers, unless both are tensors of one."""
    if old.layer == new.layer and old.key != new.key:
        return old.key, new.key
    return old.layer or old.key, new.layer or new.key


def about_moves(alignment: Alignment) -> Iterator[Question]:
    namesakes = alignment.judge.pairing.namesakes
    for links in alignment.verdict.contested:
        layers = dict.fromkeys(_names(link.old.stock, link.new.stock) for link in links)
        moves = ", ".join(
            f"slices of {new} like its other ones" if old == new else f"{new} like the old {old}"
            for old, new in list(layers)[:3]
        )
        staying = [(namesakes[x.new][0].stock, x.new.stock) for x in links if x.new in namesakes]
        yield Question(
            f"names may have been exchanged: the new code uses {moves}, but not in every respect",
            locate(links[0].new.stock.where),
            (_maps((x.old.stock, x.new.stock) for x in links), _maps(staying)),
            tuple(link.old.stock.key for link in links),
            tuple(link.new.stock.key for link in links),
        )
    asked = {link.new for links in alignment.verdict.contested for link in links}
    for pairs, code in chain(
        zip(exchanged_unseen(alignment), repeat("code that cannot be followed")),
        zip(exchanged_beside_change(alignment), repeat("code that has also changed")),
    ):
        if not asked.isdisjoint(targets := [target.new for _, target in pairs]):
            continue
        asked.update(targets)
        moved = [(source.old.stock, target.new.stock) for source, target in pairs]
        olds, news = (tuple(each.key for each in side) for side in zip(*moved))
        yield Question(
            f"names may have been exchanged: in {code}, {news[0]} now stands where {olds[0]} stood",
            locate(moved[0][1].where),
            (_maps(moved), _maps((x.old.stock, x.new.stock) for _, x in pairs)),
            olds,
            news,
        )


def _suspects(alignment: Alignment, draft: Draft) -> Iterator[Iterable[tuple[Link, str]]]:
    for check in (lost_orders, untold_slices, reordered_unseen, rearranged, interleaved):
        yield check(alignment)
    whole = {key for key, rule in draft.rules.items() if isinstance(rule.recipe, Take)}
    kept = [x for x in alignment.every_link() if x.basis != "answer" and x.new.stock.key in whole]
    yield from (renumbered(alignment, kept), restacked(alignment, kept))


def about_layout(alignment: Alignment, draft: Draft) -> Iterator[Question]:
    grouped: dict[tuple[str, str], list[Link]] = defaultdict(list)
    for link, why in chain(draft.unclear, *_suspects(alignment, draft)):
        grouped[link.new.stock.layer, why].append(link)
    for (_, why), links in grouped.items():
        olds, news = (
            Unit(list(dict.fromkeys(stocks)), view.held)
            for stocks, view in (
                ([link.old.stock for link in links], alignment.old),
                ([link.new.stock for link in links], alignment.new),
            )
        )
        anew = Answers(drop=olds.globs, fresh=news.globs)
        as_it_is = olds.shapes == news.shapes and all(x.basis != "answer" for x in links)
        choices = (news.taking(olds), anew) if as_it_is else (anew,)
        cause = f"{news.name} cannot simply take the old {olds.name}: {why}"
        cause += " (--map takes it as it is, and outputs may differ)" * as_it_is
        yield Question(cause, locate(news.stocks[0].where), choices, olds.keys, news.keys)


def about_gaps(alignment: Alignment) -> Iterator[Question]:
    """Code that cannot be followed passes only if the old model had the same."""
    old, new, given = alignment.old.held, alignment.new.held, alignment.given
    known = {gap.call for gap in old.model.gaps}
    asked: set[str] = set()
    origins = {  # Each new module's old one, to name in the answer.
        module: former
        for links in (alignment.links.values() if new.model.gaps else ())
        for former, module in zip(
            ancestors(links[0].old.stock.path), ancestors(links[0].new.stock.path)
        )
    }

    def ask(gap: Gap, subject: str, choices: tuple[Answers, ...]) -> Question:
        asked.add(gap.call)
        return Question(f"{subject} cannot be followed: {gap.reason}", locate(gap.where), choices)

    for gap in new.model.gaps:
        name = gap.path or ROOT
        if gap.identity is None and gap.call not in known | asked and name not in given.modules:
            before = origins.get(gap.path, name) if gap.path else ROOT
            vouch = (Answers(map=((before, name),)),) if before else ()
            yield ask(gap, f"code that may change {gap.path or 'the model'}", vouch)
    for links in alignment.links.values():
        source, target = (each.stock for each in (links[0].old, links[0].new))
        doubt = target.info and target.info.doubt
        if doubt and links[0].basis != "answer":
            earlier = source.info.doubt if source.info else None
            if not earlier or earlier.call != doubt.call:
                choices = _maps([(source, target)]), Answers(drop=source.keys, fresh=target.keys)
                yield ask(doubt, f"whether {target.key} exists", choices)


def _is_respelt(link: Link, alignment: Alignment) -> bool:
    """Whether the graphs differ somewhere, though not right beside any weight."""
    level = alignment.judge.pairing.certain.get(link.sites[1]) if link.sites else Level.EXACT
    cut = link.old.selection or link.new.selection or alignment.given.mapped
    return not cut and (level is None or level > Level.SCALARS)


def notes(alignment: Alignment, draft: Draft) -> Iterator[Note]:
    links = [each[0] for each in alignment.links.values()]
    changed = [x.new.stock for x in links if x.sites and x.level >= Level.KINDS]
    if changed:
        layers = list(dict.fromkeys(stock.layer or stock.key for stock in changed))
        more = f" and {len(layers) - 3} more" if len(layers) > 3 else ""
        around = ", ".join(layers[:3]) + more
        message = f"the computation around {around} changed or is written differently"
        yield Note(message, locate(changed[0].where), tuple(dict.fromkeys(s.key for s in changed)))
    elif any(_is_respelt(x, alignment) for x in links):
        yield Note("the computation changed or is written differently; `verify` compares outputs")
    unseen = [x.new.stock for x in links if not x.sites and x.basis == "name"]
    if unseen := [stock for stock in unseen if stock.info and stock.info.parameter]:
        which = f"{unseen[0].key} and {len(unseen) - 1} more" if unseen[1:] else unseen[0].key
        message = f"names alone decided for {which}, as no use was seen"
        yield Note(
            message + _unfollowed(alignment), locate(unseen[0].where), tuple(s.key for s in unseen)
        )
    for keys in draft.merged:
        yield Note(f"{' and '.join(keys)} are now one tensor, so their values must be equal")
