"""Functions and methods give the real shapes, keep track of channels, and have one form each."""

import pytest

from ckptfix.dataflow import ops
from ckptfix.dataflow.graph import OPAQUE
from ckptfix.dataflow.unknown import Unknown
from tests.frameworks.twins import (
    assert_same_elements,
    assert_same_shapes,
    nodes_of,
    real,
    stand_in,
)

# `x` has the shape (2, 4, 6).
CALLS = """
x.view(2, -1); x.reshape((4, 12)); torch.reshape(x, shape=(-1,)); x.view_as(r(8, 6)); x.flatten(1)
x.permute(2, 0, 1); x.transpose(dim0=1, dim1=2); x.mT; x[0].t(); x[0].T; x.movedim(0, -1)
x.movedim((0, 1), (2, 0)); x.unflatten(-1, (2, 3)); x.unsqueeze(-1).squeeze(); x[:1].squeeze(dim=0)
x[:1].expand(3, -1, -1); x[:1].expand_as(x); x.repeat(2, 1, 1, 2); x.tile((2,)); x.narrow(2, -2, 2)
x.repeat_interleave(2, dim=1); torch.cat([x, x], axis=1); torch.stack([x, x], -1); x.split(4, -1)
x.split(split_size=[1, 3], dim=1); torch.split(x, 2, dim=1); x.chunk(3, -1); x.tensor_split(4, 2)
x.tensor_split([1, 2], 1); x.unbind(1); x.select(1, 2); x.index_select(1, ids(3)); x.flip(1, 2)
x.gather(1, ids(2, 3, 6)); x.scatter(1, ids(2, 1, 6), 1.0); x.roll((1, 2), (1, 2)); x.roll(1)
x.unfold(2, 2, 2); x.unfold(2, 3, 1); torch.meshgrid(r(2), r(3), indexing='xy'); x.diff()
torch.meshgrid([r(2), r(3)]); torch.broadcast_tensors(r(3, 1), r(2)); torch.diag(r(3)); x.tril()
torch.column_stack([r(3), r(3, 2)]); x.hsplit(2); r(4).hsplit(2); x.vsplit(2); x.dsplit([1, 4])
torch.tril_indices(4, 3, -1); torch.triu_indices(4, 5, offset=1)
torch.hstack([x, x]); torch.vstack([r(2), r(2)]); x @ r(6, 3); torch.bmm(x, x.mT); r(3).outer(r(2))
torch.addmm(r(3), x[0], r(6, 3)); torch.baddbmm(r(2, 4, 4), batch1=x, batch2=x.mT, beta=0)
torch.einsum('bij,bkj->bik', [x, x]); torch.tensordot(x, r(4, 6, 5)); torch.cdist(x, x)
torch.tensordot(x, r(5, 4), ([1], [1])); torch.view_as_real(torch.view_as_complex(r(3, 2)))
x.sum(); x.mean((1, 2), keepdim=True); x.mean(axis=1, keepdims=True); x.max(1); x.max(); x.max(x)
x.min(dim=-1).values; x.amax((0, 1)); x.argmax(-1); x.var(1, unbiased=False); x.std(-1, True, True)
torch.var_mean(x, 1); x.norm(dim=1); x.norm(2, -1, True); torch.linalg.norm(x, ord=1, dim=1)
x.topk(2); x.sort(1); x.argsort(); x.cumsum(1); x.softmax(-1, dtype=torch.float32); x.logsumexp(1)
x.add(x, alpha=2); x.clone().mul_(2); x.clamp(min=0); x.masked_fill(r(6) > 0, 1); x.lerp(x, 0.5)
torch.where(r(4, 1) > 0, r(6), 0); x.where(x > 0, x); x.div(2, rounding_mode='floor'); x.square()
x.to(torch.long); x.type_as(x).contiguous(); x.bool(); x.new_zeros(3, 2); x.new_ones((3,)); x.data
x.new_full((2,), 1); x.new(3, 2); x.size(); x.size(-1); x.dim(); x.numel(); x.clone().copy_(r(6))
torch.zeros(size=(2, 3)); torch.ones_like(x); torch.full((2,), 3); torch.randn(2, 3, device='cpu')
torch.randint(0, 3, (2, 5)); torch.randperm(4); torch.eye(3); torch.arange(1, 8, 2); torch.Tensor()
torch.tensor([[1, 2]]); torch.normal(0, 1, (2, 3)); torch.hann_window(5); torch.rand_like(x)
F.linear(x, r(3, 6)); F.conv1d(x, r(5, 4, 3), padding=1); F.pad(x, (1, 2, 0, 1)); F.glu(x)
F.normalize(x, dim=-1); F.one_hot(ids(2, 3), 5); F.embedding(ids(2), r(5, 3)); F.relu(x, True)
F.layer_norm(x, (6,), r(6)); F.group_norm(x, 2); F.batch_norm(x, r(4), r(4)); F.dropout(x, 0.1)
F.interpolate(x, 3); F.interpolate(x, scale_factor=2.0, mode='linear'); F.adaptive_avg_pool2d(x, 1)
F.grid_sample(x[None], r(1, 3, 5, 2)); F.scaled_dot_product_attention(x, x, r(2, 4, 3))
F.max_pool1d(x, 3, 1); F.mse_loss(x, x); F.avg_pool2d(x, 3, 1); torch.fft.rfft(x)
torch.fft.irfft2(x, s=(4, 10)); torch.fft.fftshift(torch.fft.fftn(x, dim=(0, 1)))
torch.utils.checkpoint.checkpoint(F.glu, x, use_reentrant=False); r(3, 2, 3).diagonal(1, 0, 2)
torch.ao.nn.quantized.FloatFunctional().add_relu(x, x); torch.Size([2, 3]).numel()
"""


