"""The equivalent ways to write each step in PyTorch, and the tensors that each way saves.

Code is a template: `{x}`, `{y}` and `{z}` are the inputs, `{out}` the outputs, and `{m}` and `{n}`
the step's members.
"""

import itertools
from typing import NamedTuple

import torch

from tests.generated.program import LENGTH, VOCABULARY

CALL = "{out} = {m}({x})"


class Member(NamedTuple):
    constructor: str
    tensors: dict = {}  # By key below the member; a bare tensor has the key "".
    suffix: str = ""


class Piece(NamedTuple):
    code: str
    members: tuple = ()


def layer(constructor, tensors=None, code=CALL):
    return Piece(code, (Member(constructor, tensors or {}),))


def bare(tensor, suffix="", kind="nn.Parameter"):
    return Member(f"{kind}(torch.randn{tuple(tensor.shape)})", {"": tensor}, suffix)


def choose(step, *ways):
    """One of the ways, of which a plain string is an expression without members."""
    way = ways[step.spelling % len(ways)]
    return Piece("{out} = " + way) if isinstance(way, str) else way


ACTIVATIONS = {
    "relu": ("nn.ReLU()", "F.relu({x})", "torch.relu({x})", "{x}.relu()", "{x}.clamp(min=0)"),
    "gelu": ("nn.GELU()", "F.gelu({x})"),
    "silu": ("nn.SiLU()", "F.silu({x})", "{x} * torch.sigmoid({x})"),
    "tanh": ("nn.Tanh()", "torch.tanh({x})", "{x}.tanh()"),
    "sigmoid": ("nn.Sigmoid()", "torch.sigmoid({x})", "{x}.sigmoid()"),
    "leaky": ("nn.LeakyReLU(0.2)", "F.leaky_relu({x}, 0.2)"),
}

PLAIN = {
    "add": ("{x} + {y}", "{y} + {x}", "torch.add({x}, {y})", "{x}.add({y})"),
    "mul": ("{x} * {y}", "{y} * {x}", "torch.mul({x}, {y})"),
    "sub": ("{x} - {y}", "torch.sub({x}, {y})", "{x} + (-{y})"),
    "rest": ("1 - {x}", "1.0 - {x}", "torch.ones_like({x}) - {x}"),
    "halve": ("{x} * 0.5", "{x} / 2"),
    "same": (layer("nn.Identity()"), "{x}", "{x}.contiguous()", "{x}.clone()"),
    "dropout": (layer("nn.Dropout(0.1)"), "F.dropout({x}, 0.1, self.training)"),
    "foreign": ("torch.from_numpy(__import__('numpy').arcsinh({x}.detach().numpy()))",),
}


