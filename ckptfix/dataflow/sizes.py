"""Sizes that depend on the input, such as the batch, kept as products of symbols."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import TYPE_CHECKING, Any

from ckptfix.dataflow.unknown import COMPARISONS, Undecided, Unknown

_REASON = "it depends on the size of the input"

Factor = int | Fraction  # Nearly all are whole, and fractions are slow.


class Atom:
    """One unknown factor. A layer that needs a certain size gives it a value."""

    __slots__ = ("batch", "derived", "formula", "value")

    def __init__(self, formula: tuple[Any, ...] | None = None, batch: str = "") -> None:
        self.formula = formula
        self.batch = batch  # The input whose first axis it is, if any.
        self.value: int | None = None
        self.derived: dict[Any, Symbol] = {}


class Symbol(Unknown):
    """A rational multiple of a product of atoms."""

    __slots__ = ("factor", "powers")

    def __init__(self, factor: Factor, powers: dict[Atom, int]) -> None:
        self.reason, self.where, self.factor, self.powers = _REASON, None, factor, powers

    @property
    def key(self) -> tuple[Factor, frozenset[tuple[Atom, int]]]:
        return self.factor, frozenset(self.powers.items())

    def __index__(self) -> int:  # type: ignore[override]
        if isinstance(value := resolve(self), int):
            return value
        raise Undecided(self)

    def __bool__(self) -> bool:  # type: ignore[override]
        return bool(self.__index__())

    def __float__(self) -> float:  # type: ignore[override]
        return float(self.__index__())

    def __neg__(self) -> Any:  # type: ignore[override]
        return 0 - self

    __int__ = __index__  # type: ignore[assignment]

    if TYPE_CHECKING:  # They are set below, along with the other operators.

        def __add__(self, other: Any) -> Any: ...

        __radd__ = __sub__ = __rsub__ = __add__


Size = int | Symbol


def fresh(batch: str = "") -> Symbol:
    return Symbol(1, {Atom(batch=batch): 1})


def resolve(size: Any) -> Size:
    """Return what is known by now of a size. Anything that is no size becomes a new symbol."""
    if type(size) is int:
        return size
    if not isinstance(size, Symbol):
        try:
            return operator.index(size)
        except (Undecided, TypeError):
            return fresh()
    for atom in size.powers:
        if atom.value is not None:
            break
    else:
        return size
    factor, powers = size.factor, {}
    for atom, power in size.powers.items():
        if atom.value is None:
            powers[atom] = power
        elif atom.value:
            value = atom.value ** abs(power)
            factor = factor * value if power > 0 else _quotient(factor, value)
    return Symbol(factor, powers) if powers else math.floor(factor)


def same(a: Size, b: Size) -> bool:
    if isinstance(a, int) or isinstance(b, int):
        return isinstance(a, int) and isinstance(b, int) and a == b
    return a.key == b.key


def _terms(size: Size) -> tuple[Factor, dict[Atom, int]]:
    return (size, {}) if isinstance(size, int) else (size.factor, size.powers)


def _quotient(a: Factor, b: Factor) -> Factor:
    return Fraction(a, b) if a % b else a // b


def _combine(a: Size, b: Size, sign: int) -> tuple[Factor, dict[Atom, int]]:
    (factor, first), (other, second) = _terms(a), _terms(b)
    powers = dict(first)
    for atom, power in second.items():
        powers[atom] = powers.get(atom, 0) + sign * power
    factor = factor * other if sign > 0 else _quotient(factor, other)
    return factor, {atom: power for atom, power in powers.items() if power}


def times(a: Size, b: Size) -> Size:
    if isinstance(a, int) and isinstance(b, int):
        return a * b
    factor, powers = _combine(a, b, 1)
    return Symbol(factor, powers) if powers and factor else math.floor(factor)


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = times(total, size)
    return total


def divide(a: Size, b: Size) -> Size | None:
    """Return `a / b` if that can be a whole number, taking symbols to be divisible."""
    if isinstance(b, int) and (b == 0 or isinstance(a, int)):
        return None if b == 0 or int(a) % b else int(a) // b
    factor, powers = _combine(a, b, -1)
    if any(power < 0 for power in powers.values()):
        return None
    if powers:
        return Symbol(factor, powers)
    return int(factor) if factor.denominator == 1 else None


def leftover(total: Size, rest: Size) -> Size | None:
    """Return the size that `-1` stands for in a reshape, or None if the sizes cannot fit."""
    if (exact := divide(total, rest)) is not None or isinstance(rest, int):
        return exact
    factor, powers = _combine(total, rest, -1)
    # Symbols above and below the line are one size that was reached in two ways.
    if factor.denominator == 1 and min(powers.values(), default=0) < 0 < max(powers.values()):
        return int(factor)
    return fresh() if powers else None


def agree(a: Size, b: Size) -> bool:
    """Learn that two sizes are equal. False if they cannot be, or if a batch would be fixed."""
    a, b = resolve(a), resolve(b)
    if isinstance(a, int) and isinstance(b, int):
        return a == b
    symbol, value = (a, b) if isinstance(a, Symbol) else (b, a)
    if isinstance(value, int) and isinstance(symbol, Symbol) and len(symbol.powers) == 1:
        ((atom, power),) = symbol.powers.items()
        solved = Fraction(value, symbol.factor)
        if atom.batch:
            return False
        if power == 1 and solved.denominator == 1:
            atom.value = int(solved)
    return True


def agree_but_for_batches(have: Size, want: Size) -> None:
    """Learn a width from a reshape, as of one input's features to the sizes of another."""
    if isinstance(have, Symbol) and isinstance(want, Symbol):
        factor, powers = _combine(have, want, -1)
        others = {atom: power for atom, power in powers.items() if not atom.batch}
        if [*others.values()] == [-1] == [sum(powers.values())] and factor.denominator == 1:
            if all(atom.batch for atom in have.powers):
                agree(Symbol(1, dict.fromkeys(others, 1)), int(factor))