@pytest.mark.parametrize("call", CALLS.strip().replace("\n", "; ").split("; "))
def test_a_result_has_the_real_shape(call):
    assert_same_shapes(f"x = r(2, 4, 6)\n{call}")


@pytest.mark.parametrize(
    "expression",
    [
        "F.pixel_shuffle(x, 2)",
        "F.pixel_unshuffle(x, 2)",
        "F.channel_shuffle(x, 2)",
        "F.unfold(x, (2, 3), stride=(2, 3))",
        "x.unfold(2, 2, 2)",
        "x.movedim((0, 1), (3, 0)).flatten(1)",
        "x.repeat_interleave(2, 1).repeat(1, 2, 1, 1)",
    ],
)
def test_elements_are_followed_to_where_they_really_go(expression):
    assert_same_elements(expression, (2, 8, 4, 6))


def test_rows_that_are_written_into_zeros_keep_their_channels():
    rows, total = stand_in("x = r(2, 6)\nx, torch.zeros(5, 6).index_add_(0, ids(2), x)")

    assert total.node.axes[1] is rows.node.axes[1]


def form(expression):
    nodes = nodes_of(stand_in(expression, x=ops.model_input("x", 0, 4)))
    return [(n.op, n.arguments, [nodes.index(each) for each in n.inputs]) for n in nodes]


@pytest.mark.parametrize(
    "spellings",
    [
        ("x.relu()", "F.relu(x, True)", "nn.ReLU()(x)", "torch.relu(x)", "x.clone().relu_()"),
        ("F.leaky_relu(x)", "nn.LeakyReLU(0.01)(x)", "F.leaky_relu(x, negative_slope=0.01)"),
        ("F.relu6(x)", "F.hardtanh(x, 0.0, 6.0)"),
        ("x", "nn.Dropout()(x).contiguous().half().detach()", "nn.Identity()(x)"),
        ("x.masked_fill(x > 0, 2)", "torch.where(torch.gt(x, 0), 2.0, x)"),
        ("x**2", "x.square()", "torch.pow(x, exponent=2)"),
        ("x.mean((2, 3), True)", "nn.AdaptiveAvgPool2d(1)(x)", "x.mean([-1, -2], keepdim=True)"),
        ("F.max_pool2d(x, 2)", "nn.MaxPool2d((2, 2), 2)(x)"),
        ("F.pad(x, (1, 1, 1, 1))", "nn.ZeroPad2d(1)(x)", "nn.ConstantPad2d(1, 0)(x)"),
    ],
)
def test_equivalent_spellings_have_one_form(spellings):
    first, *others = map(form, spellings)

    assert others == [first] * len(others)
    assert first != form("x.tanh()")


@pytest.mark.parametrize(
    "expression",
    [
        "[each.item() for each in torch.linspace(0, 0.3, 4)]",
        "torch.linspace(0, 1, 5).split([2, 3])[1].tolist()",
        "(torch.round(torch.pow(1.5, torch.arange(4)) * 3 / 2) * 8).int().tolist()",
        "torch.tensor([1.7, 2.2], dtype=torch.long).cumsum(0).tolist()",
        "torch.cat(torch.unique(torch.tensor([4, 2, 4]), True, True, True)).tolist()",
        "torch.tensor([1.26]).round(decimals=1).tolist()",
        "[torch.finfo(torch.half).max, torch.finfo(torch.float).eps, torch.iinfo(torch.int8).min]",
        "[*nn.init._calculate_fan_in_and_fan_out(r(2, 3, 4)), nn.init.calculate_gain('relu')]",
    ],
)
def test_small_constants_have_their_real_values(expression):
    assert stand_in(expression) == pytest.approx(real(expression))


def test_a_call_with_an_unknown_axis_still_depends_on_its_input():
    x = ops.model_input("x", 0, 3)
    result = stand_in("x.sum(u)", x=x, u=Unknown("not given"))

    assert result.node.inputs == (x.node,)
    assert result.node.guessed >= OPAQUE


def test_decorators_and_custom_gradients_leave_the_computation_alone():
    source = """
        class Double(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return torch.cat([x, x])
        @torch.no_grad
        @torch.inference_mode()
        @torch.jit.ignore(drop=False)
        def run(x):
            with torch.autocast("cpu", enabled=False):
                return Double.apply(x)
        run(r(3))
    """

    assert_same_shapes(source)
