"""MindSpore's functions, primitives and methods mean what the real ones do."""

import inspect

import pytest

from tests.frameworks.ports import MINDSPORE, rows

# `x` has the shape (2, 4, 6), and `image` (2, 4, 6, 6).
CALLS = """
ops.transpose(x, (2, 0, 1)); ops.permute(x, axis=(1, 0, 2)); ops.reshape(x, (2, -1)); ops.flatten(x)
ops.flatten(x, start_dim=0, end_dim=1); ops.concat((x, x), axis=1); ops.stack([x, x], -1)
ops.unstack(x, axis=1); ops.split(x, 2, axis=1); ops.split(x, [1, 5], 2); ops.chunk(x, 2, -1)
ops.expand_dims(x, 1); ops.squeeze(x[:1], 0); ops.broadcast_to(x[:1], (3, -1, -1)); ops.shape(x)
ops.tile(x, (2, 1, 2)); ops.repeat_elements(x, 2, 1); ops.repeat_interleave(x, 2, axis=2)
ops.gather(x, ids(5), 1); ops.gather_elements(x, 1, ids(2, 3, 6)); ops.index_select(x, 2, ids(3))
ops.slice(x, (0, 1, 2), (1, -1, 3)); ops.strided_slice(x, (0, 0, 0), (2, 4, 6), (1, 2, 3))
ops.strided_slice(x, (1, 1), (2, 3), (1, 1), begin_mask=2, shrink_axis_mask=1); ops.rank(x)
ops.mean(x, 1, keep_dims=True); ops.mean(x); ops.reduce_sum(x, (1, 2)); ops.sum(x, dim=1)
ops.max(x, 1); ops.min(x, axis=2, keepdims=True); ops.amax(x, 1); ops.argmax(x, 1); ops.size(x)
ops.var(x, 1, 0, True); ops.std(x, axis=-1, keepdims=True); ops.norm(x, dim=1); ops.topk(x, 2)
ops.sort(x); ops.cumsum(x, 1); ops.softmax(x, axis=1); ops.log_softmax(x); ops.leaky_relu(x)
ops.matmul(x, r(6, 3)); ops.bmm(x, r(2, 6, 3)); ops.tensor_dot(x, r(6, 3), 1); ops.dense(x, r(3, 6))
ops.bias_add(image, r(4)); ops.conv2d(image, r(5, 4, 3, 3), pad_mode='same', stride=2)
ops.conv1d(x, r(5, 4, 3), r(5), pad_mode='pad', padding=2); ops.avg_pool2d(image, 3)
ops.interpolate(image, size=(3, 4), mode='bilinear'); ops.pad(x, (1, 2)); ops.one_hot(ids(3), 4)
ops.clip_by_value(x, clip_value_min=0.0); ops.select(x > 0, x, x); ops.cast(x, ms.int32)
ops.zeros((2, 3), ms.float32); ops.ones(3); ops.fill(ms.float32, (2,), 1); ops.eye(2, 3, ms.float32)
ops.arange(5); ops.linspace(0, 1, 3); ops.randn(2, 3, seed=1); ops.standard_normal((2, 3))
ops.meshgrid(r(2), r(3)); ops.dropout(x, 0.1); ops.stop_gradient(x); ops.addn([x, x])
ops.equal(x, x)
ops.masked_fill(x, x > 0, 1.0); ops.gelu(x); ops.swapaxes(x, 0, 2); ops.group_norm(x, 2)
ops.Add()(x, r(6)); ops.operations.Mul()(x, 2); ops.functional.relu(x); ops.Concat(1)((x, x))
ops.Stack(axis=1)([x, x]); ops.Unstack(1)(x); ops.Split(2, 3)(x); ops.Split(output_num=2)(x)
ops.Squeeze()(x[:1]); ops.Squeeze(0)(x[:1]); ops.ExpandDims()(x, -1); ops.Transpose()(x, (1, 0, 2))
ops.Reshape()(x, (-1, 6)); ops.Flatten()(x); ops.Shape()(x); ops.Tile()(x, (1, 2, 1)); ops.GeLU()(x)
ops.MatMul(transpose_b=True)(x[0], r(3, 6)); ops.BatchMatMul(True)(x, x); ops.BiasAdd()(x, r(4))
ops.ReduceMean(keep_dims=True)(x, (1, 2)); ops.ReduceSum()(x); ops.ReduceMax()(x, axis=1)
ops.Softmax(1)(x); ops.Argmax(1)(x); ops.ArgMaxWithValue(1)(x); ops.TopK()(x, 2); ops.Sort(1)(x)
ops.Gather()(x, ids(3), 2); ops.GatherD()(x, 1, ids(2, 1, 6)); ops.Cast()(x, ms.float16)
ops.StridedSlice(end_mask=2)(x, (0, 1), (1, 2), (1, 1)); ops.Slice()(x, (0, 0, 0), (1, 2, 3))
ops.Pad(((0, 0), (1, 1), (0, 2)))(x); ops.BroadcastTo((3, 2, 4, 6))(x); ops.L2Normalize(1)(x)
ops.LpNorm(1, keep_dims=True)(x); ops.OneHot()(ids(3), 4, ms.Tensor(1.0), ms.Tensor(0.0))
ops.Zeros()((2, 3), ms.float32); ops.OnesLike()(x); ops.Dropout(0.5)(x)[0]; ops.CumSum()(x, 1)
ops.Conv2D(5, 3, pad_mode='pad', pad=1, stride=2)(image, r(5, 4, 3, 3)); ops.MaxPool(3)(image)
ops.LayerNorm(2, 2)(x, r(6), r(6))[0]; ops.BatchNorm()(image, r(4), r(4), r(4), r(4))[0]
ops.ResizeNearestNeighbor((3, 4))(image); ops.ResizeBilinearV2()(image, (3, 4)); ops.Identity()(x)
ops.Mul().add_prim_attr('note', 1)(x, x); ops.PReLU()(x, r(4)); ops.ReverseV2([1])(x)
mint.cat([x, x], dim=1); mint.permute(x, (2, 0, 1)); mint.transpose(x, 0, 1); mint.flatten(x)
mint.split(x, 2, 1); mint.mean(x, 1, True); mint.nn.functional.linear(x, r(3, 6))
mint.zeros((2, 3))
mnp.split(x, 2, axis=2); mnp.tile(x, (2, 1, 1)); mnp.roll(x, 1, 2); mnp.arange(1, 5)
mnp.ones((2, 3))
mnp.tensordot(x, r(5, 4), ([1], [1])); mnp.transpose(x); mnp.concatenate([x, x], 1); mnp.max(x, 1)
mnp.repeat(x, 2, 1); mnp.expand_dims(x, 0); mnp.sum(x, 1, keepdims=True); mnp.take(x, ids(3), 1)
x.transpose(2, 0, 1); x.transpose((1, 0, 2)); x.transpose(1, 2); x.transpose(); x.T; x.size; x.ndim
x.view(2, -1); x.reshape((8, 6)); x.flatten(); x.flatten(start_dim=1); x.flatten(1)
x.swapaxes(0, 1)
x.repeat_interleave(2, 1); x.tile((2, 1, 1)); x.expand_dims(0); x.unsqueeze(1)
x.mean(axis=1, keep_dims=True); x.mean((1, 2)); x.sum(1, True); x.sum(1, None, True); x.sum(axis=1)
x.max(); x.max(axis=1); x.max(1); x.min(axis=-1, keepdims=True); x.var(1, 0, True); x.std(axis=1)
x.gather(ids(3), 1); x.gather(1, ids(2, 3, 6)); x.select(1, 0); x.take(ids(3), 1); x.split(2, 1)
x.astype(ms.int32); x.asnumpy(); x[:1].squeeze(0); x[:1].broadcast_to((3, 4, 6)); x.new_zeros((2,))
ms.Tensor([[1, 2]], ms.float32); ms.Tensor(1.0); ms.Parameter(x).clone(); ms.Parameter(x).value()
ms.Tensor(shape=(2, 3), dtype=ms.float32, init=ms.common.initializer.Normal())
ms.common.initializer.initializer('zeros', 3); ms.common.initializer.initializer(0.5, [2, 3])
isinstance(x, ms.Tensor); isinstance(x, ms.Parameter); isinstance(ms.Parameter(x), ms.Parameter)
"""