def batches_in(*sizes: Size) -> frozenset[str]:
    """The inputs whose batch some sizes are made of."""
    atoms = (atom for size in sizes if isinstance(size, Symbol) for atom in size.powers)
    return frozenset(atom.batch for atom in atoms if atom.batch)


def derive(name: str, *operands: Any) -> Symbol:
    """Return the symbol for a formula over sizes: the same one whenever the formula recurs."""
    key = (name, *(each.key if isinstance(each, Symbol) else each for each in operands))
    symbol = next(each for each in operands if isinstance(each, Symbol))
    known = next(iter(symbol.powers)).derived
    if key not in known:
        known[key] = Symbol(1, {Atom((name, *operands)): 1})
    return known[key]


def is_made_from(size: Symbol, other: Symbol) -> bool:
    """Whether it is the other, or that counted from the end, as in `-1 - other`."""
    formulas = [atom.formula for atom in size.powers] if size.factor == 1 else []
    match formulas:
        case [("sub", int(), last)]:
            return last is other
    return size is other


def _arithmetic(name: str, a: Size, b: Size) -> Any:
    if name == "mul":
        return times(a, b)
    if name in ("floordiv", "truediv") and (quotient := divide(a, b)) is not None:
        return quotient
    if name in ("sub", "mod") and same(a, b):
        return 0
    if name in ("add", "sub") and same(b, 0):
        return a
    if name == "add" and (same(a, 0) or same(a, b)):
        return b if same(a, 0) else times(a, 2)
    if name == "pow" and same(b, 2):
        return times(a, a)
    return derive(name, *((b, a) if name == "add" and isinstance(a, int) else (a, b)))


def _comparison(name: str, a: Size, b: Size) -> Any:
    if same(a, b):
        return name in ("eq", "le", "ge")
    # A plain size is positive. A formula, such as a remainder, may not be.
    plain = isinstance(a, Symbol) and not any(atom.formula for atom in a.powers)
    if plain and isinstance(b, int) and b <= 0:
        return name in ("ne", "gt", "ge")
    return Unknown(_REASON)


def _operator(name: str, reflected: bool) -> Callable[[Symbol, Any], Any]:
    def apply(self: Symbol, other: Any) -> Any:
        known = resolve(self)
        other = resolve(other) if isinstance(other, Symbol) else other
        a, b = (other, known) if reflected else (known, other)
        if isinstance(known, int) and not isinstance(other, Unknown):
            return getattr(operator, name)(a, b)
        if name in ("eq", "ne") and isinstance(other, str | tuple | list | None):
            return name == "ne"
        if not isinstance(other, int | Symbol):
            return self._absorb(other)
        return (_comparison if name in COMPARISONS else _arithmetic)(name, a, b)

    return apply


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    setattr(Symbol, f"__{_name}__", _operator(_name, reflected=False))
    setattr(Symbol, f"__r{_name}__", _operator(_name, reflected=True))
for _name in COMPARISONS:
    setattr(Symbol, f"__{_name}__", _operator(_name, reflected=False))
