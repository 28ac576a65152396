"""torch's optimizer state, which knows its parameters by position alone."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ckptfix.formats.checkpoint import Unsupported
from ckptfix.formats.tensor import Tensor
from ckptfix.recipes import Shape
from ckptfix.rewriting import keys, paddle_names
from ckptfix.rewriting.changes import Changes
from ckptfix.rewriting.copies import Findings
from ckptfix.rewriting.groups import Ambiguous, Assignment, Candidate, assign
from ckptfix.rewriting.moments import carry_states, uncertain
from ckptfix.rewriting.tree import Node, is_optimizer, listed, tensors_in


@dataclass(slots=True)
class _Entry:
    """One parameter of a group."""

    key: str | None  # None for one that is not the model's.
    name: str  # As the optimizer saved it, if it did.
    state: Any


class Optimizer:
    def __init__(self, node: Node, changes: Changes) -> None:
        self.changes = changes
        self.label = f"'{node.name}'" if node.path else "it"
        self.groups, self.state = node.value["param_groups"], node.value.get("state", {})
        self.prefix = ""  # Of its parameters' names, if it has them.

    def carry(self, found: Findings) -> bool:
        """Move the state with its parameters. False means that it is right as it stands."""
        changes = self.changes
        is_in_place = changes.keeps_positions and not changes.unseen
        if is_in_place and not changes.moved:
            return False
        try:
            groups = self._identified(found)
        except Unsupported as error:
            if is_in_place and not self._is_keyed():  # Whatever it holds, nothing in it has moved.
                return False
            if changes.unseen:
                unseen = listed(changes.unseen, 1)
                raise uncertain(f"the code that makes {unseen} could not be followed") from error
            raise
        if groups is None:
            return False
        is_named = any(entry.name for group in groups for entry in group)
        if changes.keeps_positions and not is_named and _is_ordered(groups, self._declared):
            return False
        self._write(self._regrouped(groups))
        return True

    def _is_keyed(self) -> bool:
        """Whether its state is under names, as in a distributed checkpoint, not under positions."""
        return isinstance(self.state, dict) and any(isinstance(each, str) for each in self.state)

    def _identified(self, found: Findings) -> list[list[_Entry]] | None:
        """Its groups with their parameters' keys, or None if it holds none of the model's."""
        if not _is_regular(self.groups, self.state):
            raise uncertain(f"{self.label} is not laid out as torch's optimizers are")
        ids = [group["params"] for group in self.groups]
        names = [_names(group) for group in self.groups]
        shapes = [[_shape(self.state.get(each, {})) for each in group] for group in ids]
        try:
            owners = (
                self._by_shape(shapes, found) if None in names else self._by_name(names, shapes)
            )
        except Ambiguous:
            if not any(self.state.values()):
                return None
            raise uncertain(
                f"shapes do not tell which parameters are in each group of {self.label} "
                "(an optimizer that is given named_parameters() saves their names)"
            ) from None
        if not self._is_ours(owners, shapes, found) or owners is None:
            return None
        return [
            [_Entry(key, name, self.state.get(each)) for key, name, each in zip(*group)]
            for group in zip(owners, [each or itertools.repeat("") for each in names], ids)
        ]

    def _is_ours(
        self, owners: Assignment | None, shapes: list[list[Shape | None]], found: Findings
    ) -> bool:
        known = Counter(shape for group in shapes for shape in group if shape is not None)
        fits = owners is not None and any(itertools.chain(*owners))
        if not any(self.state.values()) or (fits and self.prefix):
            return fits
        fits_another = bool(known) and any(known <= other for other in found.foreign)
        if fits and fits_another:
            raise uncertain(f"{self.label} fits the old model, and another one in the file too")
        if not fits and not fits_another:
            raise uncertain(f"{self.label} does not line up with the old model's parameters")
        return fits

    def _by_name(self, names: list[Any], shapes: list[list[Shape | None]]) -> Assignment | None:
        old = self.changes.plan.old
        every = dict(zip(itertools.chain(*names), itertools.chain(*shapes), strict=True))
        fitting = [
            (prefix, spellings)
            for prefix, spellings in keys.by_prefix(every, old.shapes).items()
            if all(every[name] in (None, tuple(old.shapes[key])) for key, name in spellings.items())
            and len(spellings) == sum(name.startswith(prefix) for name in every)
        ]
        if not fitting:
            return None
        (self.prefix, spellings), *others = fitting
        if any(not prefix.startswith(self.prefix) for prefix, _ in others):
            raise uncertain(f"{self.label} holds more than one copy of the model")
        owner = {name: self.changes.first(key) for key, name in spellings.items()}
        if not set(old.parameters).issuperset(owner.values()):
            return None
        return [[owner.get(name) for name in group] for group in names]

    def _by_shape(self, shapes: list[list[Shape | None]], found: Findings) -> Assignment | None:
        """Try all parameters, the trainable ones, both by name, and any that a script picked."""
        old, (before, after) = self.changes.plan.old, _neighbours(found)
        whole = [old.parameters, self.changes.trainable]
        attempts = [(each, True) for each in (*whole, *map(sorted, whole))]
        attempts.append((old.parameters, False))
        for parameters, required in attempts:
            ours = [Candidate(key, tuple(old.shapes[key]), required) for key in parameters]
            if required and len(ours) > sum(map(len, shapes)):
                continue
            if (owners := assign(shapes, [*before, *ours, *after])) is not None:
                return owners
        return None

    def _regrouped(self, groups: list[list[_Entry]]) -> list[list[_Entry]]:
        changes, new = self.changes, self.changes.plan.new
        group_of = {e.key: i for i, group in enumerate(groups) for e in group if e.key is not None}
        states = {e.key: e.state for group in groups for e in group if e.key and e.state}
        carried = carry_states(states, changes)
        holds_all = all(key in group_of for key in changes.trainable)
        holds_frozen = holds_all and all(key in group_of for key in changes.plan.old.frozen)
        was_parameter = set(changes.plan.old.parameters)
        members: list[list[_Entry]] = [[] for _ in groups]
        for key in self._new_order(groups):
            olds = {changes.first(old) for old in changes.sources.get(key, ())} & was_parameter
            homes = {group_of.get(old) for old in olds}
            if len(homes) > 1:
                raise uncertain(f"the parts of '{key}' are in different groups")
            if not olds and (holds_frozen if key in new.frozen else holds_all):
                homes = {self._group_for_newcomer(key, group_of)}
            if (home := next(iter(homes), None)) is not None:
                members[home].append(_Entry(key, self.prefix + key, carried.get(key)))
        return [_spliced(group, ours) for group, ours in zip(groups, members, strict=True)]

    @cached_property
    def _declared(self) -> Callable[[str], int]:
        return {key: at for at, key in enumerate(self.changes.plan.old.parameters)}.__getitem__

    def _new_order(self, groups: list[list[_Entry]]) -> Sequence[str]:
        """The order in which the script that made these groups will list the new parameters."""
        plan = self.changes.plan
        if _is_ordered(groups, self._declared) or self._is_keyed():
            return plan.new.parameters
        if _is_ordered(groups, str):
            return sorted(plan.new.parameters)
        if not self.changes.keeps_positions:
            raise uncertain(f"{self.label} lists its parameters in an order of its own")
        heirs = dict(zip(plan.old.parameters, plan.new.parameters, strict=True))
        return [heirs[entry.key] for group in groups for entry in group if entry.key]

    def _group_for_newcomer(self, key: str, group_of: dict[str, int]) -> int:
        """The one group, or the group of all parameters of the same name and rank."""
        plan = self.changes.plan
        kind = key.rpartition(".")[2], len(plan.new.shapes[key])
        homes = set(group_of.values())
        if len(homes) > 1:
            homes = {
                home
                for old, home in group_of.items()
                if (old.rpartition(".")[2], len(plan.old.shapes[old])) == kind
            }
        if len(homes) != 1:
            raise uncertain(f"nothing shows which group the new parameter '{key}' belongs to")
        return homes.pop()

    def _write(self, groups: list[list[_Entry]]) -> None:
        numbers = itertools.count()
        self.state.clear()
        for group, entries in zip(self.groups, groups, strict=True):
            by_name = any(isinstance(each, str) for each in group["params"])
            group["params"] = [entry.name if by_name else next(numbers) for entry in entries]
            if "param_names" in group:
                group["param_names"] = [entry.name for entry in entries]
            for each, entry in zip(group["params"], entries, strict=True):
                if entry.state is not None:
                    self.state[each] = entry.state


def _is_regular(groups: Any, state: Any) -> bool:
    lists = [group.get("params") if isinstance(group, dict) else None for group in groups]
    if not isinstance(state, dict) or not all(isinstance(each, list) for each in lists):
        return False
    ids = [each for group in groups for each in group["params"]]
    return (
        all(isinstance(each, int | str) for each in ids)
        and state.keys() <= set(ids)
        and all(isinstance(each, dict) for each in state.values())
    )


def _is_ordered(groups: list[list[_Entry]], rank: Callable[[str], Any]) -> bool:
    owned = ([entry.key for entry in group if entry.key] for group in groups)
    return all(each == sorted(each, key=rank) for each in owned)


def _names(group: dict[str, Any]) -> list[str] | None:
    names = group.get("param_names", group["params"])
    is_named = isinstance(names, list) and all(isinstance(name, str) for name in names)
    return names if is_named and len(names) == len(group["params"]) else None


def _shape(state: dict[Any, Any]) -> Shape | None:
    """The parameter's shape, where its state shows it. Factored moments do not."""
    shapes = {v.shape for name, v in state.items() if type(v) is Tensor and name != "step"}
    if len(shapes) > 1:
        shapes.discard(())
    return shapes.pop() if len(shapes) == 1 else None


