"""Paddle's layers, functions and rules are the real ones."""

import pytest

from ckptfix.dataflow.unknown import Undecided, Unknown
from ckptfix.frameworks.paddle import FRAMEWORK, NAMES
from tests.frameworks.ports import PADDLE, fit, rows
from tests.frameworks.twins import nodes_of, shapes

# A layer, then what it is called with. `x` has the shape (2, 4, 6), and `image` (2, 4, 6, 6).
WITH_WEIGHTS = """
nn.Linear(6, 3) <- x; nn.Linear(6, 3, paddle.ParamAttr('named', trainable=False), False) <- x
nn.Bilinear(6, 5, 3) <- r(2, 6), r(2, 5); nn.Embedding(9, 3, padding_idx=0) <- ids(2, 5)
nn.PReLU(4) <- x; nn.PReLU(6, data_format='NHWC') <- image; nn.Conv1D(4, 6, 3, padding='SAME') <- x
nn.Conv2D(4, 6, 3, 2, [0, 1, 2, 2], groups=2, bias_attr=False) <- image
nn.Conv2D(6, 5, (1, 3), data_format='NHWC') <- image; nn.Conv2d(4, 6, 1, bias=False) <- image
nn.Conv2D(4, 6, 3, padding=[[0, 0], [0, 0], [1, 2], [0, 0]]) <- image
nn.Conv3D(4, 6, 2) <- r(2, 4, 3, 3, 3); nn.Conv1DTranspose(4, 6, 3, 1, 0, 0, 2) <- x
nn.Conv2DTranspose(4, 6, 3, 2, 0, 0, 1, 2) <- image; nn.Conv3DTranspose(4, 6, 2) <- r(2, 4, 3, 3, 3)
nn.BatchNorm(4, act='relu') <- image; nn.BatchNorm1D(4) <- x; nn.BatchNorm3D(4) <- r(2, 4, 3, 3, 3)
nn.BatchNorm2D(4, weight_attr=False) <- image; nn.BatchNorm2D(6, data_format='NHWC') <- image
nn.SyncBatchNorm(4) <- image; nn.SyncBatchNorm(4, weight_attr=False) <- image
nn.InstanceNorm1D(4) <- x; nn.InstanceNorm2D(4, weight_attr=False, bias_attr=False) <- image
nn.InstanceNorm3D(4) <- r(2, 4, 3, 3, 3); nn.GroupNorm(2, 4) <- x; nn.LayerNorm(6) <- x
nn.GroupNorm(2, 4, affine=False) <- x; nn.LayerNorm([4, 6], bias_attr=False) <- x
nn.LayerNorm(6, elementwise_affine=False) <- x; nn.SpectralNorm([2, 4, 6], dim=1) <- x
nn.HSigmoidLoss(6, 5) <- r(2, 6), ids(2, 1)
nn.AdaptiveLogSoftmaxWithLoss(16, 9, [3, 6], head_bias=True) <- r(2, 16), ids(2)
nn.LSTM(6, 3) <- x; nn.LSTM(6, 3, 2, 'bidirect', True) <- x; nn.LSTM(6, 3, proj_size=2) <- x
nn.GRU(6, 3, 2) <- x; nn.GRU(6, 3, bias_ih_attr=False) <- x
nn.SimpleRNN(6, 3, activation='relu') <- x
nn.LSTMCell(6, 3) <- r(2, 6); nn.GRUCell(6, 3) <- r(2, 6); nn.SimpleRNNCell(6, 3) <- r(2, 6)
nn.RNN(nn.GRUCell(6, 3), True) <- x; nn.BiRNN(nn.LSTMCell(6, 3), nn.LSTMCell(6, 3)) <- x
nn.MultiHeadAttention(6, 2) <- x
nn.MultiHeadAttention(6, 2, kdim=3, vdim=5, bias_attr=False) <- x, r(2, 7, 3), r(2, 7, 5)
nn.TransformerEncoderLayer(6, 2, 5, normalize_before=True, bias_attr=[False, None]) <- x
nn.TransformerDecoderLayer(6, 2, 5, activation='gelu', bias_attr=[None, False, None]) <- x, x
nn.TransformerEncoder(nn.TransformerEncoderLayer(6, 2, 5), 2, nn.LayerNorm(6)) <- x
nn.TransformerDecoder(nn.TransformerDecoderLayer(6, 2, 5), 2) <- x, x
nn.Transformer(6, 2, 2, 1, 5) <- x, x
nn.Transformer(6, 2, 1, 1, 5, bias_attr=[False, None]) <- x, x
nn.utils.weight_norm(nn.Linear(6, 3)) <- x; nn.utils.weight_norm(nn.Conv1D(4, 6, 3), dim=None) <- x
nn.utils.weight_norm(nn.Conv1D(4, 6, 3), dim=-1) <- x; nn.utils.spectral_norm(nn.Linear(6, 3)) <- x
nn.utils.weight_norm(nn.Conv1D(4, 6, 3), dim=-2) <- x
nn.utils.spectral_norm(nn.Conv1D(4, 6, 3)) <- x
nn.utils.remove_weight_norm(nn.utils.weight_norm(nn.Linear(6, 3))) <- x
copy.deepcopy(nn.utils.weight_norm(nn.Conv1D(4, 6, 3), dim=2)) <- x
"""

