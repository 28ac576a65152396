"""Random models, put together from the blocks that real ones are made of."""

from random import Random

from tests.generated.program import VOCABULARY, Form, Program, Scope, Step
from tests.generated.spellings import ACTIVATIONS

WIDTH = 8  # Nearly everywhere, so that shapes tell layers apart as little as possible.


class Builder:
    def __init__(self):
        self.program = Program(Scope(name="net", rank=0, items=[]))
        self.scope = self.program.root
        self.random = Random(0)

    def input(self, form):
        self.program.inputs.append(self.program.value(form))
        return self.program.inputs[-1]

    def form(self, value):
        return self.program.forms[value]

    def place(self, stem):
        taken = sum(item.name.rstrip("0123456789") == stem for item in self.scope.items)
        return {"name": f"{stem}{taken + 1}", "rank": len(self.scope.items)}

    def step(self, op, *inputs, form=None, stem=None, layer=None, **options):
        output = self.program.value(form or self.form(inputs[0]))
        step = Step(op=op, inputs=list(inputs), outputs=[output], **self.place(stem or op))
        step.layers, step.options = [layer] if layer else [], options
        self.scope.items.append(step)
        return output

    def layer(self, op, x, layer=None, **options):
        return self.step(op, x, layer=layer or self.program.layer(), **options)

    def linear(self, x, width=WIDTH, stem="fc", bias=True, kernel=1, layer=None):
        form = Form(self.form(x).space, width)
        kernel = 1 if form.space == "vector" else kernel
        return self.layer("linear", x, layer, form=form, stem=stem, bias=bias, kernel=kernel)

    def act(self, x, kind=None):
        return self.step("act", x, kind=kind or self.random.choice(list(ACTIVATIONS)))

    def norm(self, x):
        kinds = {
            "vector": ["layer", "batch", "rms"],
            "sequence": ["layer", "layer", "rms"],
            "image": ["batch"] if self.form(x).joined else ["batch", "batch", "group"],
        }
        return self.layer("norm", x, kind=self.random.choice(kinds[self.form(x).space]))

    def cat(self, parts):
        form = Form(self.form(parts[0]).space, sum(self.form(p).width for p in parts), True)
        return self.step("cat", *parts, form=form, order=list(range(len(parts))))

    def maybe(self, chance=0.5):
        return self.random.random() < chance

    def pick(self, *choices):
        return self.random.choice(choices)


def mlp(b, x):
    hidden = b.act(b.linear(x, b.pick(WIDTH, WIDTH, 2 * WIDTH), bias=b.maybe(0.8)))
    return b.linear(b.step("dropout", hidden) if b.maybe(0.3) else hidden)


def stack(b, x):
    kind = b.pick(*ACTIVATIONS)
    for _ in range(b.pick(2, 3, 4)):
        x = b.act(b.linear(x), kind)
    return x


def convolution(b, x):
    return b.act(b.norm(b.linear(x, stem="conv", bias=b.maybe(), kernel=3)))


def residual(b, x):
    y = b.pick(mlp, mlp, convolution, glu)(b, b.norm(x) if b.maybe() else x)
    y = b.layer("scale", y, stem="gamma") if b.maybe(0.3) else y
    y = b.step("add", b.linear(x, stem="shortcut") if b.maybe(0.3) else x, y)
    return b.norm(y) if b.maybe(0.3) else y


def glu(b, x):
    width, bias = b.pick(WIDTH, 2 * WIDTH), b.maybe()
    gate, up = (b.linear(x, width, stem, bias) for stem in ("gate", "up"))
    return b.linear(b.step("mul", b.act(gate), up), stem="down", bias=bias)


def highway(b, x):
    gate, candidate = b.act(b.linear(x, stem="gate"), "sigmoid"), b.act(b.linear(x))
    return b.step("add", b.step("mul", gate, candidate), b.step("mul", b.step("rest", gate), x))


def cell(b, x):
    state = b.act(b.linear(x, stem="state"), "tanh")
    both = b.cat([x, state])
    keep, reset = (b.act(b.linear(both, stem=stem), "sigmoid") for stem in ("keep", "reset"))
    fresh = b.act(b.linear(b.cat([x, b.step("mul", reset, state)])), "tanh")
    return b.step("add", b.step("mul", b.step("rest", keep), fresh), b.step("mul", keep, state))


