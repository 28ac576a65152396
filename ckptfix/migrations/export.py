"""A plan as a Python module that needs nothing of ckptfix. Keys appear only as string literals."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Sequence
from itertools import chain

from ckptfix import recipes as r
from ckptfix.migrations.learning.forms import strided
from ckptfix.migrations.rules.patterns import family, split_numbers
from ckptfix.plan import Plan
from ckptfix.plans.folding import grouped

_MODULE = '''\
"""Converts the checkpoints of one model to its new code. Written by `ckptfix export`."""

import hashlib
{imports}
MODEL = {model!r}
{tables}

def fits(state):
    """Whether it has exactly the keys and shapes that this was written for."""
    shapes = sorted((key, [int(n) for n in value.shape]) for key, value in {untied}.items())
    return hashlib.sha256(ascii(shapes).encode()).hexdigest()[:16] == {digest!r}


def convert(state):
    """The new model's state dict, from the old one's."""
    if not fits(state):
        raise ValueError("this is not a checkpoint of " + MODEL + ", at that size")
    old = {completed}
    new = {{}}
{body}
    return new
'''

_TIES = '''

def _tied(state):
    """Some formats save a shared tensor under only one of its keys."""
    firsts = {TIED.get(key, key): value for key, value in state.items()}
    return {**firsts, **{key: firsts[x] for key, x in TIED.items() if x in firsts}, **state}
'''

_HOOK = '''

def load_hook(module, state, prefix, *_):
    """Converts on loading: `model.register_load_state_dict_pre_hook(load_hook)`.

    {advice}
    """
    own = {{key[len(prefix) :]: value for key, value in state.items() if key.startswith(prefix)}}
    if {condition}:
        new = convert(own)
        for key in own:
            del state[prefix + key]
        state.update((prefix + key, value) for key, value in new.items())
'''
_TELLS = "Any other checkpoint, such as one of the new code, is left as it is."
_CANNOT_TELL = (
    "New checkpoints have the same keys and shapes as old ones, and would be spoilt by it.\n"
    "    Register it only to load one that you know to be old, and then remove it."
)

_HELPERS = {
    "_length": '''

def _length(weight, axis):
    """The Euclidean norm over all other axes, which are kept with size one."""
    others = tuple(each for each in range(weight.ndim) if each != axis)
    squares = _wide(weight) ** 2
    return (squares.sum(axis=others, keepdims=True) if others else squares) ** 0.5
''',
    "_weight_norm": """

def _weight_norm(length, direction, axis):
    norm = _length(direction, axis)
    return _like(_wide(direction) * (_wide(length).reshape(norm.shape) / norm), direction)
""",
    "_fold": '''

def _fold(source, axis, eps, variance, scale, mean, shift):
    """A batch norm, applied to the weight or bias before it."""
    like = variance if source is None else source
    shape = [-1 if each == axis else 1 for each in range(like.ndim)]

    def along(vector, otherwise):
        return otherwise if vector is None else _wide(vector).reshape(shape)

    centred = (0 if source is None else _wide(source)) - along(mean, 0)
    factor = along(scale, 1) / (along(variance, 1) + eps) ** 0.5
    return _like(centred * factor + along(shift, 0), like)
''',
}
_PRECISION = """

def _wide(tensor):
    return tensor.{wide}


def _like(tensor, other):
    return tensor.{cast}(other.dtype)