RULES = [
    """
    net.a = nn.Linear(1, 2); net.w = net.create_parameter([3]); net.again = net.a
    net.add_parameter('v', paddle.create_parameter([2, 2], 'float32', 'internal'))
    net.add_sublayer('with.dot', nn.Linear(2, 3)); net.none = net.create_parameter([1], False)
    net.listed = [nn.Linear(3, 3)]; net.plain = r(2)
    """,
    """
    net.register_buffer('kept', r(2)); net.register_buffer('left', r(3), persistable=False)
    net.register_buffer('replaced', r(1)); net.replaced = r(5); net.left = r(4)
    net.register_buffer('gone', r(1)); net.gone = None; net.w = net.create_parameter([1])
    """,
    """
    net.a, net.b, net.c = nn.Linear(1, 1), nn.Linear(2, 2), nn.Linear(2, 2)
    net.c.weight = net.b.weight; net.c.bias = None; del net.a; net.a = nn.Linear(3, 3)
    """,
    """
    net.s = nn.Sequential(nn.Linear(1, 1), nn.ReLU(), nn.Linear(2, 2)); net.t = net.s[1:]
    net.s.append(nn.Linear(3, 3)); net.s.insert(1, nn.Linear(4, 4)); del net.s[0]
    net.u = nn.Sequential(('one', nn.Linear(5, 5)), ('two', nn.Linear(6, 6)))
    net.v = nn.Sequential(OrderedDict(three=net.u['one']))
    """,
    """
    net.l = nn.LayerList(nn.Linear(n, n) for n in (1, 2, 3)); del net.l[0]
    net.l.insert(1, nn.Linear(4, 4)); net.l[-1] = nn.Linear(5, 5); net.l += [nn.Linear(6, 6)]
    net.d = nn.LayerDict({'z': nn.Linear(1, 1), 'a': nn.Linear(2, 2)}); net.d.pop('z')
    net.p = nn.ParameterList([net.create_parameter([1])]).append(net.create_parameter([2]))
    net.q = nn.ParameterDict({'k': net.create_parameter([3])})
    """,
]

