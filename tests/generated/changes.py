"""Edits that change what a program computes. Each raises `IndexError` if it finds no place."""

from tests.generated.refactors import lone_linears
from tests.generated.spellings import ACTIVATIONS

# After these, every weight still has its job.


def other_activation(program, random):
    _, step = random.choice(program.find("act"))
    step.options["kind"] = random.choice([k for k in ACTIVATIONS if k != step.options["kind"]])


def more_activation(program, random):
    place = random.choice(program.find("linear", "norm", "add"))
    program.follow(*place, "act", kind=random.choice(list(ACTIVATIONS)))


def less_activation(program, random):
    random.choice(program.find("act"))[1].op = "same"


def rescale(program, random):
    program.follow(*random.choice(program.find("linear", "act", "add", "mul")), "halve")


def foreign_call(program, random):
    """A function that cannot be followed."""
    program.follow(*random.choice(program.find("linear", "act", "add")), "foreign")


def keeps_form(program, step):
    form = program.forms[step.inputs[0]]
    return [program.forms[value] for value in step.outputs] == [form] and not form.joined


def more_residual(program, random):
    places = program.find("linear", "act", "norm")
    scope, step = random.choice([each for each in places if keeps_form(program, each[1])])
    program.follow(scope, step, "add", step.inputs[0])


def less_residual(program, random):
    sums = [step for _, step in program.find("add") if len(program.readers(step.inputs[0])) > 1]
    step = random.choice(sums)
    step.op, step.inputs = "same", step.inputs[1:]


def other_merge(program, random):
    _, step = random.choice(program.find("add", "mul"))
    step.op = "mul" if step.op == "add" else "add"


def late_norm(program, random):
    """A norm and the activation after it change places."""
    scope, norm, act = random.choice(
        [
            (scope, norm, act)
            for scope, norm in program.find("norm")
            for act in scope.items[scope.items.index(norm) + 1 :][:1]
            if getattr(act, "op", None) == "act" and program.readers(norm.outputs[0]) == [act]
        ]
    )
    index = scope.items.index(norm)
    scope.items[index : index + 2] = act, norm
    norm.inputs, act.inputs = act.inputs, norm.inputs
    norm.outputs, act.outputs = act.outputs, norm.outputs


def other_mask(program, random):
    _, step = random.choice(program.find("attention"))
    step.options["causal"] = not step.options["causal"]


# After these, some weight has no source or no destination.


def square_linears(program):
    return [each for each in lone_linears(program) if keeps_form(program, each[1])]


def add_layer(program, random):
    place = random.choice(program.find("act", "linear"))
    program.follow(*place, "linear", name="added", layers=[program.layer()], bias=True, kernel=1)


def remove_layer(program, random):
    _, step = random.choice(square_linears(program))
    step.op, step.layers = "same", []


def unrelated_layer(program, random):
    """One layer goes, and a gate of the same shape appears where there was none."""
    _, gone = random.choice(square_linears(program))
    form, feeds = program.forms[gone.inputs[0]], program.readers(gone.outputs[0])
    near = {*gone.inputs, *gone.outputs, *(value for step in feeds for value in step.outputs)}
    scope, step = random.choice(
        [
            (scope, step)
            for scope, step in program.find("linear", "act", "add", "norm")
            if program.forms[step.outputs[0]] == form and near.isdisjoint(step.outputs)
        ]
    )
    gate = program.follow(
        scope, step, "linear", name="confidence", layers=[program.layer()], **gone.options
    )
    squashed = program.follow(scope, gate, "act", kind="sigmoid")
    program.follow(scope, squashed, "mul", gate.inputs[0])
    gone.op, gone.layers = "same", []


def toggle_bias(program, random):
    _, step = random.choice(lone_linears(program))
    step.options["bias"] = not step.options["bias"]


def resize(program, random):
    last = [step for _, step in lone_linears(program) if not program.readers(step.outputs[0])]
    (value,) = random.choice(last).outputs
    program.forms[value] = program.forms[value]._replace(width=program.forms[value].width + 1)


def tie(program, random):
    """Two layers that were trained apart become one."""
    steps = [step for _, step in square_linears(program)]
    first = random.choice(steps)
    alike = [s for s in steps if program.forms[s.inputs[0]] == program.forms[first.inputs[0]]]
    twins = [step for step in alike if step is not first and step.options == first.options]
    random.choice(twins).layers = list(first.layers)


def offset_weight(program, random):
    random.choice(program.find("scale"))[1].options["used"] = "(1 + {m})"


CHANGES = {
    edit.__name__: edit
    for edit in (
        *(other_activation, more_activation, less_activation, rescale, foreign_call),
        *(more_residual, less_residual, other_merge, late_norm, other_mask),
    )
}
BREAKS = {
    edit.__name__: edit
    for edit in (add_layer, remove_layer, unrelated_layer, toggle_bias, resize, tie, offset_weight)
}