class Speller:
    """Writes the steps of one program, in the order of execution."""

    def __init__(self, program, weights):
        self.program, self.weights = program, weights
        self.orders = {}  # For a value whose channels were reordered, where each came from.

    def __call__(self, step):
        self.form = self.program.forms[step.inputs[0]]
        self.order = self.orders.get(step.inputs[0])
        if self.program.forms[step.outputs[0]].joined:
            self.orders[step.outputs[0]] = self.order
        return choose(step, *PLAIN[step.op]) if step.op in PLAIN else getattr(self, step.op)(step)

    def per_channel(self, step, *slots):
        found = {slot: self.weights(step.layers[0], slot, (self.form.width,)) for slot in slots}
        return found if self.order is None else {k: v[self.order] for k, v in found.items()}

    def act(self, step):
        module, *others = ACTIVATIONS[step.options["kind"]]
        return choose(step, layer(module), *others)

    def cat(self, step):
        order, axis = step.options["order"], self.form.axis
        widths = [self.program.forms[value].width for value in step.inputs]
        channels = torch.arange(sum(widths)).split(widths)
        self.orders[step.outputs[0]] = torch.cat([channels[i] for i in order])
        parts = ", ".join(f"{{inputs[{i}]}}" for i in order)
        return choose(step, f"torch.cat([{parts}], dim={axis})", f"torch.concat(({parts}), {axis})")

    def pool(self, step):
        keep = step.options["keep"]
        if self.form.space == "sequence":
            return choose(
                step, f"{{x}}.mean(1, {keep})", f"torch.mean({{x}}, dim=1, keepdim={keep})"
            )
        flat = "" if keep else ".flatten(1)"
        return choose(
            step,
            layer("nn.AdaptiveAvgPool2d(1)", code=CALL + flat),
            "F.adaptive_avg_pool2d({x}, 1)" + flat,
            f"{{x}}.mean((2, 3), keepdim={keep})",
        )

    def embed(self, step):
        weight = self.weights(step.layers[0], "weight", (VOCABULARY, self.form.width))
        return choose(
            step,
            layer(f"nn.Embedding{tuple(weight.shape)}", {"weight": weight}),
            Piece("{out} = F.embedding({x}, {m})", (bare(weight),)),
            Piece("{out} = {m}[{x}]", (bare(weight),)),
        )

    def scale(self, step, sign="*"):
        (weight,) = self.per_channel(step, "gain" if sign == "*" else "bias").values()
        kind = "nn.Buffer" if step.options.get("buffer") else "nn.Parameter"
        used = step.options.get("used", "{m}")
        if self.form.space == "image":
            ways = [("[:, None, None]", (-1,)), (".view(1, -1, 1, 1)", (-1,)), ("", (1, -1, 1, 1))]
        else:
            ways = [("", (-1,)), (".unsqueeze(0)", (-1,)), ("", (1, -1))]
        view, shape = ways[step.spelling % len(ways)]
        member = bare(weight.reshape(shape), kind=kind)
        return Piece(f"{{out}} = {{x}} {sign} {used}{view}", (member,))

    def shift(self, step):
        if self.form.space != "sequence":
            return self.scale(step, "+")
        table = self.weights(step.layers[0], "bias", (LENGTH, self.form.width))
        if step.options.get("buffer"):
            return Piece("{out} = {x} + {m}", (bare(table, kind="nn.Buffer"),))
        looked_up = "{out} = {x} + {m}(torch.arange({x}.size(1)))"
        return choose(
            step,
            Piece("{out} = {x} + {m}", (bare(table[None]),)),
            Piece("{out} = {x} + {m}[: {x}.shape[1]]", (bare(table),)),
            layer(f"nn.Embedding{tuple(table.shape)}", {"weight": table}, looked_up),
        )

    def norm(self, step):
        kind, width = step.options["kind"], self.form.width
        gain, bias = self.per_channel(step, "gain", "bias").values()
        both = {"weight": gain, "bias": bias}
        apart = (bare(gain, "_gain"), bare(bias, "_bias"))
        if kind == "batch":
            both |= self.per_channel(step, "running_mean", "running_var")
            both["num_batches_tracked"] = torch.tensor(step.layers[0])
            return layer(f"nn.BatchNorm{2 if self.form.space == 'image' else 1}d({width})", both)
        if kind == "group":
            by_hand = Piece("{out} = F.group_norm({x}, 2, {m}, {n})", apart)
            return choose(step, layer(f"nn.GroupNorm(2, {width})", both), by_hand)
        if kind == "rms":
            by_hand = "{out} = {m} * ({x} * torch.rsqrt({x}.pow(2).mean(-1, keepdim=True) + 1e-5))"
            built_in = layer(f"nn.RMSNorm({width}, eps=1e-5)", {"weight": gain})
            return choose(step, built_in, Piece(by_hand, apart[:1]))
        by_hand = (
            "centred = {x} - {x}.mean(-1, keepdim=True)\n"
            "{out} = centred / torch.sqrt(centred.pow(2).mean(-1, keepdim=True) + 1e-5) * {m} + {n}"
        )
        return choose(
            step,
            layer(f"nn.LayerNorm({width})", both),
            Piece(f"{{out}} = F.layer_norm({{x}}, ({width},), {{m}}, {{n}})", apart),
            Piece(by_hand, apart),
        )

    def recurrent(self, step):
        kind, width = step.options["kind"], self.form.width
        rows = width * {"GRU": 3, "LSTM": 4}[kind]
        tensors = {
            f"{slot}_{side}_l0": self.weights(step.layers[0], f"{slot}_{side}", shape)
            for slot, shape in (("weight", (rows, width)), ("bias", (rows,)))
            for side in ("ih", "hh")
        }
        constructor = f"nn.{kind}({width}, {width}, batch_first=True)"
        return choose(
            step,
            layer(constructor, tensors, "{out}, _ = {m}({x})"),
            layer(constructor, tensors, CALL + "[0]"),
        )

    def attention(self, step):
        heads, shared, causal = (step.options[key] for key in ("heads", "shared", "causal"))
        size = self.form.width // heads
        cut = [
            f".view(batch, length, -1, {size}).transpose(1, 2)",
            f".reshape(batch, length, -1, {size}).permute(0, 2, 1, 3)",
            f".unflatten(-1, (-1, {size})).transpose(1, 2)",
        ][step.spelling // 3 % 3]
        again = f".repeat_interleave({shared}, dim=1)" if shared > 1 else ""
        mask = ".masked_fill(torch.ones(length, length).triu(1).bool(), float('-inf'))" * causal
        core = [
            f"scores = (q @ k.transpose(-2, -1) * {size} ** -0.5){mask}\n"
            "mixed = scores.softmax(dim=-1) @ v",
            f"mixed = F.scaled_dot_product_attention(q, k, v, is_causal={causal})",
            f"scores = torch.einsum('bhid,bhjd->bhij', q / {size} ** 0.5, k){mask}\n"
            "mixed = torch.einsum('bhij,bhjd->bhid', F.softmax(scores, -1), v)",
        ][step.spelling % 3]
        return Piece(
            f"batch, length, _ = {{x}}.shape\nq = {{x}}{cut}\nk = {{y}}{cut}{again}\n"
            f"v = {{z}}{cut}{again}\n{core}\n"
            "{out} = mixed.transpose(1, 2).reshape(batch, length, -1)"
        )

    def multihead(self, step):
        width, bias = self.form.width, step.options["bias"]
        tensors = {}
        for slot, shape in [("weight", (width, width)), ("bias", (width,))][: 1 + bias]:
            *inward, outward = (self.weights(each, slot, shape) for each in step.layers)
            tensors |= {f"in_proj_{slot}": torch.cat(inward), f"out_proj.{slot}": outward}
        arguments = f"{width}, {step.options['heads']}, bias={bias}, batch_first=True"
        code = "{out} = {m}({x}, {y}, {z}, need_weights=False)[0]"
        return layer(f"nn.MultiheadAttention({arguments})", tensors, code)

    def linear(self, step):
        weight, bias = self.matrix(step)
        axis, cut = self.form.axis, step.options.get("cut")
        if self.program.is_shared(step):  # Tied tensors must be stored alike.
            return self.product(step, weight, bias)[0]
        if cut == "rows":
            halves = zip(weight.chunk(2), [None] * 2 if bias is None else bias.chunk(2))
            code = f"{{out}} = torch.cat([{{m}}({{x}}), {{n}}({{x}})], {axis})"
        elif cut == "columns":
            halves = zip(weight.chunk(2, 1), [bias, None])
            code = f"left, right = {{x}}.chunk(2, {axis})\n{{out}} = {{m}}(left) + {{n}}(right)"
        else:
            piece = choose(step, *self.product(step, weight, bias))
            if len(step.outputs) == 1:
                return piece
            code = piece.code.replace("{out}", "fused") + "\n" + self.taking_apart(step)
            return piece._replace(code=code)
        members = [self.product(step, *half)[0].members[0] for half in halves]
        return Piece(code, tuple(m._replace(suffix=s) for m, s in zip(members, ("_a", "_b"))))

    def matrix(self, step):
        """The weight and bias of a linear step, with the rows of its parts laid out."""
        kernel, groups = step.options["kernel"], step.options.get("groups", 1)
        window = (kernel,) * (0 if kernel == 1 else 2 if self.form.space == "image" else 1)
        widths = [self.program.forms[value].width for value in step.outputs]

        def rows(slot, *rest):
            parts = [self.weights(each, slot, (n, *rest)) for each, n in zip(step.layers, widths)]
            if len(parts) == 1:
                return parts[0]
            return torch.cat([part.unflatten(0, (groups, -1)) for part in parts], 1).flatten(0, 1)

        weight = rows("weight", self.form.width, *window)
        bias = rows("bias") if step.options["bias"] else None
        return weight if self.order is None else weight[:, self.order], bias

    def product(self, step, weight, bias):
        """Every way to apply one matrix or kernel."""
        rows, columns = weight.shape[:2]
        kernel, biased = step.options["kernel"], bias is not None
        flag, plus = ("", " + {n}") if biased else (", bias=False", "")
        argument = ", {n}" if biased else ""

        def module(constructor, weight, code=CALL):
            tensors = {"weight": weight} | ({"bias": bias} if biased else {})
            if step.options.get("normed"):
                constructor = f"nn.utils.parametrizations.weight_norm({constructor})"
                length = weight.flatten(1).norm(dim=1).reshape(-1, *[1] * (weight.dim() - 1))
                tensors["parametrizations.weight.original0"] = length
                tensors["parametrizations.weight.original1"] = 3 * tensors.pop("weight")
            return layer(constructor, tensors, code)

        def apart(code, weight):
            members = (bare(weight, "_w"), bare(bias, "_b")) if biased else (bare(weight, "_w"),)
            return Piece("{out} = " + code, members)

        dense = f"nn.Linear({columns}, {rows}{flag})"
        sizes = f"({columns}, {rows}, {kernel}, padding={kernel // 2}{flag})"
        if self.form.space == "image":
            square = weight.reshape(rows, columns, kernel, kernel)
            last = "{out} = {m}({x}.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)"
            return [
                module("nn.Conv2d" + sizes, square),
                apart(f"F.conv2d({{x}}, {{m}}{argument}, padding={kernel // 2})", square),
                *([module(dense, weight, last)] if kernel == 1 else []),
            ]
        across = "{out} = {m}({x}.transpose(1, 2)).transpose(1, 2)"
        convolved = module("nn.Conv1d" + sizes, weight.reshape(rows, columns, kernel), across)
        if kernel > 1:
            return [convolved]
        return [
            module(dense, weight),
            module(dense, weight, "{out} = F.linear({x}, {m}.weight, {m}.bias)"),
            apart(f"F.linear({{x}}, {{m}}{argument})", weight),
            apart("{x} @ {m}.t()" + plus, weight),
            apart("{x} @ {m}" + plus, weight.T),
            apart("torch.einsum('...i,io->...o', {x}, {m})" + plus, weight.T),
            *([convolved] if self.form.space == "sequence" else []),
        ]

    def taking_apart(self, step):
        """The code that gives each part of a fused layer its channels."""
        widths = [self.program.forms[value].width for value in step.outputs]
        axis, groups, count = self.form.axis, step.options["groups"], len(widths)
        outer, inner = (1, 2) if axis == 1 else (-2, -1)
        before = ":" if axis == 1 else "..."
        if groups == 1:
            edges = [sum(widths[:i]) for i in range(count + 1)]
            ways = [
                f"fused.split({widths}, dim={axis})",
                ", ".join(f"fused[{before}, {a}:{b}]" for a, b in itertools.pairwise(edges)),
            ]
            if len(set(widths)) == 1:
                ways.append(f"fused.chunk({count}, dim={axis})")
                ways.append(f"fused.unflatten({axis}, ({count}, -1)).unbind({outer})")
        elif set(widths) == {groups}:
            ways = [
                ", ".join(f"fused[{before}, {i}::{count}]" for i in range(count)),
                f"fused.unflatten({axis}, (-1, {count})).unbind({inner})",
            ]
        else:
            shares = [width // groups for width in widths]
            parts = f"fused.unflatten({axis}, ({groups}, -1)).split({shares}, {inner})"
            ways = [f"[part.flatten({outer}, {inner}) for part in {parts}]"]
        return "{out} = " + ways[step.options["taking"] % len(ways)]
