"""A port to another framework is one more refactor, and so is the way back."""

import pickle
import runpy
from pathlib import Path

import mindspore as ms  # It cannot be imported after Paddle.
import numpy as np
import paddle
import pytest
import torch

from tests.ports.scripts import in_mindspore, in_paddle, in_torch
from tests.rewriting.plans import bits

RANDOM = np.random.default_rng(0)
INPUTS = {
    "ResNet": RANDOM.standard_normal((2, 3, 8, 8), np.float32),
    "Transformer": RANDOM.integers(11, size=(2, 5)),
}


def run_mindspore(model, path, x):
    assert ms.load_param_into_net(model, ms.load_checkpoint(path), strict_load=True) == ([], [])
    return model.set_train(False)(ms.Tensor(x)).asnumpy()


def run_paddle(model, path, x):
    assert model.set_state_dict(paddle.load(path)) == ([], [])
    model.eval()
    return model(paddle.to_tensor(x)).numpy()


@pytest.mark.parametrize("name", INPUTS)
@pytest.mark.parametrize(
    ("port", "path", "run"),
    [(in_mindspore, "port.ckpt", run_mindspore), (in_paddle, "port.pdparams", run_paddle)],
    ids=["MindSpore", "Paddle"],
)
def test_a_model_goes_there_and_back(fix, name, port, path, run):
    model, x = getattr(in_torch, name)().eval(), INPUTS[name]
    for key, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            tensor.uniform_(*((0.5, 1.5) if key.endswith("running_var") else (-0.7, 0.7)))
    torch.save(model.state_dict(), "model.pt")

    fix(in_torch, port, "model.pt", path)
    fix(port, in_torch, path, "back.pt")

    expected = model(torch.tensor(x)).detach().numpy()
    np.testing.assert_allclose(run(getattr(port, name)(), path, x), expected, atol=1e-4)
    assert bits(torch.load("back.pt")) == bits(model.state_dict())


CAFFE2 = """\
import numpy as np
from caffe2.python import schema
from caffe2.python.layers.layers import ModelLayer

class Tower(ModelLayer):
    def __init__(self, model, input_record, width, name="tower", **kwargs):
        super().__init__(model, name, input_record, **kwargs)
        inputs = input_record.field_type().shape[0]
        self.w1 = self.create_param(param_name="{0}_w", shape=[width, inputs],
            initializer=("XavierFill", {{}}), optimizer=None)
        self.b1 = self.create_param(param_name="{0}_b", shape=[width],
            initializer=("ConstantFill", {{}}), optimizer=None)
        self.w2 = self.create_param(param_name="{1}_w", shape=[width, width],
            initializer=("XavierFill", {{}}), optimizer=None)
        self.b2 = self.create_param(param_name="{1}_b", shape=[width],
            initializer=("ConstantFill", {{}}), optimizer=None)
        self.output_schema = schema.Scalar(
            (np.float32, (width,)), self.get_next_blob_reference("output"))

    def add_ops(self, net):
        hidden = net.FC(self.input_record.field_blobs() + [self.w1, self.b1], "hidden")
        net.FC([net.Relu(hidden, hidden), self.w2, self.b2], self.output_schema.field_blobs())
"""
MODULE = """\
from torch import nn

class Tower(nn.Module):
    def __init__(self, inputs, width):
        super().__init__()
        self.top, self.bottom = nn.Linear(width, width), nn.Linear(inputs, width)

    def forward(self, x):
        return self.top(self.bottom(x).relu())
"""


@pytest.fixture(params=[3, 5], ids=["square", "oblong"])
def blobs(request):
    """A Caffe2 layer's script and weights. Caffe2 itself no longer installs."""
    shapes = {"fc1_w": (3, request.param), "fc1_b": (3,), "fc2_w": (3, 3), "fc2_b": (3,)}
    blobs = {f"tower/{k}": RANDOM.standard_normal(v, np.float32) for k, v in shapes.items()}
    Path("old.py").write_text(CAFFE2.format("fc1", "fc2"))
    Path("old.pkl").write_bytes(pickle.dumps({"blobs": blobs, "cfg": "text"}, 2))
    return blobs


def test_a_caffe2_layers_weights_follow_its_new_names(fix, blobs):
    Path("new.py").write_text(CAFFE2.format("fc2", "out"))

    fix("old.py", "new.py", "old.pkl", "new.pkl")

    renamed = {k.replace("fc2", "out").replace("fc1", "fc2"): v for k, v in blobs.items()}
    np.testing.assert_equal(
        pickle.loads(Path("new.pkl").read_bytes()), {"blobs": renamed, "cfg": "text"}
    )


def test_a_caffe2_layers_weights_go_to_a_torch_module(fix, blobs):
    w1, b1, w2, b2 = blobs.values()
    Path("new.py").write_text(MODULE)

    fix("old.py", "new.py", "old.pkl", "new.pt")

    module, x = runpy.run_path("new.py")["Tower"](w1.shape[1], 3), torch.randn(4, w1.shape[1])
    module.load_state_dict(torch.load("new.pt"))
    expected = np.maximum(x.numpy() @ w1.T + b1, 0) @ w2.T + b2
    np.testing.assert_allclose(module(x).detach(), expected, atol=1e-5)
