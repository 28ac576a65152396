"""One network gives one graph, whichever framework it is written in."""

import pytest

from ckptfix.dataflow import ops
from ckptfix.dataflow.graph import LAYOUT
from tests.frameworks import twins
from tests.frameworks.ports import MINDSPORE, PADDLE


def form(node):
    """The operations that lead to a node, without those that only move elements."""
    if node.op in LAYOUT:
        return form(node.inputs[0])
    # Slices name their axis, which differs where a weight is transposed.
    arguments = () if node.op == "slice" else node.arguments
    return (node.op, arguments, [form(each) for each in node.inputs])


# The input's rank, then the same layer in torch, MindSpore and Paddle.
PORTS = [
    (3, "nn.Linear(4, 6)", "nn.Dense(4, 6)", "nn.Linear(4, 6)"),
    (
        3,
        "nn.Conv1d(4, 6, 3, 1, 1)",
        "nn.Conv1d(4, 6, 3, has_bias=True)",
        "nn.Conv1D(4, 6, 3, 1, 1)",
    ),
    (4, "nn.Conv2d(4, 6, 1, bias=False)", "nn.Conv2d(4, 6, 1)", "nn.Conv2D(4, 6, 1, bias=False)"),
    (
        4,
        "nn.Conv2d(4, 6, 3, 2, 1, groups=2)",
        "nn.Conv2d(4, 6, 3, 2, 'pad', 1, group=2, has_bias=True)",
        "nn.Conv2D(4, 6, 3, 2, 1, groups=2)",
    ),
    (4, "nn.BatchNorm2d(4)", "nn.BatchNorm2d(4)", "nn.BatchNorm2D(4)"),
    (4, "nn.GroupNorm(2, 4)", "mint.nn.GroupNorm(2, 4)", "nn.GroupNorm(2, 4)"),
    (4, "nn.InstanceNorm2d(4, affine=True)", "nn.InstanceNorm2d(4)", "nn.InstanceNorm2D(4)"),
    (3, "nn.LayerNorm(4)", "nn.LayerNorm((4,), epsilon=1e-5)", "nn.LayerNorm(4)"),
    (4, "nn.PReLU(4)", "nn.PReLU(4)", "nn.PReLU(4)"),
    (2, "nn.Embedding(9, 4)", "nn.Embedding(9, 4)", "nn.Embedding(9, 4)"),
    (4, "nn.MaxPool2d(3, 2, 1)", "nn.MaxPool2d(3, 2, 'pad', 1)", "nn.MaxPool2D(3, 2, 1)"),
    (
        4,
        "nn.AdaptiveAvgPool2d(1)",
        "lambda x: ops.ReduceMean()(x, (2, 3))",
        "nn.AdaptiveAvgPool2D(1)",
    ),
    (3, "nn.GELU('tanh')", "nn.GELU()", "nn.GELU(True)"),
    (3, "nn.GELU()", "ops.gelu", "F.gelu"),
    (3, "nn.LeakyReLU(0.2)", "nn.LeakyReLU()", "nn.LeakyReLU(0.2)"),
    (3, "nn.SiLU()", "ops.SiLU()", "nn.Swish()"),
    (
        4,
        "nn.ZeroPad2d((1, 2, 3, 4))",
        "nn.Pad(((0, 0), (0, 0), (3, 4), (1, 2)))",
        "nn.Pad2D([1, 2, 3, 4])",
    ),
    (
        3,
        "lambda x: nn.LSTM(4, 6, 2, batch_first=True, bidirectional=True)(x)[0]",
        "lambda x: nn.LSTM(4, 6, 2, batch_first=True, bidirectional=True)(x)[0]",
        "lambda x: nn.LSTM(4, 6, 2, 'bidirect')(x)[0]",
    ),
]


@pytest.mark.parametrize(("rank", "in_torch", "in_mindspore", "in_paddle"), PORTS)
def test_ported_layers_give_one_graph(rank, in_torch, in_mindspore, in_paddle):
    layers = twins.stand_in(in_torch), MINDSPORE.stand_in(in_mindspore), PADDLE.stand_in(in_paddle)
    first, *others = (form(layer(ops.model_input("x", 0, rank)).node) for layer in layers)

    assert others == [first, first]


def test_transformer_layers_differ_only_in_how_projections_are_packed():
    def unpacked(tree):
        op, arguments, inputs = tree
        return unpacked(inputs[0]) if op == "slice" else (op, arguments, [*map(unpacked, inputs)])

    packed = "nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)"
    separate = "nn.TransformerEncoderLayer(4, 2, 8)"
    layers = twins.stand_in(packed), MINDSPORE.stand_in(packed), PADDLE.stand_in(separate)
    first, *others = (unpacked(form(each(ops.model_input("x", 0, 3)).node)) for each in layers)

    assert others == [first, first]
