"""Giving one copy of the model its new keys and tensors."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ckptfix.formats.checkpoint import Unsupported
from ckptfix.formats.tensor import WIDTHS, Tensor
from ckptfix.formats.unpickling import ORDERED_DICT, Instance
from ckptfix.recipes import Take
from ckptfix.rewriting import keys
from ckptfix.rewriting.changes import Changes
from ckptfix.rewriting.copies import Copy
from ckptfix.rewriting.evaluation import Evaluator, same_bytes
from ckptfix.rewriting.tree import listed, state_of


def new_tensors(old: Mapping[str, Tensor], changes: Changes) -> dict[str, Tensor]:
    """The new model's tensors, as far as `old` holds what they are made of."""
    plan = changes.plan
    have = {changes.first(key): tensor for key, tensor in old.items()}
    tensors = {alias: have[first] for alias, first in plan.old.ties.items() if first in have}
    tensors = have | tensors | dict(old)
    _check_merged(tensors, changes)
    evaluate = Evaluator(tensors)
    made: dict[str, Tensor] = {}
    owners: dict[str, str] = {}  # Old tensor to the new one that keeps its storage.
    for key, rule in plan.rules.items():
        absent = [source for source in changes.sources[key] if source not in tensors]
        if absent and len(absent) < len(changes.sources[key]):
            raise Unsupported(
                f"'{key}' cannot be made, as a copy of the model lacks {listed(absent)}",
                "fix a whole copy, picked with --key",
            )
        if absent:
            continue
        made[key] = tensor = evaluate.checked(key, rule.recipe, plan.new.shapes.get(key))
        if isinstance(rule.recipe, Take) and tensor.dtype in WIDTHS:
            identity = plan.new.ties.get(key, key)
            if owners.setdefault(changes.first(rule.recipe.key), identity) != identity:
                made[key] = replace(tensor, record=None)  # No longer tied, so stored apart.
    # What is made of nothing belongs only in a module that is otherwise whole.
    lacking = {keys.parent(key) for key in plan.rules if key not in made}
    return {k: v for k, v in made.items() if changes.sources[k] or keys.parent(k) not in lacking}


def _check_merged(tensors: Mapping[str, Tensor], changes: Changes) -> None:
    for group in changes.plan.merged:
        present = [key for key in group if key in tensors]
        for key in present[1:]:
            if not same_bytes(tensors[present[0]], tensors[key]):
                raise Unsupported(
                    f"'{present[0]}' and '{key}' are one tensor in the new model, "
                    "but their values differ",
                    f"choose the one to lose, for example --drop {key}",
                )
    # No shape shows a tie, so the old model may have been read with the wrong arguments.
    for alias, first in changes.plan.old.ties.items():
        both = alias in tensors and first in tensors and alias not in changes.plan.dropped
        if both and not same_bytes(tensors[first], tensors[alias]):
            raise Unsupported(
                f"'{first}' and '{alias}' are one tensor in {changes.plan.old.name}, "
                "but their values differ",
                "give the old model the arguments that it was trained with",
            )


def ties_left_out(
    made: Mapping[str, Tensor], old: Mapping[str, Tensor], changes: Changes, always: bool
) -> dict[str, str]:
    """Tied keys to leave out, each with the key that stays: those that the source left out too."""
    plan = changes.plan
    saved_once = {first for alias, first in plan.old.ties.items() if {alias, first} - old.keys()}
    groups: dict[str, list[str]] = {}
    for alias, first in plan.new.ties.items():
        if alias != first and alias in made and first in made:
            groups.setdefault(first, [first]).append(alias)
    left_out = {}
    for first, group in groups.items():
        if always or any(changes.first(key) in saved_once for key in changes.sources[first]):
            kept = max(group, key=lambda key: (old.keys() >= set(changes.sources[key]), key in old))
            for key in group:
                if key != kept and same_bytes(made[key], made[kept]):
                    left_out[key] = kept
    return left_out


