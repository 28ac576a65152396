"""Edits that keep what a program computes. Each raises `IndexError` if it finds no place."""

from itertools import permutations
from math import gcd

from tests.generated.program import CHAINS, Scope, Step

WORDS = ["proj", "dense", "layer", "body", "stem", "mix", "gate", "head", "norm", "inner", "fc"]


def new_name(random):
    """Usually opaque; sometimes a word that suggests the wrong job."""
    if random.random() < 0.3:
        return f"{random.choice(WORDS)}{random.randrange(1, 4)}"
    return "".join(random.choices("bcdfghjkmnpqrstvwz", k=4))


def some(random, things):
    """One of them, several, or all."""
    things = list(things)
    chance = random.choice([0, 0.5, 1])
    return [each for each in things if random.random() < chance] or [random.choice(things)]


def has_weights(item):
    return any(step.layers for step in (item.steps if isinstance(item, Scope) else [item]))


def rename(program, random):
    for item in some(random, (item for _, item in program.root.walk() if has_weights(item))):
        item.name = new_name(random)


def swap(program, random):
    """Members that look alike exchange names, so the old checkpoint may still load."""

    def look(item):
        if isinstance(item, Scope):
            return tuple(look(each) for each in item.items if has_weights(each))
        return item.op, *(program.forms[v].width for v in (item.inputs[0], *item.outputs))

    alike = {}
    for scope, item in program.root.walk():
        if has_weights(item) and scope.style not in ("sequential", "loop"):
            alike.setdefault((scope, look(item)), []).append(item)
    group = random.choice([group for group in alike.values() if len(group) > 1])
    cycle = random.sample(group, min(len(group), random.choice([2, 2, 3, 5])))
    places = [(item.name, item.rank, item.box) for item in cycle]
    for item, place in zip(cycle, places[1:] + places[:1]):
        item.name, item.rank, item.box = place


def shuffle(program, random):
    """Another order for declarations, and for statements that do not depend on each other."""
    for scope in some(random, program.scopes()):
        waiting, scope.items = scope.items, []
        while waiting:
            unmade = {value for item in waiting for value in item.outputs}
            item = random.choice([each for each in waiting if unmade.isdisjoint(each.inputs)])
            item.rank = random.random() * 10
            waiting.remove(item)
            scope.items.append(item)


def enclose(scope, start, stop, style, random):
    items = scope.items[start:stop]
    scope.items[start:stop] = [
        Scope(name=new_name(random), rank=items[0].rank, items=items, style=style)
    ]


def extract(program, random):
    scope = random.choice(program.scopes())
    start, stop = sorted(random.sample(range(len(scope.items) + 1), 2))
    enclose(scope, start, stop, random.choice(["module", "module", "method"]), random)


def inline(program, random):
    scope, inner = random.choice([(s, i) for s, i in program.root.walk() if isinstance(i, Scope)])
    index = scope.items.index(inner)
    scope.items[index : index + 1] = inner.items


def chain(program, random):
    """Consecutive calls become a Sequential, or a loop over a ModuleList."""
    scope = random.choice(program.scopes())
    start = random.choice(range(len(scope.items)))
    stops = range(start + 2, min(len(scope.items), start + 8) + 1)
    stop = [stop for stop in stops if program.is_chain(scope.items[start:stop])][-1]
    for item in scope.items[start:stop]:
        if isinstance(item, Step):
            item.spelling = 0
    enclose(scope, start, stop, random.choice(CHAINS), random)


def gather(program, random):
    """Members move into a list or a dictionary."""
    box = f"{new_name(random)}_all", random.choice(["list", "list", "dict"])
    for item in some(random, filter(has_weights, random.choice(program.scopes()).items)):
        item.box = box


def pad(program, random):
    """A layer that does nothing shifts the indices after it."""
    places = program.find("linear", "act", "norm")
    scope, step = random.choice([each for each in places if each[0].style in CHAINS] or places)
    program.follow(scope, step, random.choice(["dropout", "same"]))