@pytest.mark.parametrize("call", rows(CALLS))
def test_calls_give_the_real_shapes(call):
    MINDSPORE.assert_same_shapes(call)


@pytest.mark.parametrize(
    "call",
    rows(
        """
        x.transpose(3, 1, 0, 2); x.transpose(1, 2); x.transpose()
        x.flatten('F'); ops.repeat_elements(x, 2, 1); ops.DepthToSpace(2)(x); ops.SpaceToDepth(2)(x)
        ops.pixel_shuffle(x, 2); nn.ChannelShuffle(2)(x); mnp.repeat(x, 2, 1)
        """
    ),
)
def test_elements_go_where_they_really_do(call):
    MINDSPORE.assert_same_elements(call, (2, 8, 4, 4))


def test_unfolded_channels_run_over_the_window_first():
    call = "nn.Unfold([1, 2, 2, 1], [1, 2, 2, 1], [1, 1, 1, 1])(x)"
    ours = MINDSPORE.stand_in(call, x=MINDSPORE.stand_in("r(1, 3, 2, 2)"))

    assert [digit.size for digit in ours.node.axes[1].digits] == [2, 2, 3]


@pytest.mark.parametrize(
    ("arguments", "shape"),
    [("1, 2, 1", (2, 8, 6)), ("3, axis=1", (2, 12, 6)), ("3, 0", (6, 4, 6)), ("3, 2", (2, 4, 18))],
)
def test_repeat_takes_counts_for_every_axis_or_a_count_and_an_axis(arguments, shape):
    assert MINDSPORE.stand_in(f"x.repeat({arguments})").shape == shape


@pytest.mark.parametrize(
    ("function", "parameter"),
    [("nn.Dropout", "p"), ("ops.split", "split_size_or_sections"), ("ops.interpolate", "size")],
)
def test_signatures_tell_the_version(function, parameter):
    for each in (MINDSPORE.real(function), MINDSPORE.stand_in(function)):
        assert parameter in inspect.signature(each).parameters


def test_subclasses_reach_the_primitives_of_their_layer():
    source = """
        conv, norm = nn.Conv2d(4, 5, 3, 2, has_bias=True), nn.LayerNorm((3,))
        result = conv.bias_add(conv.conv2d(image, conv.weight), conv.bias)
        norm.layer_norm(result, norm.gamma, norm.beta)[0]
    """

    MINDSPORE.assert_same_shapes(source)


def test_decorators_leave_the_computation_alone():
    source = """
        @ops.constexpr
        def half(size):
            return size // 2
        class Net(nn.Cell):
            @ms.lazy_inline
            def __init__(self):
                super().__init__()
                self.fc = nn.Dense(6, half(6))
            def construct(self, x):
                return self.fc(x)
        Net()(x)
    """

    MINDSPORE.assert_same_shapes(source)