def _neighbours(found: Findings) -> tuple[list[Candidate], list[Candidate]]:
    """Tensors of a task's wrapper, before and after the model's: they may be trained with it."""
    sides: tuple[list[Candidate], list[Candidate]] = ([], [])
    if found.copies:
        model = found.copies[0]
        ours = {id(tensor) for copy in found.copies for tensor in copy.tensors.values()}
        own, passed = {id(tensor) for tensor in model.tensors.values()}, False
        for tensor in tensors_in(model.node.value).values():
            passed = passed or id(tensor) in own
            if id(tensor) not in ours:
                sides[passed].append(Candidate(None, tensor.shape, required=False))
    return sides


def _spliced(group: list[_Entry], ours: list[_Entry]) -> list[_Entry]:
    start = next((i for i, entry in enumerate(group) if entry.key is not None), len(group))
    return [*group[:start], *ours, *(entry for entry in group[start:] if entry.key is None)]


def drop(node: Node) -> None:
    """Take an optimizer out of whatever holds it."""
    holder = node.parent
    if isinstance(holder, list):
        holder[:] = [each for each in holder if each is not node.value]
    elif isinstance(holder, dict) and any(each is node.value for each in holder.values()):
        for key in [key for key, each in holder.items() if each is node.value]:
            del holder[key]
    else:
        raise Unsupported(
            "the optimizer state stands on its own, so it cannot be dropped",
            "leave it out yourself",
        )


def holds_state(node: Node) -> bool:
    """Whether a dict is an optimizer's, of torch or of Paddle."""
    return is_optimizer(node.value) or paddle_names.is_optimizer_state(node.value)
