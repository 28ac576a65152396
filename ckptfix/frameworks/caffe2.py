"""Caffe2's layers, which declare parameters by name and add operators on named blobs to a net.

A parameter's key is `<layer name>/<param_name>`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

from ckptfix.dataflow import ops
from ckptfix.dataflow.tensor import Stored, Tensor
from ckptfix.dataflow.unknown import Undecided, Unknown
from ckptfix.frameworks.base import Component, Framework, Saved
from ckptfix.frameworks.common.spelling import matmul_transposed


class BlobReference(str):
    """A blob's full name. A plain string is relative to the layer that uses it."""


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, tuple | list) else [value]


class FieldType(NamedTuple):
    base: Any
    shape: Any  # Without the batch.


class Scalar:
    """A record of one blob."""

    def __init__(self, dtype: Any = None, blob: Any = None, metadata: Any = None) -> None:
        base, shape = dtype if isinstance(dtype, tuple) else (dtype, ())
        self.dtype = FieldType(base, shape if isinstance(shape, Unknown) else (*_listed(shape),))
        self.blob = _listed(blob)[0]
        self.metadata = metadata

    def all_scalars(self) -> list[Scalar]:
        return [self]

    def field_type(self) -> FieldType:
        return self.dtype

    def field_types(self) -> list[FieldType]:
        return [each.dtype for each in self.all_scalars()]

    def field_blobs(self) -> list[Any]:
        return [each.blob for each in self.all_scalars()]

    def get(self) -> Any:
        return self.blob

    __call__ = get


class Struct:
    """A record of named records."""

    def __init__(self, *fields: tuple[str, Any]) -> None:
        self.fields = dict(fields)

    def all_scalars(self) -> list[Scalar]:
        return [scalar for field in self.fields.values() for scalar in field.all_scalars()]

    def get_children(self) -> list[tuple[str, Any]]:
        return list(self.fields.items())

    def __getitem__(self, key: str | int) -> Any:
        return list(self.fields.values())[key] if isinstance(key, int) else self.fields[key]

    def __getattr__(self, name: str) -> Any:
        if name not in self.__dict__.get("fields", ()):
            raise AttributeError(name)
        return self.fields[name]

    field_types, field_blobs = Scalar.field_types, Scalar.field_blobs


class _UntypedInput(Scalar):
    """An input record that was not given. It has whichever fields the layer asks for."""

    def __init__(self, unknown: Unknown, path: tuple[Any, ...] = ()) -> None:
        super().__init__((unknown, unknown), [_InputBlob(path)])

    def __getitem__(self, key: Any) -> _UntypedInput:
        return _UntypedInput(self.dtype.base, (*self.blob.path, key))

    def __getattr__(self, name: str) -> _UntypedInput:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]


class _InputBlob:
    """The blob that some field names lead to in the layer's input."""

    def __init__(self, path: tuple[Any, ...]) -> None:
        self.path = path


def _bind(record: Any, path: tuple[Any, ...] = ()) -> None:
    if isinstance(record, Struct):
        for name, field in record.fields.items():
            _bind(field, (*path, name))
    elif isinstance(record, Scalar):
        record.blob = _InputBlob(path)


def _fully_connected(x: Tensor, w: Tensor, b: Tensor, axis: int = 1, **_: Any) -> Tensor:
    x = x if x.position(axis) == x.rank - 1 else ops.flatten(x, axis)
    return ops.linear(x, ops.flatten(w, 1) if w.rank > 2 else w, b)


def _window(settings: dict[str, Any], name: str, default: Any) -> list[Any]:
    """A setting for height and width, which has three spellings."""
    shared = settings.get(name, default)
    return list(settings.get(f"{name}s") or [settings.get(f"{name}_{s}", shared) for s in "hw"])


def _pads(settings: dict[str, Any]) -> list[Any]:
    sides = [settings.get(f"pad_{side}", settings.get("pad", 0)) for side in "tlbr"]
    top, left, bottom, right = settings.get("pads") or sides
    return [top, bottom, left, right]


