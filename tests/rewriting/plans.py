"""Plans written by hand, and ways to compare what comes of them."""

import torch

from ckptfix.plan import Plan, Rule, Side
from ckptfix.recipes import Slice, Take, shape_of, sources


def plan_for(state, recipes, framework="torch", new_framework=None, **more):
    """A plan over the tensors of `state`, all of them parameters. A plain key means `Take`."""
    shapes = {key: tuple(value.shape) for key, value in state.items()}
    recipes = {key: Take(r) if isinstance(r, str) else r for key, r in recipes.items()}
    new_shapes = {key: shape_of(recipe, shapes) for key, recipe in recipes.items()}
    old = Side("Old()", framework, shapes, parameters=tuple(shapes))
    new = Side("New()", new_framework or framework, new_shapes, parameters=tuple(new_shapes))
    return plan_between(old, new, recipes, **more)


def renaming(state, framework="torch", new_framework=None):
    """A plan that puts `new.` before every key."""
    return plan_for(state, {f"new.{key}": key for key in state}, framework, new_framework)


def plan_between(old, new, recipes=None, **more):
    """A plan between two torch models or two Sides. Keys without a recipe stay or are fresh."""
    old, new = (each if isinstance(each, Side) else side_of(each) for each in (old, new))
    recipes = {key: key for key in new.shapes if key in old.shapes} | (recipes or {})
    rules = {
        key: Rule(Take(recipe) if isinstance(recipe, str) else recipe, "by hand")
        for key in new.shapes
        if (recipe := recipes.get(key))
    }
    used = {old.ties.get(key, key) for rule in rules.values() for key in sources(rule.recipe)}
    dropped = {key: "unused" for key in old.shapes if old.ties.get(key, key) not in used}
    return Plan(old, new, rules, dropped, tuple(k for k in new.shapes if k not in rules), **more)


def side_of(model):
    state, firsts = model.state_dict(keep_vars=True), {}
    ties = {key: firsts.setdefault(id(value), key) for key, value in state.items()}
    parameters = dict(model.named_parameters())
    return Side(
        f"{type(model).__name__}()",
        "torch",
        {key: tuple(value.shape) for key, value in state.items()},
        {key: first for key, first in ties.items() if key != first},
        tuple(parameters),
        frozenset(key for key, value in parameters.items() if not value.requires_grad),
        {path: type(module).__name__ for path, module in model.named_modules()},
    )


def moved(*leaves, **modules):
    """Recipes for modules that move whole, given as `new="old"`; `__` stands for a dot."""
    return {
        f"{new.replace('__', '.')}.{leaf}": f"{old}.{leaf}"
        for new, old in modules.items()
        for leaf in leaves or ("weight", "bias")
    }


def cut(key, start, stop, axis=0):
    return Slice(Take(key), axis, (range(start, stop),))


def noise(*shape, dtype=torch.float32):
    """Random bits, so that a detour through another dtype would show."""
    if dtype == torch.bool:
        return torch.rand(shape) > 0.5
    count = torch.Size(shape).numel() * dtype.itemsize
    return torch.randint(0, 256, (count,), dtype=torch.uint8).view(dtype).reshape(shape)


def bits(state):
    """A state dict in a form that `==` compares exactly."""
    found = {}
    for key, value in state.items():
        tensor = torch.as_tensor(value).detach()
        flat = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.reshape(-1))
        found[key] = tensor.dtype, tuple(tensor.shape), flat.view(torch.uint8).numpy().tobytes()
    return found


def prefixed(prefix, state):
    return {prefix + key: value for key, value in state.items()}