def respell(program, random):
    for step in some(random, (step for step in program.root.steps if not step.layers)):
        step.spelling = random.randrange(1000)


def restore(program, random):
    """Weights are stored another way: bare, transposed, or in another kind of layer."""
    for step in some(random, (step for step in program.root.steps if step.layers)):
        step.spelling = random.randrange(1000)


def lone_linears(program):
    """The linear steps that are neither tied, fused, cut nor normed, with their scopes."""
    return [
        (scope, step)
        for scope, step in program.find("linear")
        if step.options.keys() == {"bias", "kernel"} and not program.is_shared(step)
    ]


def lay_out(program, step, random):
    parts = random.choice(list(permutations(zip(step.layers, step.outputs))))
    step.layers, step.outputs = (list(each) for each in zip(*parts))
    common = gcd(*(program.forms[value].width for value in step.outputs))
    groups = random.choice([n for n in (1, 1, 1, 2, 4, common) if common % n == 0])
    step.options |= {"groups": groups, "taking": random.randrange(1000)}


def fuse(program, random):
    """Layers that read the same value become one."""
    alike = {}
    for scope, step in lone_linears(program):
        alike.setdefault((scope, *step.inputs, *step.options.values()), []).append(step)
    groups = [(key[0], steps) for key, steps in alike.items() if len(steps) > 1]
    for scope, steps in some(random, groups):
        first, *others = steps[: random.choice([2, 3, 3, 3])]
        for other in others:
            first.layers += other.layers
            first.outputs += other.outputs
            scope.items.remove(other)
        first.name = new_name(random) if random.random() < 0.8 else first.name
        lay_out(program, first, random)


def relayout(program, random):
    """A fused layer keeps its name and shape, and changes the order of its rows."""
    for step in some(random, (s for _, s in program.find("linear") if len(s.outputs) > 1)):
        lay_out(program, step, random)


def halve(program, random, cut="rows"):
    """A layer becomes two, whose outputs are concatenated."""
    steps = [step for _, step in lone_linears(program)]
    steps = [s for s in steps if s.options["kernel"] == 1 or program.forms[s.inputs[0]].axis == 1]
    even = [step for step in steps if program.forms[step.outputs[0]].width % 2 == 0]
    random.choice(even).options["cut"] = cut


def distribute(program, random):
    """A layer becomes two, which each read half of the input and whose outputs are added."""
    halve(program, random, "columns")


def reorder(program, random):
    """A concatenation takes its parts in another order."""
    for _, step in some(random, program.find("cat")):
        order = step.options["order"]
        step.options["order"] = list(random.choice(list(permutations(order))[1:]))


def weight_norm(program, random):
    _, step = random.choice(lone_linears(program))
    step.options["normed"], step.spelling = True, 0


def multihead(program, random):
    """Attention that was written out becomes `nn.MultiheadAttention`."""
    scope, core = random.choice(program.find("attention"))
    lone = [step for holder, step in lone_linears(program) if holder is scope]
    inward = [[step for step in lone if step.outputs == [value]][0] for value in core.inputs]  # noqa: RUF015
    outward = [step for step in lone if step.inputs == core.outputs][0]  # noqa: RUF015
    if core.options["causal"] or core.options["shared"] > 1:
        raise IndexError
    core.op, core.name, core.options["bias"] = "multihead", "attn", outward.options["bias"]
    core.inputs, core.outputs = [step.inputs[0] for step in inward], outward.outputs
    for step in (*inward, outward):
        core.layers += step.layers
        scope.items.remove(step)


REFACTORS = {
    edit.__name__: edit
    for edit in (
        *(rename, swap, shuffle, extract, inline, chain, gather, pad, respell, restore),
        *(fuse, relayout, halve, distribute, reorder, weight_norm, multihead),
    )
}
