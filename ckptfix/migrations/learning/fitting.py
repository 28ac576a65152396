"""Finding the simplest expression that gives every observed number."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import combinations
from math import lcm

from ckptfix.migrations.rules.expressions import Expression, Number, Values, exactly

MOST_TERMS = 3
MOST_CHOICES = 16  # Of terms, when three are combined.

Row = tuple[Number, ...]  # The value of each term, and then the number that they must give.


class Unlearnable(Exception):
    """The plans follow no rule that a migration can state."""


def fit(points: Sequence[tuple[Values, int]], terms: Sequence[str]) -> Expression:
    """A sum of multiples of `terms` and a constant. Fewer and earlier terms are preferred."""
    if len({number for _, number in points}) == 1:
        return points[0][1]
    distinct = list({tuple(values.items()): (values, n) for values, n in points}.values())
    if len(distinct) < len({(tuple(values.items()), n) for values, n in points}):
        raise Unlearnable("the same sizes give different numbers")
    columns = {tuple(exactly(term, v) for v, _ in distinct): term for term in reversed(terms)}
    usable = {term: column for column, term in columns.items() if len(set(column)) > 1}
    usable["1"] = (1,) * len(distinct)
    for chosen in _choices(sorted(usable, key=["1", *terms].index)):
        rows = set(zip(*(usable[term] for term in chosen), (n for _, n in distinct)))
        if factors := _solve(rows, len(chosen)):
            return _spell(sorted(zip(factors, chosen), key=lambda t: (t[0] < 0, t[1] == "1")))
    raise Unlearnable("a number follows no simple rule")


def _choices(terms: Sequence[str]) -> Iterator[Sequence[str]]:
    for count in range(1, MOST_TERMS + 1):
        yield from combinations(terms if count < MOST_TERMS else terms[:MOST_CHOICES], count)
    if len(terms) > MOST_TERMS:
        yield terms


def _solve(rows: set[Row], unknowns: int) -> list[Fraction] | None:
    """Gauss-Jordan elimination, which stops at the first row that contradicts the others."""
    pivots: dict[int, list[Fraction]] = {}
    for given in rows:
        row = list(map(Fraction, given))
        for column, pivot in pivots.items():
            row = _without(row, pivot, column)
        lead = next((column for column, value in enumerate(row) if value), None)
        if lead == unknowns:
            return None
        if lead is not None:
            row = [value / row[lead] for value in row]
            pivots = {column: _without(each, row, lead) for column, each in pivots.items()}
            pivots[lead] = row
    return [pivots[column][-1] if column in pivots else Fraction(0) for column in range(unknowns)]


def _without(row: list[Fraction], pivot: list[Fraction], column: int) -> list[Fraction]:
    factor = row[column]
    return [a - factor * b for a, b in zip(row, pivot)] if factor else row


def multiple(factor: Fraction, name: str) -> str:
    return _spell([(factor, name)])


def _spell(terms: Sequence[tuple[Fraction, str]]) -> str:
    terms = [(factor, term) for factor, term in terms if factor]
    divisor = lcm(*(factor.denominator for factor, _ in terms))
    written = ""
    for factor, term in terms:
        size = abs(factor * divisor)
        product = str(size) if term == "1" else term if size == 1 else f"{size}*{term}"
        written += ("-" if factor < 0 else "+") + product
    written = written.removeprefix("+")
    if divisor == 1:
        return written
    return f"({written})/{divisor}" if len(terms) > 1 else f"{written}/{divisor}"
