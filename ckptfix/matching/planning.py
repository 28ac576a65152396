"""Accounting for every tensor: the plan that an alignment gives, with its questions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Set

from ckptfix.matching import doubts
from ckptfix.matching.alignment import Alignment
from ckptfix.matching.answers import Given
from ckptfix.matching.drafting import Drafter
from ckptfix.matching.holdings import Holdings
from ckptfix.matching.stock import Stock
from ckptfix.plan import Plan, Rule
from ckptfix.recipes import Counter, sources


def set_aside(old: Holdings, new: Holdings, given: Given) -> Iterator[Stock]:
    """What takes no part in matching: dropped and fresh tensors, and blocks without weights."""
    for held, keys in ((old, given.dropped), (new, given.fresh)):
        for stock in held.stocks.values() if keys else ():
            if keys.issuperset(held.keys_in(stock) or stock.keys):
                yield stock
    yield from (stock for stock in old.absent if stock.block)
    weightless = _makers(old.absent) - _makers(set(old.stocks.values()) - old.absent)
    yield from (stock for stock in new.stocks.values() if _makers([stock]) & weightless)


def _makers(stocks: Iterable[Stock]) -> set[str]:
    """The calls that made some blocks, both with their arguments and without."""
    calls = {stock.block.call for stock in stocks if stock.block}
    return calls | {call.partition("(")[0] for call in calls}


def _counters(left: Iterable[Stock], paired: Iterable[Stock], held: Holdings) -> set[Stock]:
    """Those that only count the steps of a built-in layer whose other tensors are paired."""
    scalars = [s for s in left if s.info and not s.info.parameter and s.shape == ()]
    settled = {each.layer for stock in paired for each in stock.tensors()} if scalars else set()
    builtin = {path for path, module in held.model.modules.items() if module.builtin}
    return {s for s in scalars if s.layer in settled and s.layer in builtin}


def write_plan(alignment: Alignment, rebuilt: Set[Stock]) -> Plan:
    old, new, given = alignment.old.held, alignment.new.held, alignment.given
    draft, links = Drafter(alignment).write(), list(alignment.every_link())
    olds, news = ([part.stock for part in parts] for parts in alignment.unpaired())
    ended = _counters(olds, (link.old.stock for link in links), old)
    begun = _counters(news, (link.new.stock for link in links), new)
    for stock in begun:
        draft.rules |= dict.fromkeys(stock.keys, Rule(Counter(), "a step counter starts at zero"))
    olds = [stock for stock in olds if stock not in ended and stock not in old.absent]
    questions = (
        *doubts.about_gaps(alignment),
        *doubts.about_moves(alignment),
        *doubts.about_layout(alignment, draft),
        *doubts.about_leftovers(alignment, olds, [each for each in news if each not in begun]),
    )
    before = old.side(old.absent)
    after = new.side({link.new.stock for link in links if link.old.stock in old.absent})
    rules = {k: draft.rules[k] for k in after.shapes if k in draft.rules and k not in given.fresh}
    reasons = dict.fromkeys(given.dropped, "--drop")
    reasons |= {k: "no longer saved; the new code rebuilds it" for s in rebuilt for k in s.keys}
    reasons |= {k: "a step counter that the new layer does not keep" for s in ended for k in s.keys}
    unread = reasons.keys() - {key for rule in rules.values() for key in sources(rule.recipe)}
    return Plan(
        old=before,
        new=after,
        rules=rules,
        dropped={key: reasons[key] for key in before.shapes if key in unread},
        fresh=tuple(key for key in after.shapes if key in given.fresh),
        merged=tuple(draft.merged),
        notes=tuple(doubts.notes(alignment, draft)),
        questions=questions,
    )
