"""Scripts on disk, read by ckptfix and run by real torch."""

import textwrap
from dataclasses import dataclass
from pathlib import Path

from ckptfix import ast_extract

HEADER = "import torch\nimport torch.nn.functional as F\nfrom torch import nn\n"


@dataclass
class Project:
    folder: Path

    def write(self, name, source, header=HEADER):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(header + textwrap.dedent(source), encoding="utf-8")
        return path

    def read(self, spec, paths=()):
        context = ast_extract.Context(paths=tuple(map(str, paths)))
        (model,) = ast_extract.extract(f"{self.folder}/{spec}", context)
        return model

    def model(self, source):
        self.write("model.py", source)
        return self.read("model.py::Net()")


def shapes(model):
    return [(key, tensor.shape) for key, tensor in model.tensors.items()]


def constructor(*lines, above=""):
    body = "\n".join(f"        {line}" for each in lines for line in each.splitlines())
    return (
        f"{textwrap.dedent(above)}\n"
        f"class Net(nn.Module):\n    def __init__(self):\n        super().__init__()\n{body}\n"
    )
