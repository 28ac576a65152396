"""Writing small scripts, and saving what the real PyTorch makes of them."""

import textwrap

import torch

from ckptfix.ast_extract import Context, extract, extract_pairs
from ckptfix.model import Evidence

HEADER = "import torch\nfrom torch import nn\n"


class Script:
    def __init__(self, path, code):
        self.path, self.code = path, HEADER + textwrap.dedent(code)
        path.write_text(self.code)

    def __str__(self):
        return str(self.path)

    def build(self, expression):
        """The real module, with random weights."""
        names = {"__name__": "builtins"}
        exec(self.code, names)
        module = eval(expression, names)
        for parameter in module.parameters():
            torch.nn.init.normal_(parameter, std=0.5)
        return module.eval()

    def shapes(self, expression):
        state = self.build(expression).state_dict()
        return {key: tuple(tensor.shape) for key, tensor in state.items()}


def knowing(*states, configs=(), partial=False):
    return Context(Evidence(states, configs, partial))


def learned(spec, *states, **evidence):
    (model,) = extract(str(spec), knowing(*states, **evidence))
    return model


def names(old, new, *states, **evidence):
    pairs = extract_pairs(str(old), str(new), knowing(*states, **evidence))
    return [(before.name, after.name) for before, after in pairs]
