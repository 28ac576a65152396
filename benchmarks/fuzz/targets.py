"""What is done with each input. It may raise our own errors, and no other."""

from contextlib import suppress
from math import prod

import numpy as np

from ckptfix import fix
from ckptfix.cli.plan_view import PlanView
from ckptfix.errors import CkptfixError
from ckptfix.plan import Plan, Rule, Side
from ckptfix.recipes import Take

MOST_ELEMENTS = 1 << 16  # A sound input can ask for any amount of work.


def _is_small(*states):
    return all(prod(n or 1 for n in shape) <= MOST_ELEMENTS for x in states for shape in x.values())


def checkpoint(path):
    """List it, rename its tensors in its own format, and convert it. What is written is read."""
    with suppress(CkptfixError):
        fix.describe(path)
        for shapes in fix.survey(path).states[:1]:
            rules = {f"new.{key}": Rule(Take(key), "") for key in shapes}
            made = {f"new.{key}": shape for key, shape in shapes.items()}
            old, new = (Side("Net()", "torch", x, parameters=tuple(x)) for x in (shapes, made))
            for suffix in (path.suffix, ".safetensors") if _is_small(shapes) else ():
                _rewrite(Plan(old, new, rules), path, path.with_name(f"output{suffix}"))


def _rewrite(plan, src, dst):
    dst.unlink(missing_ok=True)
    plan.apply(src, dst)
    try:
        fix.describe(dst)
    except CkptfixError as error:
        raise AssertionError("the output cannot be read") from error


def plan(path):
    """A plan that loads can be shown, saved, applied and reversed, or else says why not."""
    with suppress(CkptfixError):
        loaded, copy = Plan.load(path), path.with_name("copy.json")
        list(PlanView(loaded).text())
        loaded.save(copy)
        assert Plan.load(copy).identity() == loaded.identity()
        if _is_small(loaded.old.shapes, loaded.new.shapes):
            loaded.convert({key: np.ones(shape, "f4") for key, shape in loaded.old.shapes.items()})
            loaded.then(loaded.reverse())
