"""Models that are built from an installed library, which is read as source."""

import pytest

from ckptfix.dataflow.graph import in_order
from tests.analysis.scripts import HEADER, shapes

SIZES = "hidden_size=8, num_hidden_layers=2, num_attention_heads=2, intermediate_size=12"
USER = """
from transformers import AutoModel, BertConfig, BertModel, LlamaConfig
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = {}, nn.Linear(8, 2)
    def forward(self, ids):
        return self.head(self.body(ids, output_hidden_states=True).hidden_states[-1])
"""


@pytest.mark.parametrize(
    "body",
    [
        f"BertModel(BertConfig({SIZES}), add_pooling_layer=False)",
        f"AutoModel.from_config(LlamaConfig({SIZES}))",
    ],
)
def test_a_transformers_model_has_the_librarys_keys_and_a_dataflow(project, body):
    names = {}
    exec(HEADER + USER.format(body), names)
    real = names["Net"]().state_dict()

    model = project.model(USER.format(body))
    flow = model.dataflow()
    reached = in_order([node for _, node in flow.entries[0].outputs], lambda node: node.inputs)
    used = {flow.identities.get(node) for node in reached}

    assert shapes(model) == [(key, tuple(value.shape)) for key, value in real.items()]
    assert all(x.identity in used for key, x in model.tensors.items() if ".layer" in key)


def test_a_pretrained_model_is_one_block(project):
    (gap,) = project.model(USER.format("AutoModel.from_pretrained('some/name')")).gaps

    assert (gap.path, gap.call) == ("body", "AutoModel.from_pretrained('some/name')")