class Speller:
    """Spells the new model's keys the way that a copy spelled the old one's."""

    def __init__(self, copy: Copy, changes: Changes, prefix: str, keep_wrappers: bool) -> None:
        self.copy, self.changes, self.prefix = copy, changes, prefix
        self._inner: dict[str, str] = {}  # New module to the wrapper around it.
        if keep_wrappers and copy.separator == ".":
            for key, spelled in copy.spellings.items():
                if len(spelled) != len(copy.prefix) + len(key):
                    self._note_wrappers(key.split("."), spelled[len(copy.prefix) :].split("."))

    def _note_wrappers(self, plain: list[str], wrapped: list[str]) -> None:
        depth, found = 0, dict[str, str]()
        for part in wrapped:
            if part == plain[depth]:
                depth += 1
            elif module := self.changes.modules.get(".".join(plain[:depth])):
                found[module] = keys.join(found.get(module, ""), part)
        self._inner |= found

    def __call__(self, key: str) -> str:
        if not self._inner:
            return self.prefix + key.replace(".", self.copy.separator)
        path = spelled = ""
        for part in key.split("."):
            path = keys.join(path, part)
            spelled = keys.join(spelled, part, self._inner.get(path, ""))
        return self.prefix + spelled


def install(copy: Copy, tensors: Mapping[str, Tensor], spell: Speller) -> None:
    """Put new tensors where the copy's stood, and let its modules' other entries follow them."""
    mapping, own = copy.node.value, set(copy.spellings.values())
    entries: list[tuple[Any, Any]] = []
    pending = [(spell(key), tensor) for key, tensor in tensors.items()]
    for key, value in mapping.items():
        if key in own:
            entries += pending
            pending = []
        else:
            entries.append((key if type(value) is Tensor else _followed(key, spell), value))
    rebuilt: dict[Any, Any] = {}
    for key, value in entries:
        if key in rebuilt:
            raise Unsupported(
                f"two entries would have the key '{key}'",
                "rename the model's tensor, or remove the other entry first",
            )
        rebuilt[key] = value
    mapping.clear()
    mapping.update(rebuilt)
    versions = state_of(mapping).get("_metadata")
    if isinstance(versions, dict) and copy.separator == ".":
        # Shallow copies of a state dict share one table, which must not be renamed twice.
        state_of(mapping)["_metadata"] = _renamed_versions(versions, spell)


def _followed(key: Any, spell: Speller) -> Any:
    """The new key of something other than a tensor that a module saved, such as extra state."""
    prefix = spell.copy.prefix
    if not isinstance(key, str) or not key.startswith(prefix) or spell.copy.separator != ".":
        return key
    module, _, leaf = key[len(prefix) :].rpartition(".")
    if not module and leaf != "_extra_state":
        return key
    modules = spell.changes.modules
    if module not in modules:
        module = keys.unwrapped(module, keys.WRAPPERS)
    tail = leaf
    while module not in modules:  # It has no tensors, so it goes with the nearest that has.
        module, _, name = module.rpartition(".")
        tail = f"{name}.{tail}"
    return spell(keys.join(modules[module], tail))


def _renamed_versions(versions: dict[Any, Any], spell: Speller) -> dict[Any, Any]:
    """torch's `_metadata`: the version of each module, which decides how it reads its keys."""
    changes, prefix = spell.changes, spell.copy.prefix
    root = prefix.rstrip(".")
    inside = {
        path: keys.unwrapped(
            path[len(prefix) :], () if path[len(prefix) :] in changes.modules else keys.WRAPPERS
        )
        for path in versions
        if isinstance(path, str) and path.startswith(prefix) and path != root
    }
    old = {module: versions[path] for path, module in inside.items()}
    origins = {module: module for module in changes.plan.new.classes if module in old}
    origins |= {new: module for module, new in reversed(changes.modules.items())}
    origins |= {
        keys.parent(key): keys.parent(olds[0]) for key, olds in changes.sources.items() if olds
    }
    renamed = Instance(ORDERED_DICT, ())
    renamed.update((path, entry) for path, entry in versions.items() if path not in inside)
    if root in versions:
        renamed[spell.prefix.rstrip(".")] = renamed.pop(root)
    for new, module in sorted(origins.items()):
        if new and module in old:
            renamed[spell(new)] = old[module]
    return renamed
