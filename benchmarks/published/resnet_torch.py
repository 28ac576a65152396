"""timm's published ResNet-18 weights, into a refactored copy of torchvision's resnet.py."""

from __future__ import annotations

import shutil
import tempfile
from pathlib import Path

from benchmarks import releases
from benchmarks.published.command import refactored, require, weights

HERE = "benchmarks.published.resnet_torch"
FILE = "models/resnet.py"
CALL = "ResNet(BasicBlock, [2, 2, 2, 2])"
EDITS = [
    (
        r"self\.conv1 = (nn\.Conv2d\(3,[^\n]*)\s+self\.bn1 = ([^\n]*)"
        r"\s+self\.relu = ([^\n]*)\s+self\.maxpool = ([^\n]*)",
        r"self.stem = nn.Sequential(\1, \2, \3, \4)\n        self.stages = nn.ModuleList()",
    ),
    (r"x = self\.conv1\(x\).*?x = self\.maxpool\(x\)", "x = self.stem(x)"),
    (r"self\.layer\d = ([^\n]*)", r"self.stages.append(\1)"),
    (r"x = self\.layer1.*?layer4\(x\)", "for stage in self.stages:\n            x = stage(x)"),
    (r"\.bn(\d)", r".norm\1"),
    (r"self\.downsample", "self.shortcut"),
    (r"self\.fc", "self.head"),
    # The two convolutions of a block swap names, and most of them have one shape.
    (r"self\.conv1", "self.swapped"),
    (r"self\.conv2", "self.conv1"),
    (r"self\.swapped", "self.conv2"),
]


def save_as_torch(published: str, path: str) -> None:
    import torch
    from safetensors.torch import load_file

    torch.save(load_file(published), path)


def judge(published: str, script: str, fixed: list[str]) -> None:
    import torch
    from safetensors.torch import load_file
    from torchvision import models

    from benchmarks.published.torch_models import outputs

    old = models.resnet18()
    old.load_state_dict(load_file(published))
    models._api.BUILTIN_MODELS.clear()  # The copy registers the same names again.
    namespace = {"__name__": "torchvision.models.resnet", "__package__": "torchvision.models"}
    exec(Path(script).read_text(), namespace)
    for path in fixed:
        new = eval(CALL, namespace)
        state = torch.load(path, mmap=True) if path.endswith(".pt") else load_file(path)
        new.load_state_dict(state)
        # The edits keep the order of declaration, which ckptfix does not go by.
        pairs = zip(old.state_dict().values(), new.state_dict().values(), strict=True)
        assert all(torch.equal(*pair) for pair in pairs)
        assert torch.equal(outputs(old, (2, 3, 224, 224)), outputs(new, (2, 3, 224, 224)))
        moved = len(state.keys() - old.state_dict().keys())
        print(f"ok: {Path(path).name}: {len(state)} tensors, {moved} new keys, equal logits")


def main(scratch: Path) -> None:
    published = weights("timm/resnet18.a1_in1k")
    package = releases.sources("torchvision==0.24.1") / "torchvision"
    old, new = package / FILE, shutil.copytree(package, scratch / package.name) / FILE
    new.write_text(refactored(old, EDITS))
    releases.run([], f"{HERE}:save_as_torch", published, scratch / "old.pt")
    fixed = [scratch / "new.safetensors", scratch / "new.pt"]
    require(f"{old}::{CALL}", f"{new}::{CALL}", published, fixed[0])
    require(old, new, scratch / "old.pt", fixed[1])
    releases.run([], f"{HERE}:judge", published, new, fixed)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