"""

Name = Callable[[str], str]


def export(plan: Plan) -> str:
    """For torch it takes tensors; for other frameworks, numpy arrays."""
    plan.require_complete()
    is_torch = plan.old.framework == plan.new.framework == "torch"
    library = "torch" if is_torch else "np"
    writer = _Writer(plan, library)
    body = "\n".join(f"    {line}" for line in writer.statements())
    shapes = sorted((key, list(shape)) for key, shape in plan.old.shapes.items())
    ties = "".join(f"    {key!r}: {first!r},\n" for key, first in plan.old.ties.items())
    imports = "\nimport torch\n" if is_torch else "\nimport numpy as np\n"
    whole = "_tied(state)" if ties else "state"
    text = _MODULE.format(
        imports=imports * writer.needs_library,
        model=plan.old.name,
        tables=f"TIED = {{\n{ties}}}\n" * bool(ties),
        untied=whole,
        completed=whole if ties else "dict(state)",
        digest=hashlib.sha256(ascii(shapes).encode()).hexdigest()[:16],
        body=body,
    )
    if is_torch:
        can_tell = plan.old.shapes != plan.new.shapes or not plan.changed
        advice, condition = (_TELLS, "fits(own)") if can_tell else (_CANNOT_TELL, "own")
        text += _HOOK.format(advice=advice, condition=condition)
    text += _TIES * bool(ties) + "".join(v for k, v in _HELPERS.items() if k in writer.helpers)
    wide, cast = ("double()", "to") if is_torch else ("astype(float)", "astype")
    return text + _PRECISION.format(wide=wide, cast=cast) * bool(writer.helpers)


class _Writer:
    def __init__(self, plan: Plan, library: str) -> None:
        self.plan, self._library = plan, library
        self.helpers: set[str] = set()
        self.needs_library = False

    def statements(self) -> Iterator[str]:
        plan = self.plan
        for first, *others in plan.merged:
            for other in others:
                yield f"if not (old[{first!r}] == old[{other!r}]).all():"
                yield f"    raise ValueError({f'{first} and {other} must be equal'!r})"
        changed = {k: rule.recipe for k, rule in plan.rules.items() if rule.recipe != r.Take(k)}
        kept = plan.rules.keys() - changed.keys()
        gone = [key for key in plan.old.shapes if key not in kept]
        yield from self._loops(list(changed), lambda k, name: self._assignment(k, changed[k], name))
        if kept:
            yield from self._loops(gone, lambda key, name: f"del old[{name(key)}]")
            yield "new.update(old)"

    def _assignment(self, key: str, recipe: r.Recipe, name: Name) -> str:
        target, value = name(key), self._expression(recipe, name)
        is_view = self._library == "torch" and isinstance(recipe, r.Slice | r.Permute | r.Reshape)
        # A view would be saved with all of its source, or be refused by safetensors.
        return f"new[{target}] = {value}" + ".contiguous().clone()" * is_view

    def _loops(self, keys: Sequence[str], statement: Callable[[str, Name], str]) -> Iterator[str]:
        """One statement for the keys whose statements differ only in indices."""
        loops: dict[str, list[str]] = {}
        for alike in grouped(keys, lambda key: statement(key, lambda x: repr(family(x)))).values():
            rows = [_indices(key, statement) for key in alike]
            columns = list(zip(*rows))
            varying = list(dict.fromkeys(each for each in columns if len(set(each)) > 1))
            names = [f"i{n}" if len(varying) > 4 else "ijkl"[n] for n in range(len(varying))]
            holes = (f"{{{names[varying.index(c)]}}}" if c in varying else c[0] for c in columns)

            def name(key: str, holes: Iterator[str | int] = holes) -> str:
                first, *rest = split_numbers(key)[0]
                pieces = [(str(next(holes)), after) for after in rest]
                is_plain = not any(hole.startswith("{") for hole, _ in pieces)
                return repr(key) if is_plain else "f" + repr(first + "".join(chain(*pieces)))

            head = f"for {', '.join(names)} in {_values(varying)}:" if varying else ""
            loops.setdefault(head, []).append(statement(alike[0], name))
        for head, lines in loops.items():
            yield from [head, *(f"    {line}" for line in lines)] if head else lines

    def _call(self, function: str, arguments: str) -> str:
        self.needs_library = True
        return f"{self._library}.{function}({arguments})"

    def _expression(self, recipe: r.Recipe, name: Name) -> str:
        parts = [self._expression(part, name) for part in r.inputs(recipe)]
        is_torch = self._library == "torch"
        match recipe:
            case r.Take(key):
                return f"old[{name(key)}]"
            case r.Reshape(_, shape):
                return f"{parts[0]}.reshape({shape})"
            case r.Permute(_, axes):
                return f"{parts[0]}.{'permute' if is_torch else 'transpose'}({axes})"
            case r.Slice(_, axis, runs):
                return f"{parts[0]}[{':, ' * axis}{_index(runs)}]"
            case r.Concat(_, axis) | r.Stack(_, axis):
                joining = "cat" if is_torch else "concatenate"
                function = joining if isinstance(recipe, r.Concat) else "stack"
                return self._call(function, f"[{', '.join(parts)}], {axis}")
            case r.Length(source, axis):
                self.helpers.add("_length")
                shape = r.shape_of(recipe, self.plan.old.shapes)
                like = self._expression(source, name)
                return f"_like(_length({parts[0]}, {axis}).reshape({shape}), {like})"
            case r.WeightNorm(_, _, axis):
                self.helpers |= {"_length", "_weight_norm"}
                return f"_weight_norm({parts[0]}, {parts[1]}, {axis})"
            case r.Fold(source, axis, _, eps):
                self.helpers.add("_fold")
                given = (source, recipe.variance, recipe.scale, recipe.mean, recipe.shift)
                first, *rest = [parts.pop(0) if each else "None" for each in given]
                return f"_fold({first}, {axis}, {eps!r}, {', '.join(rest)})"
        return self._call("zeros", f"(), dtype={self._library}.int64")


def _indices(key: str, statement: Callable[[str, Name], str]) -> list[int]:
    found: list[int] = []

    def note(each: str) -> str:
        found.extend(split_numbers(each)[1])
        return ""

    statement(key, note)
    return found


def _values(columns: list[tuple[int, ...]]) -> str:
    if len(columns) > 1:
        return f"zip({', '.join(_values([each]) for each in columns)})"
    (column,) = columns
    step = column[1] - column[0]
    if step and column == tuple(found := range(column[0], column[-1] + step, step)):
        return repr(found).replace("(0, ", "(") if step == 1 else repr(found)
    return repr(list(column))


def _index(runs: tuple[range, ...]) -> str:
    if len(runs) == 1 and runs[0].step > 0:
        return f"{runs[0].start}:{runs[0].stop}" + (f":{runs[0].step}" * (runs[0].step > 1))
    if not (folded := strided(runs)):
        return f"[{', '.join(f'*{run!r}' for run in runs)}]"
    names, loops = list[str](), list[str]()
    while isinstance(folded[0], dict):
        names.append(f"a{len(names)}")
        times, stride, folded = (folded[0][each] for each in ("repeat", "every", "runs"))
        loops.append(f"for {names[-1]} in {range(0, times * stride, stride)!r}")
    return f"[{' + '.join(names)} + b {' '.join(loops)} for b in {range(*folded[0])!r}]"
