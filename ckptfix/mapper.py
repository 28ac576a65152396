"""Stage two: align two models by how their weights are used, and write the plan."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from ckptfix.errors import BadInput
from ckptfix.matching import answers as user
from ckptfix.matching import doubts
from ckptfix.matching.alignment import Alignment, Reading
from ckptfix.matching.constants import rebuilt_buffers
from ckptfix.matching.drafting import Drafter
from ckptfix.matching.holdings import Holdings, saved_state
from ckptfix.matching.stock import Stock
from ckptfix.model import Evidence, Model, Reach, Verdict
from ckptfix.plan import Answers, Plan, Rule
from ckptfix.recipes import Counter, Shape, Take, sources


def align(
    old: Model, new: Model, answers: Answers | None = None, evidence: Evidence | None = None
) -> Plan:
    """Return the plan that gives each new weight the old one that did its job."""
    answers, state = answers or Answers(), saved_state(old, evidence or Evidence())
    alignment, plan = _align(old, new, answers, state)
    if plan.questions or not new.assumed:
        return plan

    def judge(other_old: Model, other_new: Model) -> Verdict:
        try:
            _, other = _align(other_old, other_new, answers, state)
        except BadInput:  # An answer names a key that these models lack.
            return Verdict.DIFFERENT
        return _compare(plan, other, state)

    return replace(plan, questions=tuple(new.assumed(judge, _reach(alignment, plan))))


def _reach(alignment: Alignment, plan: Plan) -> Reach:
    if any(not isinstance(rule.recipe, Take | Counter) for rule in plan.rules.values()):
        return Reach.VALUES
    parts = (part for view in (alignment.old, alignment.new) for part in view.sites.of_part)
    return Reach.SLICES if any(part.selection for part in parts) else Reach.NAMES


def _compare(plan: Plan, other: Plan, state: Mapping[str, Shape] | None) -> Verdict:
    ours, theirs = (
        {
            key: rule.recipe
            for key, rule in each.rules.items()
            if state is None or all(source in state for source in sources(rule.recipe))
        }
        for each in (plan, other)
    )
    if other.questions:
        return Verdict.INCOMPLETE if theirs.items() <= ours.items() else Verdict.WORSE
    if ours == theirs:
        return Verdict.SAME
    return Verdict.WORSE if _remarks(other) > _remarks(plan) else Verdict.DIFFERENT


def _remarks(plan: Plan) -> int:
    return sum(len(note.keys) or 1 for note in plan.notes)


def _align(
    old: Model, new: Model, answers: Answers, state: Mapping[str, Shape] | None
) -> tuple[Alignment, Plan]:
    before, after = Holdings.of(old, state), Holdings.of(new)
    given = user.resolve(answers, before, after)
    mapped = {stock for pair in given.mapped for stock in pair}
    rebuilt = set(rebuilt_buffers(before, after)) - mapped
    left_out = rebuilt | set(_answered(before, given.dropped)) | set(_answered(after, given.fresh))
    left_out |= set(_weightless(before, after))

    def attempt(reading: Reading) -> tuple[Alignment, Plan]:
        alignment = Alignment(before, after, given, left_out, reading)
        return alignment, _plan(alignment, rebuilt)

    alignment, plan = attempt(Reading())
    tried = {Reading()}
    waiting = list(alignment.other_readings()) if plan.questions else []
    while waiting and plan.questions:
        if (reading := waiting.pop(0)) not in tried:
            tried.add(reading)
            alignment, other = attempt(reading)
            if len(other.questions) < len(plan.questions):
                plan, waiting = other, [*alignment.other_readings(), *waiting]
    return alignment, plan


def _answered(held: Holdings, keys: frozenset[str]) -> Iterator[Stock]:
    for stock in held.stocks.values() if keys else ():
        if keys.issuperset(held.keys_in(stock) or stock.keys):
            yield stock


def _weightless(old: Holdings, new: Holdings) -> Iterator[Stock]:
    """Things that cannot be followed, and under which the checkpoint shows that nothing is kept."""
    empty = {stock.block.call.partition("(")[0] for stock in old.absent if stock.block}
    empty -= {
        s.block.call.partition("(")[0]
        for s in old.stocks.values()
        if s.block and s not in old.absent
    }
    for stock in (*old.absent, *new.stocks.values()):
        if stock.block and (stock in old.absent or stock.block.call.partition("(")[0] in empty):
            yield stock


def _is_counter(stock: Stock, held: Holdings, settled: set[str]) -> bool:
    """Whether it only counts the steps of a built-in layer whose other tensors are settled."""
    module = held.model.modules.get(stock.layer)
    scalar = stock.info and not stock.info.parameter and stock.shape == ()
    return bool(scalar and module and module.builtin and stock.layer in settled)


def _plan(alignment: Alignment, rebuilt: set[Stock]) -> Plan:
    old, new, given = alignment.old.held, alignment.new.held, alignment.given
    draft = Drafter(alignment).write()
    dropped = {key: "--drop" for key in old.shapes if key in given.dropped}
    dropped |= {key: "no longer saved; the new code rebuilds it" for s in rebuilt for key in s.keys}
    links = [link for each in alignment.links.values() for link in each]
    settled = [
        {each.layer for x in links for s in [getattr(x, side).stock] for each in s.tensors()}
        for side in ("old", "new")
    ]
    olds, news = ([part.stock for part in parts] for parts in alignment.unpaired())
    for stock in [each for each in olds if _is_counter(each, old, settled[0])]:
        olds.remove(stock)
        dropped |= dict.fromkeys(stock.keys, "a step counter that the new layer does not keep")
    for stock in [each for each in news if _is_counter(each, new, settled[1])]:
        news.remove(stock)
        draft.rules |= dict.fromkeys(stock.keys, Rule(Counter(), "a step counter starts at zero"))
    new.absent = {link.new.stock for link in links if link.old.stock in old.absent}
    questions = (
        *doubts.about_gaps(alignment),
        *doubts.about_moves(alignment),
        *doubts.about_layout(alignment, draft),
        *doubts.about_leftovers(alignment, [each for each in olds if each not in old.absent], news),
    )
    side = new.side()
    rules = {k: draft.rules[k] for k in side.shapes if k in draft.rules and k not in given.fresh}
    plan = Plan(
        old=old.side(),
        new=side,
        rules=rules,
        fresh=tuple(key for key in side.shapes if key in given.fresh),
        merged=tuple(draft.merged),
        notes=tuple(doubts.notes(alignment, draft)),
        questions=questions,
    )
    read = {key for rule in rules.values() for key in sources(rule.recipe)}
    return replace(plan, dropped={key: why for key, why in dropped.items() if key not in read})