CALLS = """
nn.MaxPool2D(3, 1, 1)(image); nn.MaxPool2D(2)(image); nn.AvgPool1D(3, 1, 'same')(x)
nn.GELU(True)(x)
nn.AdaptiveAvgPool2D(1)(image); nn.AdaptiveAvgPool2D(2, 'NHWC')(image); nn.AdaptiveMaxPool1D(2)(x)
nn.MaxPool2D(3, 1, data_format='NHWC')(image); nn.Flatten()(image); nn.Flatten(start_axis=2)(image)
nn.Pad2D([1, 0, 2, 3])(image); nn.Pad1D(1, 'reflect')(x); nn.ZeroPad2D(1)(image); nn.Softmax(1)(x)
nn.Upsample(scale_factor=2)(image); nn.UpsamplingBilinear2D([3, 4])(image)
nn.Unflatten(2, [2, 3])(x)
nn.Unfold(2, strides=2)(image); nn.PixelShuffle(2)(image); nn.Maxout(2)(image); nn.GLU()(x)
nn.Dropout(0.1)(x); nn.Swish()(x); nn.Silu()(x); nn.LeakyReLU(0.1)(x); nn.Hardtanh(0, 6)(x)
F.linear(x, r(6, 3), r(3)); F.conv2d(image, r(5, 4, 3, 3), padding=1); F.softmax(x, axis=1)
F.conv2d_transpose(image, r(4, 3, 2, 2), groups=2); F.pad(x, [0, 1, 0, 2, 0, 3]); F.relu(x=x)
F.pad(image, [1, 2, 0, 0]); F.interpolate(image, size=[3, 4], mode='BILINEAR'); F.swish(x)
F.normalize(x, axis=-1); F.dropout(x, 0.1, training=False); F.embedding(ids(2), r(5, 3))
F.one_hot(ids(3), 4); F.layer_norm(x, 6, r(6)); F.batch_norm(x, r(4), r(4), r(4), r(4))
F.scaled_dot_product_attention(image, r(2, 3, 6, 6), r(2, 3, 6, 6)); F.unfold(image, 3, 1, 1)
paddle.reshape(x, [0, -1]); x.reshape([0, 0, 2, 3]); x.reshape(shape=[-1]); x.transpose([2, 0, 1])
paddle.transpose(x, perm=[1, 0, 2]); x.flatten(1); paddle.flatten(x, start_axis=0, stop_axis=1)
x.unsqueeze([0, 2]); x.unsqueeze(axis=-1); x[:1].squeeze([0]); x[:1].expand([3, -1, -1]); x.T
x.tile([2, 1, 1]); paddle.concat(x=[x, x], axis=1); paddle.stack([x, x], 1); paddle.split(x, 2, 2)
x.split([1, -1], axis=1); x.chunk(3, axis=-1); paddle.unstack(x, 1); x.unbind(); x.flip([1])
paddle.slice(x, [1, 2], [0, 1], [2, 99]); paddle.gather(x, ids(3), axis=1)
x.index_select(ids(3), 2)
paddle.take_along_axis(x, ids(2, 3, 6), 1); paddle.roll(x, 1, axis=2)
x.repeat_interleave(2, axis=1)
paddle.matmul(x, x, transpose_y=True); x.matmul(x, True); paddle.einsum('bij,bkj->bik', x, x)
x.sum(1, 'float32', True); x.sum(axis=[1, 2]); x.mean(1, keepdim=True); x.max(1); paddle.min(x)
x.var(1, unbiased=False); x.std(axis=-1, keepdim=True); paddle.norm(x, 2, 1); x.topk(2); x.sort()
x.argmax(axis=1); x.cumsum(); x.cumsum(1); x.clip(min=0); paddle.scale(x, 2, 1)
paddle.add(x=x, y=x)
paddle.where(x > 0, x, x); paddle.add_n([x, x]); x.astype('int64'); paddle.cast(x, paddle.float64)
paddle.zeros([2, 3], 'float32'); paddle.ones(shape=[2]); paddle.randn([2, 3]); paddle.full([2], 1)
paddle.arange(1, 7, 2, 'int64'); paddle.linspace(0, 1, 3); paddle.eye(2); paddle.to_tensor([[1, 2]])
paddle.uniform([2], min=0, max=1); paddle.zeros_like(x); paddle.assign(x); x.size; x.ndim
isinstance(x, paddle.Tensor)
"""


def described(entries, parameters, trained):
    first = {id(tensor): key for key, tensor in reversed(entries)}
    keys = [(key, tuple(tensor.shape), first[id(tensor)]) for key, tensor in entries]
    return keys, [(first[id(each)], trained(each)) for each in parameters]


