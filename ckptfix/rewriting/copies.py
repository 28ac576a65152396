"""Finding every copy of the old model in a checkpoint, by its fit."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from ckptfix.formats.checkpoint import Unsupported
from ckptfix.formats.tensor import Tensor
from ckptfix.plan import Plan
from ckptfix.recipes import Shape
from ckptfix.rewriting import keys
from ckptfix.rewriting.changes import Changes
from ckptfix.rewriting.options import Options
from ckptfix.rewriting.places import Spot
from ckptfix.rewriting.recognition import MERGE_RANKS
from ckptfix.rewriting.tree import Node, is_at, listed, tensors_in


@dataclass(eq=False)
class Copy:
    """Tensors of one dict that are named like the old model's."""

    node: Node
    prefix: str
    spellings: dict[str, str]  # The old model's key to the dict's.
    separator: str = "."  # Moving averages that are kept as buffers cannot have dots.
    is_slot: bool = False  # Optimizer state under the parameters' names.
    tensors: dict[str, Tensor] = field(init=False)

    def __post_init__(self) -> None:
        self.tensors = {key: self.node.value[spelled] for key, spelled in self.spellings.items()}

    @property
    def spot(self) -> Spot:
        return Spot(self.node.name, self.prefix)

    @property
    def name(self) -> str:
        return self.spot.name


@dataclass
class Findings:
    copies: list[Copy]
    lists: list[Node]  # Parameters kept by position, as some moving averages are.
    foreign: list[Counter[Shape]]  # For each dict, the shapes of tensors that are not the model's.


def find_copies(nodes: Sequence[Node], changes: Changes, options: Options) -> Findings:
    """Refuse unless all that looks like the old model can be fixed, or left alone, for certain."""
    plan = changes.plan
    found = Findings([], [], [])
    near: list[Copy] = []
    for node in nodes:
        if tensors := tensors_in(node.value):
            copies, rest = _sort_out(node, tensors, changes, options)
            chosen = [copy for copy in copies if _is_chosen(copy, options.key)]
            _check_strays(chosen, copies, tensors, plan)
            found.copies += chosen
            near += [copy for copy in rest if _is_chosen(copy, options.key)]
            for copy in chosen:
                for spelled in copy.spellings.values():
                    del tensors[spelled]
            found.foreign.append(Counter(tensor.shape for tensor in tensors.values()))
        elif is_at(node.name, options.key) and _lists_parameters(node, changes):
            found.lists.append(node)
    models = [copy for copy in found.copies if not copy.is_slot]
    if not any(options.partial or not changes.missing(copy.tensors) for copy in models):
        if nearest := max(models or near, key=lambda copy: len(copy.tensors), default=None):
            raise _misfit(nearest, changes)
    elif options.key is None:
        for copy in near:
            _check_is_another_model(copy, models[0], changes)
    return found


def find_spots(nodes: Iterable[Node], changes: Changes, options: Options) -> Iterator[Spot]:
    """Where the model stands, whether or not it has had the plan."""
    sides = changes, changes.already_made()
    for node in nodes:
        if _is_list_of_tensors(node):
            yield Spot(node.name, "")
        free = tensors_in(node.value)
        for side in sides if free else ():
            copies, _ = _sort_out(node, free, side, options)
            yield from (copy.spot for copy in copies if not copy.is_slot)
            taken = {spelled for copy in copies for spelled in copy.spellings.values()}
            free = {key: tensor for key, tensor in free.items() if key not in taken}


def _is_chosen(copy: Copy, key: str | None) -> bool:
    return copy.is_slot or copy.spot.is_named(key)


def _is_list_of_tensors(node: Node) -> bool:
    return not isinstance(node.value, dict) and {*map(type, node.value)} == {Tensor}


def _lists_parameters(node: Node, changes: Changes) -> bool:
    if not _is_list_of_tensors(node):
        return False
    shapes, old = [tensor.shape for tensor in node.value], changes.plan.old
    if changes.parameters_like(shapes):
        return True
    if len(shapes) >= len(changes.trainable) > 1 and not changes.keeps_positions:
        ours = Counter(tuple(old.shapes[key]) for key in changes.trainable)
        if ours <= Counter(shapes):
            raise Unsupported(
                f"'{node.name}' seems to list the parameters, in an order that cannot be told",
                "give --key to fix only the model, and start that list afresh",
            )
    return False


def _sort_out(
    node: Node, tensors: dict[str, Tensor], changes: Changes, options: Options
) -> tuple[list[Copy], list[Copy]]:
    """The copies in one dict, and what only resembles one."""
    old = changes.plan.old
    copies: list[Copy] = []
    rest: list[Copy] = []
    free = dict(tensors)
    for prefix, spellings in keys.by_prefix(tensors, changes.known).items():
        copy = Copy(node, prefix, {k: v for k, v in spellings.items() if v in free})
        if not copy.tensors:
            continue
        slot, _, wrapper = prefix.partition(".")
        copy.is_slot = (
            old.framework == "mindspore"
            and slot in keys.SLOTS
            and any(wrapper == other.prefix for other in copies)
        )
        if copy.is_slot or (
            not _wrong_shapes(copy, changes.plan)
            and (
                changes.covers_trainable(copy.tensors) or (options.partial and _is_pure(copy, free))
            )
        ):
            copies.append(copy)
        elif not rest or changes.covers_trainable(copy.tensors) or _is_pure(copy, free):
            rest.append(copy)
        else:
            continue
        for spelled in copy.spellings.values():
            del free[spelled]
    copies += _without_dots(node, free, changes)
    return copies, rest


