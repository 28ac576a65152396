"""Caffe2 no longer installs, so its layers are checked against the graphs that they must give."""

import pytest

from ckptfix.dataflow import ops
from ckptfix.dataflow.graph import LAYOUT, in_order
from ckptfix.dataflow.unknown import Unknown
from ckptfix.frameworks.caffe2 import FRAMEWORK, NAMES

ModelLayer = NAMES["caffe2.python.layers.layers.ModelLayer"]
Scalar, Struct = NAMES["caffe2.python.schema.Scalar"], NAMES["caffe2.python.schema.Struct"]
UNTYPED = Unknown("it was not given")


class Mlp(ModelLayer):
    def __init__(self, model, input_record, width, name="mlp"):
        super().__init__(model, name, input_record)
        inputs = input_record.dtype.shape[0] if isinstance(input_record, Scalar) else UNTYPED
        self.first = self.create_param(param_name="w", shape=[width, inputs], initializer=None)
        self.bias = self.create_param("b", [width], ("ConstantFill", {}), self.model.NoOptim)
        self.output_schema = Scalar((float, (width,)), self.get_next_blob_reference("output"))

    def add_ops(self, net):
        hidden = net.FC([*self.input_record.field_blobs(), self.first, self.bias], "hidden")
        net.Relu(hidden, self.output_schema.field_blobs())


def run(layer, x):
    return getattr(layer, FRAMEWORK.entry)(x)


def operations(result):
    nodes = in_order([result.node], lambda node: node.inputs)
    return [node.op for node in nodes if node.inputs and node.op not in LAYOUT]


def test_keys_are_the_layers_name_and_the_parameters():
    layer = Mlp(UNTYPED, Scalar((float, (5,))), 3, name="tower")

    saved = [(key, path, tuple(tensor.shape)) for key, path, tensor in FRAMEWORK.saved(layer)]
    assert saved == [("tower/w", "first", (3, 5)), ("tower/b", "bias", (3,))]
    assert [tuple(each.shape) for each in FRAMEWORK.parameters(layer)] == [(3, 5)]


@pytest.mark.parametrize("record", [UNTYPED, Scalar((float, (5,)))])
def test_a_layer_gives_the_graph_of_its_operators(record):
    result = Mlp(UNTYPED, record, 3)(ops.model_input("x", 0, 2))

    assert operations(result) == ["product", "add", "relu"]
    assert result.shape[1] == 3


@pytest.mark.parametrize("record", [UNTYPED, Struct(("a", Scalar(float)), ("b", Scalar(float)))])
def test_fields_of_the_input_are_told_apart(record):
    class Difference(ModelLayer):
        def add_ops(self, net):
            blobs = [self.input_record.a(), self.input_record["b"]()]
            self.output_schema = Scalar(float, net.Div(blobs))

    result = run(Difference(UNTYPED, "difference", record), ops.model_input("x", 0, 2))

    assert [node.arguments for node in result.node.inputs] == [("a",), ("b",)]


IMAGE, NHWC = (2, 3, 8, 8), (2, 8, 8, 3)


@pytest.mark.parametrize(
    ("kind", "shapes", "settings", "shape", "expected"),
    [
        ("FC", [IMAGE, (4, 192), (4,)], {}, (2, 4), "product add"),
        ("FC", [IMAGE, (4, 8), (4,)], {"axis": 3}, (2, 3, 8, 4), "product add"),
        ("FCTransposed", [(2, 3), (3, 4), (4,)], {}, (2, 4), "product add"),
        ("Conv", [IMAGE, (4, 3, 3, 3), (4,)], {"kernel": 3, "pad": 1}, (2, 4, 8, 8), "conv add"),
        ("Conv", [NHWC, (4, 2, 2, 3)], {"stride": 2, "order": "NHWC"}, (2, 4, 4, 4), "conv"),
        ("Conv", [IMAGE, (4, 3, 3, 3)], {"pad_t": 2}, (2, 4, 8, 6), "conv"),
        ("AveragePool", [IMAGE], {"global_pooling": True}, (2, 3, 1, 1), "mean"),
        ("SpatialBN", [IMAGE, *[(3,)] * 4], {"is_test": 1}, IMAGE, "batch_norm mul add"),
        ("LayerNorm", [(2, 3), (3,), (3,)], {}, (2, 3), "layer_norm mul add"),
        ("Mul", [IMAGE, (3,)], {"broadcast": 1, "axis": 1}, IMAGE, "mul"),
        ("Add", [(2, 1), (3,)], {}, (2, 3), "add"),
        ("MatMul", [(2, 3), (4, 3)], {"trans_b": 1}, (2, 4), "product"),
        ("Concat", [(2, 3), (2, 4)], {}, (2, 7), "cat"),
        ("Concat", [(2, 3), (2, 3)], {"axis": 1, "add_axis": 1}, (2, 2, 3), "cat"),
        ("Split", [(2, 7)], {"split": [3, 4]}, (2, 3), "slice"),
        ("Gather", [(9, 4), (2, 5)], {}, (2, 5, 4), "gather"),
        ("Reshape", [IMAGE], {"shape": [0, -1]}, (2, 192), ""),
        ("ExpandDims", [(2, 3)], {"dims": [2, 3]}, (2, 3, 1, 1), ""),
        ("Dropout", [(2, 3)], {"ratio": 0.5, "is_test": 1}, (2, 3), ""),
    ],
)
def test_operators(kind, shapes, settings, shape, expected):
    class One(ModelLayer):
        def __init__(self):
            super().__init__(UNTYPED, "one", UNTYPED)
            self.blobs = [self.create_param(f"p{at}", each) for at, each in enumerate(shapes)]
            self.output_schema = Scalar(float, self.get_next_blob_reference("output"))

        def add_ops(self, net):
            getattr(net, kind)(self.blobs, [self.output_schema(), "second"], **settings)

    result = run(One(), ops.model_input("x", 0, 2))

    assert (tuple(result.shape), operations(result)) == (shape, expected.split())


def test_an_unknown_operator_depends_on_all_its_inputs():
    class Custom(Mlp):
        def add_ops(self, net):
            net.Mystery([self.input_record(), "w"], self.output_schema.field_blobs())

    result = run(Custom(UNTYPED, UNTYPED, 3), ops.model_input("x", 0, 2))

    assert [node.op for node in (result.node, *result.node.inputs)] == [
        "Mystery()",
        "input",
        "weight",
    ]