def attention(b, x):
    if b.form(x).space != "sequence":
        return glu(b, x)
    y, bias, heads = b.norm(x) if b.maybe() else x, b.maybe(0.7), b.pick(1, 2, 2, 4)
    memory = b.input(b.form(x)) if b.maybe(0.2) else y
    shared = 2 if heads == 4 and b.maybe() else 1
    q = b.linear(y, WIDTH, "q", bias)
    k, v = (b.linear(memory, WIDTH // shared, stem, bias) for stem in "kv")
    mixed = b.step("attention", q, k, v, heads=heads, shared=shared, causal=b.maybe(0.3))
    return b.step("add", x, b.linear(mixed, WIDTH, "proj", bias))


def branches(b, x):
    parts, alike = [], b.pick(None, *ACTIVATIONS)
    for _ in range(b.pick(2, 2, 3)):
        y = b.linear(x, b.pick(4, WIDTH, WIDTH), "branch", kernel=b.pick(1, 1, 3))
        y = b.act(y, alike if b.maybe() else None)
        parts.append(b.linear(y, stem="branch") if b.maybe(0.3) else y)
    y = b.cat([*parts, x] if b.maybe(0.3) else parts)
    y = b.norm(y) if b.maybe(0.3) else y
    return b.linear(b.act(y) if b.maybe(0.3) else y, stem="merge")


def parallel(b, x):
    """Two arms, which may be interchangeable."""
    kind = b.pick(None, None, *ACTIVATIONS)
    arms = [b.act(b.linear(x, stem="arm"), kind) for _ in range(2)]
    arms = [b.linear(arm, stem="out") for arm in arms] if b.maybe() else arms
    return b.step(b.pick("add", "add", "mul", "sub"), *arms)


def excite(b, x):
    if b.form(x).space == "vector":
        return highway(b, x)
    squeezed = b.linear(b.act(b.linear(b.step("pool", x, keep=True), b.pick(4, WIDTH))))
    return b.step("mul", x, b.act(squeezed, "sigmoid"))


def modulate(b, x):
    condition = b.act(b.input(b.form(x)), "silu")
    scale, shift = (b.linear(condition, stem=stem) for stem in ("scale", "shift"))
    return b.step("add", b.step("mul", b.norm(x), scale), shift)


def affine(b, x):
    for op in b.random.choices(["scale", "shift"], k=b.pick(1, 2, 3)):
        x = b.layer(op, x, buffer=b.maybe(0.3))
        x = b.act(x) if b.maybe() else x
    return x


def repeat(b, x):
    """One layer that is used twice."""
    layer = b.program.layer()
    y = b.act(b.linear(x, stem="shared", layer=layer))
    return b.linear(b.act(b.linear(y)) if b.maybe() else y, stem="shared", layer=layer)


def recurrent(b, x):
    if b.form(x).space != "sequence":
        return cell(b, x)
    return b.layer("recurrent", x, stem="rnn", kind=b.pick("GRU", "LSTM"))


def tap(b, x):
    """A side output."""
    b.program.outputs.append(b.linear(x, b.pick(3, WIDTH), "aux"))
    return b.act(b.linear(x))


BLOCKS = {
    block.__name__: block
    for block in (
        *(mlp, stack, convolution, residual, glu, highway, cell, attention, branches),
        *(parallel, excite, modulate, affine, repeat, recurrent, tap),
    )
}
SPACES = ("vector", "sequence", "tokens", "image")


def build(space, blocks):
    """The model with these blocks, each given as a name and a seed."""
    b = Builder()
    x, table = b.input(Form(space, WIDTH)), None
    if space == "tokens":
        table = b.program.layer()
        x = b.layer("embed", x, table, form=Form("sequence", WIDTH))
    for name, seed in blocks:
        shape = Random(seed)
        nested = shape.random() < 0.5
        for _ in range(shape.choice([1, 1, 1, 2, 3])):
            if nested:
                b.scope = Scope(items=[], **b.place("block"))
                b.program.root.items.append(b.scope)
            b.random = Random(seed + 1)
            x = BLOCKS[name](b, x)
            b.scope = b.program.root
    if table:
        heads = [b.linear(x, VOCABULARY, "head", False, layer=table if b.maybe() else None)]
    else:
        if space != "vector" and b.maybe():
            x = b.step("pool", x, form=Form("vector", WIDTH), keep=False)
        heads = [b.linear(x, b.pick(3, WIDTH), "head") for _ in range(b.pick(0, 1, 1, 2))]
    b.program.outputs[:0] = heads or [x]
    return b.program