def _is_pure(copy: Copy, tensors: dict[str, Tensor]) -> bool:
    """Whether nothing but the model's tensors and bookkeeping stands behind the prefix."""
    own, start = set(copy.spellings.values()), len(copy.prefix)
    return all(
        key in own or keys.is_bookkeeping(key[start:], tensor, "") or keys.is_counter(key)
        or key.partition(".")[0] in keys.SLOTS
        for key, tensor in tensors.items()
        if key.startswith(copy.prefix)
    )  # fmt: skip


def _without_dots(node: Node, free: dict[str, Tensor], changes: Changes) -> Iterator[Copy]:
    anchor = max(changes.trainable, key=len, default="")
    if "." not in anchor or len(free) < len(changes.trainable):
        return
    for separator in ("", "_"):
        ending = anchor.replace(".", separator)
        for prefix in [key.removesuffix(ending) for key in free if key.endswith(ending)]:
            spelled = {k: prefix + k.replace(".", separator) for k in changes.plan.old.shapes}
            copy = Copy(node, prefix, {k: v for k, v in spelled.items() if v in free}, separator)
            if changes.covers_trainable(copy.tensors) and not _wrong_shapes(copy, changes.plan):
                yield copy


def _wrong_shapes(copy: Copy, plan: Plan) -> list[str]:
    shapes = plan.old.shapes
    return [
        key
        for key, tensor in copy.tensors.items()
        if key not in plan.dropped and tensor.shape != tuple(shapes[key])
    ]


def _check_strays(
    chosen: list[Copy], copies: list[Copy], tensors: dict[str, Tensor], plan: Plan
) -> None:
    claimed = {spelled for copy in copies for spelled in copy.spellings.values()}
    innermost_first = sorted(copies, key=lambda copy: -len(copy.prefix))
    strays: dict[Copy, list[str]] = {}
    for key in (key for key in tensors if key not in claimed):
        for copy in innermost_first:
            if copy.separator != "." and "." in copy.prefix:
                if key.startswith(keys.parent(copy.prefix) + "."):
                    break  # The counters of a moving average.
            elif key.startswith(copy.prefix) and not copy.is_slot:
                rest = key[len(copy.prefix) :]
                if not keys.is_bookkeeping(rest, tensors[key], plan.old.framework):
                    strays.setdefault(copy, []).append(rest)
                break
    for copy in chosen:
        if copy in strays:
            other = ", or pick another copy with --key" if copy.node.path else ""
            raise Unsupported(
                f"{_subject(copy)} holds {listed(strays[copy])}, which {plan.old.name} lacks",
                f"check that the old model is the one that saved it{other}; "
                f"if they are stale, make the plan with --drop {shlex.quote(strays[copy][0])}",
            )


def _check_is_another_model(copy: Copy, model: Copy, changes: Changes) -> None:
    """The same class at another size, or a part of the model, would be left behind unnoticed."""
    if changes.moved.isdisjoint(copy.tensors):
        return
    only = f"give --key {model.name}" if model.name else "save the model on its own"
    if changes.covers_trainable(copy.tensors):
        raise Unsupported(
            f"{_subject(copy)} has the keys of the old model too, with other shapes",
            f"{only} to fix that model alone, and run again for the other",
        )
    if not _wrong_shapes(copy, changes.plan) and _is_pure(copy, tensors_in(copy.node.value)):
        raise Unsupported(
            f"{_subject(copy)} may be a part of the old model",
            f"give --partial to fix it too, or {only} to leave it as it is",
        )


def _misfit(copy: Copy, changes: Changes) -> Unsupported:
    old = changes.plan.old
    remedy = "check that the old model and its arguments are those that saved it"
    if wrong := _wrong_shapes(copy, changes.plan):
        key = wrong[0]
        more = f", and {len(wrong) - 1:,} more differ" if wrong[1:] else ""
        shapes = f"{list(copy.tensors[key].shape)}, not {list(old.shapes[key])}"
        problem = f"'{key}' has the shape {shapes}{more}"
        if old.framework == "mindspore" and copy.tensors[key].shape < tuple(old.shapes[key]):
            remedy += f"; if it is one rank's slice, {MERGE_RANKS}"
    else:
        problem = f"it lacks {listed(changes.missing(copy.tensors))}"
        if _is_pure(copy, tensors_in(copy.node.value)):
            remedy += ", or give --partial if it is meant to hold only a part"
        else:
            problem += " and holds other keys"
    return Unsupported(f"{_subject(copy)} does not fit {old.name}: {problem}", remedy)


def _subject(copy: Copy) -> str:
    return f"'{copy.name}'" if copy.name else "the checkpoint"
