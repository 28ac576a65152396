"""A checkpoint that MindSpore saved, into a refactored copy of mindcv's resnet.py."""

from __future__ import annotations

import shutil
import tempfile
from pathlib import Path
from typing import Any

from benchmarks import releases
from benchmarks.published.command import refactored, require

HERE = "benchmarks.published.resnet_mindspore"
MINDCV = "mindcv==0.3.0"
FILE = "mindcv/models/resnet.py"
CALL = "ResNet(BasicBlock, [2, 2, 2, 2])"
EDITS = [
    (
        r"self\.conv1 = (nn\.Conv2d\(in_channels, self\.input_channels.*?\))\s+self\.bn1 = ([^\n]*)"
        r"\s+self\.relu = ([^\n]*)(.*?)self\.max_pool = ([^\n]*)",
        r"self.stem = nn.SequentialCell([\1, \2, \3, \5])\4stages = []",
    ),
    (r"x = self\.conv1\(x\).*?x = self\.max_pool\(x\)", "x = self.stem(x)"),
    (r"self\.layer\d = ([^\n]*)", r"stages.append(\1)"),
    (r"self\.pool = ", "self.stages = nn.CellList(stages)\n        self.pool = "),
    (r"x = self\.layer1.*?layer4\(x\)", "for stage in self.stages:\n            x = stage(x)"),
    (r"self\.bn(\d)", r"self.norm\1"),
    (r"self\.down_sample", "self.shortcut"),
    (r"self\.classifier", "self.head"),
    # The two convolutions of a block swap names, and most of them have one shape.
    (r"self\.conv1", "self.swapped"),
    (r"self\.conv2", "self.conv1"),
    (r"self\.swapped", "self.conv2"),
]


def _outputs(network: Any) -> Any:
    import mindspore
    import numpy as np

    images = np.random.default_rng(0).standard_normal((2, 3, 64, 64), np.float32)
    return network.set_train(False)(mindspore.Tensor(images)).asnumpy()


def judge(source: str, script: str, fixed: list[str]) -> None:
    import mindspore
    import numpy as np
    from mindcv.models import resnet

    def loaded(namespace: dict[str, Any], path: str) -> Any:
        network = eval(CALL, namespace)
        missing, unexpected = mindspore.load_param_into_net(
            network, mindspore.load_checkpoint(path), strict_load=True
        )
        assert not missing and not unexpected, (missing, unexpected)
        return network

    expected = _outputs(loaded(vars(resnet), source))
    namespace = {"__name__": resnet.__name__, "__package__": resnet.__package__}
    exec(Path(script).read_text(), namespace)
    for path in fixed:
        assert np.array_equal(_outputs(loaded(namespace, path)), expected)
        print(f"ok: {Path(path).name} loads strictly, with equal outputs")


def save(path: str) -> None:
    import mindspore
    import numpy as np
    from mindcv.models import resnet

    network, random = eval(CALL, vars(resnet)), np.random.default_rng(0)
    for each in network.get_parameters():
        noise = random.uniform(-0.05, 0.05, each.shape).astype(np.float32)
        each.set_data(mindspore.Tensor(each.asnumpy() + noise))
    mindspore.save_checkpoint(network, path)


def main(scratch: Path) -> None:
    old = releases.sources(MINDCV) / FILE
    new = shutil.copytree(releases.sources(MINDCV), scratch / "edited") / FILE
    new.write_text(refactored(old, EDITS))
    source, *fixed = (scratch / f"{name}.ckpt" for name in ("old", "typed", "learned"))
    releases.run([MINDCV], f"{HERE}:save", source)
    require(f"{old}::{CALL}", f"{new}::{CALL}", source, fixed[0])
    require(old, new, source, fixed[1])
    releases.run([MINDCV], f"{HERE}:judge", source, new, fixed)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