def _in_order(operator: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Let an operator take `order="NHWC"`, which holds for filters as it does for images."""

    def run(*inputs: Tensor, order: str = "NCHW", **settings: Any) -> Tensor:
        if order == "NCHW":
            return operator(*inputs, **settings)
        inputs[0].require_rank(4)
        moved = [ops.move_axis(each, -1, 1) if each.rank == 4 else each for each in inputs]
        return ops.move_axis(operator(*moved, **settings), 1, -1)

    return run


def _conv(x: Tensor, w: Tensor, b: Any = None, *, transposed: bool, **settings: Any) -> Tensor:
    stride, dilation = _window(settings, "stride", 1), _window(settings, "dilation", 1)
    groups = settings.get("group", 1)
    return ops.conv(x, w, b, stride, _pads(settings), dilation, groups, transposed)


def _pool(kind: str, x: Tensor, global_pooling: bool = False, **settings: Any) -> Tensor:
    if global_pooling:
        return ops.resize(f"adaptive_{kind}", x, (1, 1))
    kernel, stride = _window(settings, "kernel", 1), _window(settings, "stride", 1)
    return ops.pool(kind, x, 2, kernel, stride, _pads(settings))


def _spatial_bn(x: Tensor, *weights: Tensor, epsilon: Any = 1e-5, **_: Any) -> Tensor:
    scale, shift, mean, variance = weights[:4]
    return ops.affine(ops.batch_norm(x, mean, variance, epsilon), scale, shift, 1)


def _layer_norm(
    x: Tensor, *weights: Tensor, axis: int = 1, epsilon: Any = 1e-5, **_: Any
) -> Tensor:
    over = range(x.position(axis), x.rank)
    scale, shift = weights or (None, None)
    return ops.affine(ops.normalize("layer_norm", x, over, epsilon), scale, shift)


def _binary(name: str, a: Tensor, b: Tensor, broadcast: Any = 0, axis: int = -1) -> Tensor:
    """With `broadcast`, the second operand lines up with the first from `axis` on."""
    if broadcast and axis != -1:
        for _ in range(-a.position(axis) + a.rank - b.rank):
            b = ops.unsqueeze(b, -1)
    return ops.pointwise(name, a, b)


def _matmul(a: Tensor, b: Tensor, trans_a: Any = 0, trans_b: Any = 0, **_: Any) -> Tensor:
    return matmul_transposed(a, b, trans_a, trans_b)


def _concat(*parts: Tensor, axis: Any = None, add_axis: Any = 0, order: str = "NCHW") -> Tensor:
    join = ops.stack if add_axis else ops.cat
    return join(parts, order.index("C") if axis is None else axis)


def _split(x: Tensor, outputs: int, split: Any = None, axis: int = 1) -> Sequence[Tensor]:
    return ops.chunk(x, outputs, axis) if split is None else ops.split(x, list(split), axis)


def _reshape(x: Tensor, shape: Sequence[Any]) -> Tensor:
    kept = [x.shape[at] if isinstance(n, int) and n == 0 else n for at, n in enumerate(shape)]
    return ops.reshape(x, kept)


def _bags(reduction: str, table: Tensor, ids: Tensor, lengths: Tensor) -> Tensor:
    rows = ops.gather(table, 0, ids)
    return ops.shaped(reduction, (rows, lengths), (None, *table.node.axes[1:]))


_UNARY = "Relu Sigmoid Tanh Exp Log Sqrt Rsqrt Abs Sin Cos Erf Gelu Elu Selu Softplus Softsign"
_UNCHANGED = "Copy Alias Cast Dropout StopGradient EnsureDense EnsureCPUOutput"
_OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: partial(ops.pointwise, name.lower()) for name in _UNARY.split()},
    **{name: partial(_binary, name.lower()) for name in ("Add", "Sub", "Mul", "Div")},
    **{name: lambda x, **_: ops.identity(x) for name in _UNCHANGED.split()},
    "FC": _fully_connected,
    "FCTransposed": lambda x, w, b, **rest: _fully_connected(x, ops.transpose(w, 0, 1), b, **rest),
    "Conv": _in_order(partial(_conv, transposed=False)),
    "ConvTranspose": _in_order(partial(_conv, transposed=True)),
    "MaxPool": _in_order(partial(_pool, "max_pool")),
    "AveragePool": _in_order(partial(_pool, "avg_pool")),
    "SpatialBN": _in_order(_spatial_bn),
    "AffineChannel": _in_order(lambda x, scale, shift, **_: ops.affine(x, scale, shift, 1)),
    "GroupNorm": _in_order(
        lambda x, scale, shift, group=32, epsilon=1e-5: ops.affine(
            ops.group_norm(x, group, epsilon), scale, shift, 1
        )
    ),
    "LayerNorm": _layer_norm,
    "MatMul": _matmul,
    "BatchMatMul": _matmul,
    "Gather": lambda table, ids, axis=0, **_: ops.gather(table, axis, ids),
    "SparseLengthsSum": partial(_bags, "sum_bags"),
    "SparseLengthsMean": partial(_bags, "mean_bags"),
    "Concat": _concat,
    "Split": _split,
    "Sum": lambda *parts: reduce(partial(ops.pointwise, "add"), parts),
    "Swish": partial(ops.pointwise, "silu"),
    "Negative": partial(ops.pointwise, "neg"),
    "Sqr": lambda x: x**2,
    "Pow": lambda x, exponent: x**exponent,
    "Scale": lambda x, scale=1.0: x * scale,
    "Clip": lambda x, **bounds: ops.pointwise("clamp", x, **bounds),
    "LeakyRelu": lambda x, alpha=0.01: ops.pointwise("leaky_relu", x, negative_slope=alpha),
    "Softmax": lambda x, axis=1: ops.softmax(x, axis),
    "Normalize": lambda x, axis=-1: ops.along("l2_normalize", x, axis),
    "ReduceSum": lambda x, axes=None, keepdims=1: ops.reduction("sum", x, axes, keepdims),
    "ReduceMean": lambda x, axes=None, keepdims=1: ops.reduction("mean", x, axes, keepdims),
    "ReduceBackSum": lambda x: ops.reduction("sum", x, -1),
    "ReduceBackMean": lambda x: ops.reduction("mean", x, -1),
    "Reshape": _reshape,
    "Flatten": lambda x: ops.flatten(x, 1),
    "Transpose": lambda x, axes=None: ops.permute(x, axes or range(x.rank)[::-1]),
    "ExpandDims": lambda x, dims: reduce(ops.unsqueeze, sorted(dims), x),
    "Squeeze": lambda x, dims: ops.squeeze(x, dims),
}


class Net:
    """Runs each operator as it is added, and keeps the blobs' latest tensors."""

    def __init__(self, scope: str = "", x: Any = None) -> None:
        self._scope, self._input, self._count = scope, x, 0
        self._blobs: dict[str, Tensor] = {}

    def NextScopedBlob(self, prefix: Any = "unnamed") -> BlobReference:
        self._count += 1
        return BlobReference(f"{self._scope}{prefix}#{self._count}")

    NextBlob = NextName = NextScopedBlob

    def _full_name(self, blob: Any) -> BlobReference:
        return blob if isinstance(blob, BlobReference) else BlobReference(self._scope + str(blob))

    def _read(self, blob: Any) -> Any:
        if isinstance(blob, _InputBlob):
            return reduce(ops.item, blob.path, self._input)
        if isinstance(blob, Unknown | Tensor):
            return blob
        return self._blobs[self._full_name(blob)]

    def _add(self, kind: str, inputs: Any, outputs: Any = 1, **settings: Any) -> Any:
        if isinstance(outputs, int):
            outputs = [self.NextScopedBlob(kind) for _ in range(outputs)]
        names = [self._full_name(each) for each in _listed(outputs)]
        operands = [self._read(each) for each in _listed(inputs)]
        for setting in ("name", "engine", "device_option"):
            settings.pop(setting, None)
        if kind == "Split":
            settings["outputs"] = len(names)
        if kind in _OPERATORS and all(isinstance(each, Tensor) for each in operands):
            results = _listed(_OPERATORS[kind](*operands, **settings))
        else:
            results = [ops.opaque(kind, *operands, **settings)]
        # Further outputs are statistics or old shapes.
        results += [ops.item(results[0], at) for at in range(len(results), len(names))]
        self._blobs.update(zip(names, results))
        return names[0] if len(names) == 1 else tuple(names)

    def __getattr__(self, kind: str) -> Callable[..., Any]:
        if not kind[0].isupper():
            raise AttributeError(kind)
        return partial(self._add, kind)


class LayerModelHelper:
    """The model that a layer belongs to. A layer is read as the first of its name."""

    NoOptim = "NoOptim"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.net = Net()


class LayerParameter(NamedTuple):
    parameter: BlobReference
    tensor: Stored


class ModelLayer(Component):
    output_schema: Any

    def __init__(
        self,
        model: Any,
        prefix: str,
        input_record: Any,
        predict_input_record_fields: Any = None,
        tags: Any = None,
        **kwargs: Any,
    ) -> None:
        self.name, self.kwargs, self.tags, self.training = prefix, kwargs, set[Any](), False
        self.model = model if isinstance(model, LayerModelHelper) else LayerModelHelper()
        _bind(input_record)
        untyped = isinstance(input_record, Unknown)
        self.input_record = _UntypedInput(input_record) if untyped else input_record
        self.params: list[Any] = []

    def create_param(
        self,
        param_name: str,
        shape: Any,
        initializer: Any = None,
        optimizer: Any = None,
        ps_param: Any = None,
        regularizer: Any = None,
    ) -> BlobReference:
        blob = BlobReference(f"{self.name}/{param_name}")
        tensor = Stored(ops.random(shape), trainable=optimizer is not LayerModelHelper.NoOptim)
        self.params.append(LayerParameter(blob, tensor))
        return blob

    def get_next_blob_reference(self, name: str) -> BlobReference:
        return self.model.net.NextScopedBlob(f"{self.name}/{name}")

    def get_parameters(self) -> list[Any]:
        return self.params

    def add_ops(self, net: Net) -> None:
        raise NotImplementedError

    def add_eval_ops(self, net: Net) -> None:
        self.add_ops(net)

    def add_train_ops(self, net: Net) -> None:
        self.add_eval_ops(net)

    def run_ops(self, x: Tensor) -> Any:
        """Add the layer's operators to a net that is fed `x`, and return its output."""
        net = Net(f"{self.name}/", x)
        net._blobs.update((each.key, each.tensor) for each in _saved(self))
        (self.add_train_ops if self.training else self.add_ops)(net)
        outputs = [net._read(blob) for blob in self.output_schema.field_blobs()]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    __call__ = run_ops


class SamplingTrainableMixin:
    """Layers such as `FC` get their `add_ops` from here."""

    _add_ops: Callable[..., None]
    param_blobs: Any

    def add_ops(self, net: Net) -> None:
        self._add_ops(net, self.param_blobs)


def _saved(layer: ModelLayer) -> Iterator[Saved]:
    attributes = {v: k for k, v in vars(layer).items() if isinstance(v, BlobReference)}
    for each in layer.params:
        if isinstance(each, Unknown):
            raise Undecided(each)
        path = attributes.get(each.parameter, each.parameter.rpartition("/")[2])
        yield Saved(str(each.parameter), path, each.tensor)


FRAMEWORK = ModelLayer.__framework__ = Framework(
    name="caffe2",
    entry="run_ops",
    children=lambda layer: (),
    saved=_saved,
    parameters=lambda layer: [each.tensor for each in _saved(layer) if each.tensor.trainable],
    tensor_methods={},
    tensor_properties={},
)
NAMES: dict[str, Any] = {
    "caffe2.python.core.BlobReference": BlobReference,
    "caffe2.python.layer_model_helper.LayerModelHelper": LayerModelHelper,
    "caffe2.python.layers.layers.ModelLayer": ModelLayer,
    "caffe2.python.layers.sampling_trainable_mixin.SamplingTrainableMixin": SamplingTrainableMixin,
    "caffe2.python.schema.Scalar": Scalar,
    "caffe2.python.schema.Struct": Struct,
    "caffe2.python.schema.Tuple": lambda *fields: Struct(
        *((f"field_{at}", field) for at, field in enumerate(fields))
    ),
}
