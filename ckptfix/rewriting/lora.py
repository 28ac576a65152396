"""PEFT's LoRA adapters: each follows the weight that it adapts, in the keys and in the config."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from ckptfix.formats.checkpoint import Adapter, Unsupported
from ckptfix.formats.tensor import Tensor
from ckptfix.recipes import Concat, Permute, Recipe, Shape, Slice, Take
from ckptfix.rewriting import keys
from ckptfix.rewriting.changes import Changes
from ckptfix.rewriting.evaluation import Evaluator
from ckptfix.rewriting.tree import listed, tensors_in
from ckptfix.rewriting.weights import new_tensors

_PREFIX = "base_model.model."
_ADAPTED = re.compile(r"(.+?)\.(lora_.+)")
_UNFOLLOWED = ("target_parameters", "trainable_token_indices", "layer_replication")
_MERGE = "merge it into its base model with merge_and_unload(), and fix that"


class _Contents(NamedTuple):
    adapted: dict[str, dict[str, Tensor]]  # By module, then by leaf, such as "lora_A.weight".
    whole: dict[str, Tensor]  # Tensors that were saved in full, by the base model's keys.
    in_base_layer: set[str]  # Those of them that stand under `base_layer`.


def _contents(adapter: Adapter) -> _Contents:
    config = adapter.config
    if config.get("peft_type") != "LORA":
        raise Unsupported(f"it is a {config.get('peft_type')} adapter, not LoRA", _MERGE)
    if unfollowed := [option for option in _UNFOLLOWED if config.get(option)]:
        raise Unsupported(f"the adapter uses {listed(unfollowed)}", _MERGE)
    contents = _Contents({}, {}, set())
    for key, tensor in tensors_in(adapter.weights).items():
        name = key.removeprefix(_PREFIX)
        if match := _ADAPTED.fullmatch(name):
            contents.adapted.setdefault(match[1], {})[match[2]] = tensor
        else:
            plain = keys.unwrapped(name, {"base_layer"})
            contents.whole[plain] = tensor
            contents.in_base_layer.update([plain] if plain != name else [])
    return contents


def base_shapes(adapter: Adapter) -> dict[str, Shape]:
    """The shapes of the base model's tensors, as far as an adapter shows them."""
    adapted, whole, _ = _contents(adapter)
    shapes = {key: tensor.shape for key, tensor in whole.items()}
    for module, leaves in adapted.items():
        down, up = leaves.get("lora_A.weight"), leaves.get("lora_B.weight")
        is_transposed = adapter.config.get("fan_in_fan_out")
        if down is None or up is None:
            down, up = leaves.get("lora_embedding_A"), leaves.get("lora_embedding_B")
            is_transposed = True
        if down and up:
            shape = (*up.shape[:1], *down.shape[1:])
            shapes[f"{module}.weight"] = shape[::-1] if is_transposed else shape
    return shapes


def rewrite_adapter(adapter: Adapter, changes: Changes) -> int:
    """Edit its weights and its config, and return how many tensors it has now."""
    plan, (adapted, whole, in_base_layer) = changes.plan, _contents(adapter)
    shapes = base_shapes(adapter)
    for key in (*shapes, *(f"{module}.weight" for module in adapted)):
        wanted = plan.old.shapes.get(key)
        if wanted is None or shapes.get(key) != tuple(wanted):
            raise Unsupported(
                f"the adapter does not fit {plan.old.name}, which has no such '{key}'",
                "give its base model as the old model",
            )
    tensors: dict[str, Tensor] = {}
    origins: dict[str, str] = {}  # New module to old.
    for key, weight in _heirs(adapted.keys(), changes):
        module, recipe = keys.parent(key), plan.rules[key].recipe
        origins[module] = keys.parent(weight)
        for leaf, tensor in adapted[origins[module]].items():
            if not isinstance(recipe, Take):
                rows = _rows_recipe(recipe, bool(adapter.config.get("fan_in_fan_out")))
                if rows is None or len(shapes[weight]) != 2 or "embedding" in leaf:
                    raise Unsupported(f"the adapter cannot follow '{weight}' to '{key}'", _MERGE)
                if not leaf.startswith("lora_A"):
                    tensor = Evaluator({weight: tensor}).checked(key, rows, None)
            tensors[f"{module}.{leaf}"] = tensor
    for key, tensor in new_tensors(whole, changes).items() if whole else ():
        is_wrapped = not in_base_layer.isdisjoint(changes.sources[key])
        module, _, leaf = key.rpartition(".")
        if not plan.new.ties or _is_saved(key, whole, changes):
            tensors[keys.join(module, "base_layer" if is_wrapped else "", leaf)] = tensor
    _rewrite_config(adapter.config, origins, changes)
    adapter.weights.clear()
    adapter.weights.update({_PREFIX + key: tensor for key, tensor in tensors.items()})
    return len(tensors)


