"""MindSpore's layers hold the real weights and give the real shapes."""

import pytest

from ckptfix.dataflow import ops
from ckptfix.dataflow.unknown import Unknown
from ckptfix.frameworks.mindspore import FRAMEWORK, NAMES
from tests.frameworks.ports import MINDSPORE, fit, rows
from tests.frameworks.twins import nodes_of, shapes

# A layer, then what it is called with. `x` has the shape (2, 4, 6), and `image` (2, 4, 6, 6).
WITH_WEIGHTS = """
nn.Dense(6, 3) <- x; nn.Dense(6, 3, has_bias=False, activation='relu') <- x; nn.Linear(6, 3) <- x
nn.Dense(6, 3, activation='prelu') <- x; nn.Dense(6, 3, activation=nn.Tanh()) <- x
nn.BiDense(6, 5, 3) <- x, r(2, 4, 5); nn.BiDense(6, 6, 3, has_bias=False) <- x, x
nn.Conv1d(4, 6, 3) <- x; nn.Conv1d(4, 6, 3, 2, 'pad', 2, 1, 2, True) <- x
nn.Conv2d(4, 6, 3, 2) <- image; nn.Conv2d(4, 8, (1, 3), pad_mode='valid', group=4) <- image
nn.Conv2d(4, 6, 3, pad_mode='pad', padding=(0, 1, 2, 2), dilation=2, has_bias=True) <- image
nn.Conv3d(4, 6, 3, has_bias=True) <- r(2, 4, 5, 5, 5); nn.Conv1dTranspose(4, 6, 3, 2) <- x
nn.Conv2dTranspose(4, 6, 3, 2, 'pad', 1, 0, 1, 2, True) <- image
nn.Conv3dTranspose(4, 6, 3, 1, 'pad', 0, 1, 1, 0, True) <- r(2, 4, 3, 3, 3)
nn.BatchNorm1d(4) <- x; nn.BatchNorm2d(4, affine=False) <- image; nn.GroupNorm(2, 4) <- x
nn.BatchNorm3d(4) <- r(2, 4, 3, 3, 3); nn.GroupNorm(2, 4, affine=False) <- image
nn.LayerNorm((6,)) <- x; nn.LayerNorm([4, 6], 1, 1) <- x; nn.LayerNormExt(6) <- x
nn.InstanceNorm1d(4) <- x; nn.InstanceNorm2d(4, affine=False) <- image
nn.InstanceNorm3d(4) <- r(2, 4, 3, 3, 3); nn.PReLU(4) <- x; nn.PReLU() <- x; nn.PReLUExt(4) <- x
nn.Embedding(9, 3, padding_idx=0) <- ids(2, 5); nn.EmbeddingExt(9, 3) <- ids(2, 5)
nn.EmbeddingLookup(9, 3) <- ids(2, 5)
nn.MultiFieldEmbeddingLookup(9, 3, 2) <- ids(2, 5), r(2, 5), ids(2, 5)
nn.LSTM(6, 3) <- x; nn.LSTM(6, 3, 2, batch_first=True, bidirectional=True) <- x
nn.GRU(6, 3, 2, False) <- x; nn.RNN(6, 3, nonlinearity='relu') <- x
nn.LSTMCell(6, 3) <- r(2, 6), (r(2, 3), r(2, 3)); nn.GRUCell(6, 3, False) <- r(2, 6), r(2, 3)
nn.RNNCell(6, 3) <- r(2, 6), r(2, 3); nn.MultiheadAttention(6, 2) <- x, x, x
nn.MultiheadAttention(6, 2, has_bias=False, batch_first=True) <- x, x, x, None, False
nn.MultiheadAttention(6, 2, add_bias_kv=True, kdim=3, vdim=5) <- x, r(7, 4, 3), r(7, 4, 5)
nn.TransformerEncoderLayer(6, 2, 5, norm_first=True) <- x; nn.Transformer(6, 2, 2, 1, 5) <- x, x
nn.TransformerDecoderLayer(6, 2, 5, activation='gelu') <- x, x
nn.TransformerEncoder(nn.TransformerEncoderLayer(6, 2, 5), 2, nn.LayerNorm((6,))) <- x
nn.TransformerDecoder(nn.TransformerDecoderLayer(6, 2, 5), 2) <- x, x
nn.Conv2dBnAct(4, 6, 3, has_bn=True, activation='leakyrelu') <- image
nn.DenseBnAct(6, 3, has_bn=True, activation='relu') <- r(2, 6); nn.DenseBnAct(6, 3) <- x
nn.TimeDistributed(nn.Dense(6, 3), 1, 0) <- x; nn.WithLossCell(nn.Dense(6, 6), nn.MSELoss()) <- x, x
mint.nn.Linear(6, 3, False, dtype=ms.float32) <- x; mint.nn.Linear(6, 3, weight_init='ones') <- x
mint.nn.Conv1d(4, 6, 3) <- x; mint.nn.Conv2d(4, 6, 3, groups=2, bias=False) <- image
mint.nn.Conv3d(4, 6, 1) <- r(2, 4, 3, 3, 3); mint.nn.ConvTranspose2d(4, 6, 3, groups=2) <- image
mint.nn.BatchNorm1d(4) <- x; mint.nn.BatchNorm2d(4, affine=False) <- image
mint.nn.BatchNorm3d(4, track_running_stats=False) <- r(2, 4, 3, 3, 3); mint.nn.PReLU(4) <- x
mint.nn.LayerNorm(6, bias=False) <- x; mint.nn.LayerNorm((4, 6), elementwise_affine=False) <- x
mint.nn.GroupNorm(2, 4) <- x; mint.nn.GroupNorm(2, 4, affine=False) <- x
mint.nn.Embedding(9, 3, _freeze=True) <- ids(2, 5)
"""
LAYERS = [row.split(" <- ") for row in rows(WITH_WEIGHTS)]
# These have no kernel for a CPU.
ONLY_BUILT = ("nn.InstanceNorm", "mint.nn.Conv", "mint.nn.BatchNorm", "mint.nn.Embedding")
ONLY_BUILT += ("mint.nn.LayerNorm", "nn.LayerNormExt", "nn.EmbeddingExt", "nn.MultiField")

