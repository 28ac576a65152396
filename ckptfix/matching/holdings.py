"""What a model holds, once the checkpoint has settled what its code leaves open."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from functools import cached_property

from ckptfix.matching.paths import ancestors, under
from ckptfix.matching.stock import Stock
from ckptfix.model import Evidence, Model
from ckptfix.plan import Side
from ckptfix.recipes import Shape


def saved_state(model: Model, evidence: Evidence) -> Mapping[str, Shape] | None:
    """The state dict that fits the model best, without the prefix of any wrapper."""
    best: tuple[int, Mapping[str, Shape]] | None = None
    probes = list(model.tensors)[:: max(1, len(model.tensors) // 8)]
    for state in evidence.states:
        prefixes = Counter({"": 0})
        if not model.tensors.keys() <= state.keys():
            ends = ((key, probe) for probe in probes for key in state if key.endswith(f".{probe}"))
            prefixes.update(key.removesuffix(probe) for key, probe in ends)
        for prefix in ["", *(each for each, _ in prefixes.most_common(2))]:
            fit = sum(prefix + key in state for key in model.tensors)
            if best is None or fit > best[0]:
                inner = {k[len(prefix) :]: v for k, v in state.items() if k.startswith(prefix)}
                best = fit, inner
    return best and best[1]


@dataclass
class Holdings:
    model: Model
    stocks: dict[int, Stock]  # By the identity that the dataflow uses.
    shapes: dict[str, Shape]  # Of every key whose shape is known.
    absent: set[Stock] = field(default_factory=set)  # Doubtful, and not in the checkpoint.

    @classmethod
    def of(cls, model: Model, state: Mapping[str, Shape] | None = None) -> Holdings:
        held = cls(model, {}, {})
        for key, info in model.tensors.items():
            if stock := held.stocks.get(info.identity):
                stock.keys += (key,)
            else:
                stock = Stock((key,), info.path, info.shape, info.where, info)
                held.stocks[info.identity] = stock
            if info.shape is not None and None not in info.shape:
                held.shapes[key] = tuple(size or 0 for size in info.shape)
            elif state and key in state:
                held.shapes[key] = state[key]
            if info.doubt and state is not None and key not in state:
                held.absent.add(stock)
        for gap in model.gaps:
            if gap.identity is not None and gap.identity not in held.stocks:
                held.stocks[gap.identity] = Stock((gap.path,), gap.path, (), gap.where, block=gap)
                inside = [key for key in state or () if under(key, gap.path)]
                held.shapes.update({key: state[key] for key in inside if state})
                if state is not None and not inside:
                    held.absent.add(held.stocks[gap.identity])
        return held

    @property
    def has_unknown_sizes(self) -> bool:
        return any(each.shape is None or None in each.shape for each in self.stocks.values())

    def take_sizes_from_checkpoint(self) -> None:
        for stock in self.stocks.values():
            stock.shape = self.shapes.get(stock.key, stock.shape)

    @cached_property
    def counts(self) -> Counter[str]:
        """How many keys begin with each prefix."""
        return Counter(prefix for key in self.model.tensors for prefix in ancestors(key))

    def keys_in(self, stock: Stock) -> list[str]:
        """The keys in a checkpoint that belong to a stock."""
        if stock.block:
            return [key for key in self.shapes if under(key, stock.path)]
        return [key for each in stock.tensors() for key in each.keys]

    def side(self, absent: Set[Stock]) -> Side:
        model = self.model
        gone = {key for stock in absent for key in stock.keys}
        ordered = dict.fromkeys([*model.tensors, *self.shapes])
        shapes = {
            key: self.shapes[key] for key in ordered if key in self.shapes and key not in gone
        }
        tied = (stock for stock in self.stocks.values() if len(stock.keys) > 1)
        return Side(
            name=model.name,
            framework=model.framework,
            shapes=shapes,
            ties={key: stock.key for stock in tied for key in stock.keys[1:]},
            parameters=tuple(key for key in model.parameters if key in shapes),
            frozen=frozenset(key for key in model.parameters if not model.tensors[key].trainable),
            classes={path: module.class_name for path, module in model.modules.items()},
            paths={key: info.path for key, info in model.tensors.items() if info.path != key},
        )