def assert_same_state(ours, theirs):
    entries = [(each.key, each.tensor) for each in FRAMEWORK.saved(ours)]
    expected = list(theirs.state_dict().items())

    assert described(entries, FRAMEWORK.parameters(ours), lambda p: p.trainable) == described(
        expected, theirs.parameters(), lambda p: not p.stop_gradient
    )


@pytest.mark.parametrize(("layer", "inputs"), [row.split(" <- ") for row in rows(WITH_WEIGHTS)])
def test_layers_with_weights(layer, inputs):
    ours, theirs = PADDLE.stand_in(layer), PADDLE.real(layer)
    result = PADDLE.stand_in(f"layer({inputs})", layer=ours)

    assert_same_state(ours, theirs)
    used = {id(node.detail) for node in nodes_of(result) if node.op == "weight"}
    assert used == {id(each.tensor) for each in FRAMEWORK.saved(ours)}
    # Losses are not followed. Paddle cannot run the other two on a CPU.
    if not any(part in layer for part in ("Loss", "Sync", "bias_ih_attr")):
        assert fit(shapes(result), shapes(PADDLE.real(f"layer({inputs})", layer=theirs)))


@pytest.mark.parametrize("statements", RULES)
def test_registration(statements):
    source = f"\n    net = nn.Layer(){statements}net"

    assert_same_state(PADDLE.stand_in(source), PADDLE.real(source))


@pytest.mark.parametrize("call", rows(CALLS))
def test_calls_give_the_real_shapes(call):
    assert fit(shapes(PADDLE.stand_in(call)), shapes(PADDLE.real(call)))


@pytest.mark.parametrize(
    "call",
    rows(
        """
        x.transpose([3, 1, 0, 2]); x.reshape([0, 2, -1]); x.tile([1, 2, 1, 1]); F.unfold(x, 2, 2)
        F.pixel_shuffle(x, 2); F.pixel_shuffle(x, 2, 'NHWC'); nn.PixelUnshuffle(2)(x)
        F.pixel_unshuffle(x, 2, 'NHWC'); nn.ChannelShuffle(2, 'NHWC')(x)
        """
    ),
)
def test_elements_go_where_they_really_do(call):
    PADDLE.assert_same_elements(call, (2, 4, 4, 8))


def test_an_unknown_attr_matters_only_where_it_may_switch_a_parameter_off():
    unknown = Unknown("not followed")

    assert PADDLE.stand_in("nn.Linear(2, 3, weight_attr=u)", u=unknown).weight.shape == (2, 3)
    with pytest.raises(Undecided):
        PADDLE.stand_in("nn.Linear(2, 3, bias_attr=u)", u=unknown)


def test_settings_are_kept_under_their_real_names():
    source = "pool = nn.AdaptiveAvgPool2D(1)\n(pool._output_size, pool._data_format, pool._name)"

    assert PADDLE.stand_in(source) == PADDLE.real(source)


def test_a_shape_joins_with_lists():
    shape = FRAMEWORK.tensor_properties["shape"](PADDLE.stand_in("x"))

    assert (shape[:2] + [3], [1] + shape, shape) == ([2, 4, 3], [1, 2, 4, 6], [2, 4, 6])  # noqa: RUF005


@pytest.mark.parametrize(
    ("dim", "axis"), [(0, 0), (1, 1), (-2, 1), (2, 2), (-1, None), (None, None)]
)
def test_weight_norm_keeps_the_axis_that_paddle_does(dim, axis):
    source = f"nn.utils.weight_norm(nn.Conv1D(3, 3, 3), dim={dim})"
    real = PADDLE.real(source)
    others = [at for at in range(3) if at != axis]

    assert real.weight_g.numpy() == pytest.approx(
        real.weight.pow(2).sum(others).sqrt().numpy(), 1e-4
    )
    assert PADDLE.stand_in(source).weight.node.arguments == (axis,)


def test_every_layer_has_a_stand_in():
    real = PADDLE.real("nn")
    classes = {name: each for name, each in vars(real).items() if isinstance(each, type)}
    layers = {name for name, each in classes.items() if issubclass(each, real.Layer)}

    assert len(layers) > 100
    assert {name for name in layers if f"paddle.nn.{name}" not in NAMES} == set()
