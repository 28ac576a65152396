"""Every layer holds the tensors that the real one does, and gives results of the same shape."""

import pytest

from ckptfix import frameworks
from ckptfix.dataflow.unknown import Undecided, Unknown
from tests.frameworks.twins import (
    TORCH,
    assert_same_shapes,
    assert_same_state,
    nodes_of,
    real,
    stand_in,
)

MAP, TOKENS, SIGNAL, VOLUME = "r(2, 4, 6, 6)", "r(3, 2, 8)", "r(2, 4, 6)", "r(2, 4, 6, 6, 6)"
BY_RANK = {1: SIGNAL, 2: MAP, 3: VOLUME}
ENCODER, DECODER = "nn.TransformerEncoderLayer(8, 2, 12)", "nn.TransformerDecoderLayer(8, 2, 12)"

# A layer, and the arguments to call it with.
WEIGHTED = {
    "Linear(8, 3)": TOKENS,
    "Linear(8, 3, bias=False)": TOKENS,
    "Bilinear(3, 4, 5)": "r(2, 3), r(2, 4)",
    "Conv2d(4, 6, (1, 3), 2, (0, 1), 1, 2, False)": MAP,
    "Conv2d(4, 4, 3, padding='same', groups=4, dilation=2)": MAP,
    "Conv2d(in_channels=4, out_channels=5, kernel_size=1, padding_mode='reflect')": MAP,
    "ConvTranspose2d(4, 6, 3, 2, 1, 1, 2, False)": MAP,
    "BatchNorm1d(4, affine=False)": "r(2, 4)",
    "BatchNorm2d(4, track_running_stats=False)": MAP,
    "BatchNorm2d(4, bias=False)": MAP,
    "SyncBatchNorm(4).eval()": MAP,
    "InstanceNorm2d(4, 1e-5, 0.1, True, True)": MAP,
    "LayerNorm(8)": TOKENS,
    "LayerNorm([2, 8], bias=False)": TOKENS,
    "LayerNorm(8, elementwise_affine=False)": TOKENS,
    "RMSNorm(8)": TOKENS,
    "GroupNorm(2, 4)": MAP,
    "GroupNorm(2, 4, affine=False)": MAP,
    "Embedding(5, 3, padding_idx=0)": "ids(2, 4)",
    "Embedding.from_pretrained(r(5, 3))": "ids(2, 4)",
    "EmbeddingBag(5, 3)": "ids(2, 4)",
    "EmbeddingBag(5, 3, mode='sum')": "ids(6), ids(2)",
    "PReLU()": MAP,
    "PReLU(4)": MAP,
    "MultiheadAttention(8, 2)": f"{TOKENS}, r(5, 2, 8), r(5, 2, 8)",
    "MultiheadAttention(8, 2, bias=False, batch_first=True)": ", ".join([TOKENS] * 3),
    "MultiheadAttention(8, 2, add_bias_kv=True, kdim=3, vdim=5)": (
        f"{TOKENS}, r(4, 2, 3), r(4, 2, 5)"
    ),
    "TransformerEncoderLayer(8, 2, 12, activation='gelu', norm_first=True, bias=False)": TOKENS,
    "TransformerDecoderLayer(8, 2, 12, activation=nn.PReLU())": f"{TOKENS}, r(5, 2, 8)",
    f"TransformerEncoder({ENCODER}, 2, nn.LayerNorm(8))": f"{TOKENS}, r(3, 3)",
    f"TransformerDecoder({DECODER}, 2)": f"{TOKENS}, r(5, 2, 8)",
    "Transformer(8, 2, 1, 2, 12)": f"{TOKENS}, r(5, 2, 8)",
    "RNN(8, 3, 2, 'relu', False)": TOKENS,
    "GRU(8, 3, 2, batch_first=True, bidirectional=True)": TOKENS,
    "LSTM(8, 3)": TOKENS,
    "LSTM(8, 5, 2, bidirectional=True, proj_size=3)": TOKENS,
    "RNNCell(8, 3)": "r(2, 8)",
    "GRUCell(8, 3, False)": "r(2, 8), r(2, 3)",
    "LSTMCell(8, 3)": "r(2, 8), (r(2, 3), r(2, 3))",
    "CrossEntropyLoss(r(3))": "r(2, 3), ids(2)",
    "BCEWithLogitsLoss(r(3), pos_weight=r(3))": "r(2, 3), r(2, 3)",
    "MultiMarginLoss(1, 1.0, r(3))": "r(2, 3), ids(2)",
    "LinearCrossEntropyLoss(4, 3, bias=True, weight=r(3))": "r(2, 4), ids(2)",
    "AdaptiveLogSoftmaxWithLoss(16, 9, [2, 5])": "r(2, 16), ids(2)",
    "DataParallel(nn.Linear(8, 3))": TOKENS,
    **{
        layer.format(rank): given
        for layer in (
            "Conv{}d(4, 5, 3)",
            "ConvTranspose{}d(4, 5, 3)",
            "BatchNorm{}d(4)",
            "InstanceNorm{}d(4)",
        )
        for rank, given in BY_RANK.items()
    },
}
ON_MAPS = """
Identity(3) ReLU(True) ReLU6() LeakyReLU(0.1,True) ELU() CELU() SELU() GELU('tanh') SiLU() Mish()
Hardswish() Hardsigmoid() Hardtanh(-2,2) Sigmoid() Tanh() LogSigmoid() Softsign() Tanhshrink()
Hardshrink() Softshrink() Softplus() Threshold(1,2) RReLU() GLU(1) Softmax(1) Softmin(1)
LogSoftmax(dim=-1) Softmax2d() Dropout(0.1) AlphaDropout() Flatten() FeatureAlphaDropout()
Flatten(2) Unflatten(1,(2,2)) Upsample(scale_factor=2) Unfold(2) Upsample((3,9),mode='bilinear')
UpsamplingNearest2d(scale_factor=1.5) PixelShuffle(2) UpsamplingBilinear2d(4) PixelUnshuffle(2)
ChannelShuffle(2) Unfold(3,1,1,2) ZeroPad2d(1) Unfold(2,stride=2) LocalResponseNorm(2)
CrossMapLRN2d(3) ConstantPad2d((0,1,2,3),1.0) MaxPool2d(3,2,1) MaxPool2d(3,1,1) AvgPool2d(2)
AdaptiveAvgPool2d((None,2))
"""
WEIGHTLESS = {
    **dict.fromkeys(ON_MAPS.split(), MAP),
    "Fold((4, 4), 2)": "r(2, 8, 9)",
    "CosineSimilarity()": f"{MAP}, {MAP}",
    "PairwiseDistance()": "r(2, 3), r(2, 3)",
    "MSELoss()": f"{MAP}, {MAP}",
    **{
        layer.format(rank): given
        for layer in (
            "AdaptiveAvgPool{}d(1)",
            "AdaptiveMaxPool{}d(2, True)",
            "Dropout{}d()",
            "LPPool{}d(2, 3, 1)",
            "ReflectionPad{}d(1)",
            "ReplicationPad{}d(2)",
            "CircularPad{}d(1)",
        )
        for rank, given in BY_RANK.items()
    },
}
CALLED = WEIGHTED | WEIGHTLESS