def _is_saved(key: str, whole: Collection[str], changes: Changes) -> bool:
    """A tied key counts only if its own module was saved, since PEFT unties what it saves."""
    ties = changes.plan.new.ties
    return not (key in ties or key in ties.values()) or any(
        s in whole for s in changes.sources[key]
    )


def _heirs(modules: Collection[str], changes: Changes) -> Iterator[tuple[str, str]]:
    """Each new key that is made from an adapted weight, with that weight."""
    plan = changes.plan
    weights = {f"{module}.weight" for module in modules}
    tied = {*plan.old.ties, *plan.old.ties.values()}
    users: dict[str, list[str]] = {}
    for key, olds in changes.sources.items():
        for old in olds:
            users.setdefault(old, []).append(key)
    for weight in sorted(weights - plan.dropped.keys()):
        heirs = users.get(weight, [])
        if weight in tied and len(heirs) != 1:  # Then the recipes do not tell its modules apart.
            group = [key for key in tied if changes.first(key) == changes.first(weight)]
            stays = all(set(changes.sources.get(key, "?")) <= set(group) for key in group)
            heirs = [weight] if stays else []
        if not heirs or any(
            len(changes.sources[k]) > 1 or not k.endswith(".weight") for k in heirs
        ):
            raise Unsupported(f"the adapter of '{weight}' has no layer of its own to go to", _MERGE)
        yield from ((key, weight) for key in heirs)


def _rows_recipe(recipe: Recipe, is_transposed: bool) -> Recipe | None:
    """The recipe for `lora_B`, if this one only picks among the weight's outputs."""

    def follow(step: Recipe) -> tuple[Recipe, int] | None:  # With the axis of the outputs.
        match step:
            case Take():
                return step, int(is_transposed)
            case Permute(source, (1, 0)) if inner := follow(source):
                return inner[0], 1 - inner[1]
            case Slice(source, axis, runs) if (inner := follow(source)) and inner[1] == axis:
                return Slice(inner[0], 0, runs), axis
            case Concat(parts, axis):
                inners = [inner[0] for p in parts if (inner := follow(p)) and inner[1] == axis]
                return (Concat(tuple(inners), 0), axis) if len(inners) == len(parts) else None
        return None

    followed = follow(recipe)
    return followed and followed[0]


def _rewrite_config(config: dict[str, Any], origins: dict[str, str], changes: Changes) -> None:
    """PEFT matches names by their endings, so each is made to match what it should and no more."""
    plan = changes.plan
    modules = {*plan.new.classes, *map(keys.parent, plan.new.shapes)}

    def matched(endings: Collection[str]) -> set[str]:
        dotted = tuple(f".{ending}" for ending in endings)
        return {module for module in modules if f".{module}".endswith(dotted)}

    leaves = sorted({module.rpartition(".")[2] for module in origins})
    exact = (names for names in (leaves, sorted(origins)) if matched(names) == origins.keys())
    config["target_modules"] = next(exact, "|".join(map(re.escape, origins)))
    for option in ("exclude_modules", "layers_to_transform", "layers_pattern"):
        if option in config:
            config[option] = None
    for option in ("rank_pattern", "alpha_pattern"):
        if patterns := config.get(option):
            values = {new: _first_match(patterns, old) for new, old in origins.items()}
            config[option] = {f"^{re.escape(m)}": v for m, v in values.items() if v is not None}
    if names := config.get("modules_to_save"):
        saved = sorted({new for old, new in changes.modules.items() if old.endswith(tuple(names))})
        inside = {k for k, olds in changes.sources.items() if any(_is_in(o, names) for o in olds)}
        if {key for key in plan.new.shapes if _is_in(key, saved)} != inside:
            raise Unsupported("its modules_to_save cannot be named in the new model", _MERGE)
        config["modules_to_save"] = saved


def _is_in(key: str, endings: Collection[str]) -> bool:
    return any(f"{ending}." in key for ending in endings)


def _first_match(patterns: dict[str, Any], module: str) -> Any:
    try:
        return next((v for k, v in patterns.items() if re.match(rf"(.*\.)?({k})$", module)), None)
    except re.error as error:
        raise Unsupported(f"a pattern in its config is broken: {error}", "mend it") from error