WEIGHTLESS = """
nn.MaxPool2d(2, 2)(image); nn.MaxPool2d(3)(image); nn.MaxPool2d(3, 1, 'same')(image)
nn.MaxPool2d(3, 1, 'pad', 1)(image); nn.MaxPool1d(3)(x); nn.AvgPool2d(3, pad_mode='same')(image)
nn.AvgPool1d(2)(x); nn.AdaptiveAvgPool2d(1)(image); nn.AdaptiveAvgPool1d(2)(x); nn.Flatten()(image)
nn.GELU()(x); nn.LeakyReLU(0.1)(x); nn.HSwish()(x); nn.HSigmoid()(x); nn.FastGelu()(x); nn.SeLU()(x)
nn.Softmax(1)(x); nn.LogSoftmax()(x); nn.GLU(1)(x); nn.Dropout(p=0.1)(x); nn.Identity()(x)
nn.Pad(((0, 0), (1, 0), (2, 3)))(x); nn.ConstantPad2d((1, 2, 0, 1), 0.0)(image); nn.ELU()(x)
nn.ZeroPad2d(1)(image); nn.Unflatten(2, (2, 3))(x); nn.PixelShuffle(2)(image); nn.Tril()(x, 1)
nn.Upsample((3, 4))(image); nn.OneHot(1, 5)(ids(2, 3)); nn.ChannelShuffle(2)(image)
mint.nn.Flatten(0, 1)(x)
"""


def described(cell, trainable):
    found = cell.parameters_and_names()
    return [(path, each.name, tuple(each.shape), getattr(each, trainable)) for path, each in found]


@pytest.mark.parametrize(("layer", "inputs"), LAYERS)
def test_layers_with_weights(layer, inputs):
    ours, theirs = MINDSPORE.stand_in(layer), MINDSPORE.real(layer)
    result = MINDSPORE.stand_in(f"layer({inputs})", layer=ours)

    assert described(ours, "trainable") == described(theirs, "requires_grad")
    used = {node.detail.name for node in nodes_of(result) if node.op == "weight"}
    assert used >= {each.name for each in FRAMEWORK.parameters(ours)}
    if not layer.startswith(ONLY_BUILT):
        expected = MINDSPORE.real(f"layer({inputs})", layer=theirs)
        assert "Loss" in layer or fit(shapes(result), shapes(expected))


@pytest.mark.parametrize("call", rows(WEIGHTLESS))
def test_layers_without_weights(call):
    assert fit(shapes(MINDSPORE.stand_in(call)), shapes(MINDSPORE.real(call)))


@pytest.mark.parametrize("namespace", ["nn", "mint.nn"])
def test_every_layer_has_a_stand_in(namespace):
    real, base = MINDSPORE.real(namespace), MINDSPORE.real("nn.Cell")
    # These train a network or load a compiled one; none is part of a model's code.
    elsewhere = (".optim", ".wrap", "learning_rate", "thor", ".grad")
    layers = {
        name
        for name, each in vars(real).items()
        if isinstance(each, type) and issubclass(each, base) and name != "GraphCell"
        if not any(part in each.__module__ for part in elsewhere)
    }

    assert len(layers) > 50
    assert {name for name in layers if f"mindspore.{namespace}.{name}" not in NAMES} == set()


def test_settings_that_change_no_weight_may_be_unknown():
    source = "nn.Conv2d(4, 6, 3, stride=u, pad_mode=u, padding=u, weight_init=u, dtype=u)"
    layer = MINDSPORE.stand_in(source, u=Unknown("not given"))

    assert [tuple(each.tensor.shape) for each in FRAMEWORK.saved(layer)] == [(6, 4, 3, 3)]
    assert layer(ops.model_input("x", 0, 4)).shape[1] == 6


def test_hooks_change_inputs_and_results():
    source = """
        layer = nn.Dense(3, 5)
        layer.register_forward_pre_hook(lambda cell, inputs: inputs[0][..., :3])
        layer.register_forward_hook(lambda cell, inputs, result: result[0])
        layer.register_forward_hook(lambda cell, inputs, result: result[0]).remove()
        layer(x)
    """

    MINDSPORE.assert_same_shapes(source)