def test_every_real_layer_has_a_stand_in():
    layers = real("[n for n, c in vars(nn).items() if nn.Module in getattr(c, '__mro__', ())]")
    missing = {name for name in layers if f"torch.nn.{name}" not in frameworks.names("torch")}

    assert len(layers) > 150
    assert missing == set()


def test_layers_are_related_as_the_real_ones_are():
    kinds = "nn.modules.batchnorm._BatchNorm, nn.modules.conv._ConvNd, nn.Conv2d, nn.Sequential"
    layers = "nn.BatchNorm2d, nn.InstanceNorm2d, nn.ConvTranspose2d, nn.Conv2d, nn.ModuleList"
    source = f"[issubclass(layer, kind) for layer in ({layers}) for kind in ({kinds})]"

    assert stand_in(source) == real(source)


@pytest.mark.parametrize("layer", CALLED)
def test_a_layer_saves_what_the_real_one_saves(layer):
    assert_same_state(f"nn.{layer}")


def agrees(ours, theirs):
    """Sizes in space may be left open, but none may be wrong."""
    if isinstance(theirs, tuple):
        return len(ours) == len(theirs) and all(map(agrees, ours, theirs))
    sizes = zip(ours.shape, theirs.shape, strict=True)
    return all(a == b if isinstance(a, int) else at > 1 for at, (a, b) in enumerate(sizes))


@pytest.mark.parametrize("layer", CALLED)
def test_a_layer_gives_results_of_the_real_shape(layer):
    source = f"nn.{layer}({CALLED[layer]})"

    assert agrees(stand_in(source), real(source))


@pytest.mark.parametrize("layer", WEIGHTED)
def test_a_result_depends_on_every_parameter(layer):
    module, result = stand_in(f"m = nn.{layer}\nm, m({WEIGHTED[layer]})")

    assert {each.node for each in TORCH.parameters(module)} <= set(nodes_of(result))


@pytest.mark.parametrize(
    "layer",
    ["LazyLinear(3)", "LazyConv2d(3, 1, bias=False)", "LazyBatchNorm2d()", "LazyInstanceNorm2d()"],
)
def test_a_lazy_layer_has_the_keys_that_the_real_one_has_after_its_first_input(layer):
    source = f"m = nn.{layer}\nm({MAP})\n[(k, len(v.shape)) for k, v in m.state_dict().items()]"

    assert stand_in(source) == real(source)


@pytest.mark.parametrize(
    "source",
    [
        "m = nn.Conv2d(4, 6, 3, 2, 1)\nm.kernel_size, m.stride, m.padding, m.dilation, m.groups",
        "m = nn.MaxPool2d(3)\nm.kernel_size, m.stride, m.ceil_mode",
        "m = nn.LayerNorm(4, 0.1)\nm.normalized_shape, m.eps, m.elementwise_affine",
        "m = nn.Embedding(4, 2, 1)\nm.num_embeddings, m.embedding_dim, m.padding_idx",
        "m = nn.LSTM(4, 2, 3)\nm.hidden_size, m.num_layers, m.bidirectional, m.batch_first",
        "m = nn.Linear(4, 2, False)\nm.in_features, m.out_features, m.bias, nn.Dropout(0.3).p",
    ],
)
def test_layers_keep_the_attributes_that_scripts_read(source):
    assert_same_shapes(source)


@pytest.mark.parametrize(
    "layer",
    [
        "Conv2d(u, u, u, u, u, u, u, device=u, dtype=u)",
        "BatchNorm2d(u, u, u)",
        "MultiheadAttention(u, u, u, batch_first=u)",
        "TransformerEncoderLayer(u, u, u, u, u, u, u, u)",
        "LSTM(u, u, dropout=u)",
        "Embedding(u, u, u)",
    ],
)
def test_unknown_sizes_and_settings_do_not_stop_a_layer_from_being_built(layer):
    assert list(TORCH.saved(stand_in(f"nn.{layer}", u=Unknown("not given"))))


def test_an_unknown_argument_that_decides_which_tensors_exist_is_not_guessed():
    with pytest.raises(Undecided):
        stand_in("nn.Linear(2, 2, bias=u)", u=Unknown("not given"))
