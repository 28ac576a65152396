"""`ModelLayer`, and the rules by which it saves its parameters."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ckptfix.dataflow import ops
from ckptfix.dataflow.tensor import Stored, Tensor
from ckptfix.dataflow.unknown import Undecided, Unknown
from ckptfix.frameworks.base import Component, Framework, Saved
from ckptfix.frameworks.caffe2.net import Net
from ckptfix.frameworks.caffe2.records import BlobReference, UntypedInput, bind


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
        bind(input_record)
        untyped = isinstance(input_record, Unknown)
        self.input_record = UntypedInput(input_record) if untyped else input_record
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
