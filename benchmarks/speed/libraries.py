"""What is done with each format's own library, in a process of its own.

python -m benchmarks.speed.libraries (prepare | by_hand | check) CASE PATH...
"""

import json
import sys
from pathlib import Path
from typing import NamedTuple

SHARD = 32  # Tensors.


class Case(NamedTuple):
    file: str  # Its name gives the format.
    depth: int
    experts: int
    width: int
    old: str = "fused"
    new: str = "renamed"

    @property
    def framework(self):
        return {".ckpt": "mindspore", ".pdparams": "paddle"}.get(Path(self.file).suffix, "torch")


def _changed(state, form):
    """What a careful script would do to fused tensors, or to split ones that are to be fused."""
    for key, value in state.items():
        owner, name, _ = key.rsplit(".", 2)
        if form == "renamed":
            yield f"{owner}.both.weight", value
        elif form == "transposed":
            yield f"{owner}.matrix", value.T.contiguous()
        elif form == "split":
            yield f"{owner}.gate.weight", value[: len(value) // 2]
            yield f"{owner}.value.weight", value[len(value) // 2 :]
        elif name == "gate":
            import torch

            yield f"{owner}.fused.weight", torch.cat([value, state[f"{owner}.value.weight"]])


def load(path):
    if path.suffix == ".ckpt":
        import mindspore

        return mindspore.load_checkpoint(str(path))
    if path.suffix == ".pdparams":
        import paddle

        return paddle.load(str(path), return_numpy=True)
    if path.suffix == ".npz":
        import numpy as np

        return np.load(path)
    if path.suffix in (".pt", ".pth"):
        import torch

        return torch.load(path, mmap=path.suffix == ".pt")
    from safetensors.torch import load_file

    files = sorted(path.glob("*.safetensors")) if path.is_dir() else [path]
    return {key: value for file in files for key, value in load_file(file).items()}


def save(state, path):
    if path.suffix == ".ckpt":
        import mindspore

        mindspore.save_checkpoint([{"name": k, "data": v} for k, v in state.items()], str(path))
    elif path.suffix == ".pdparams":
        import paddle

        paddle.save(state, str(path))
    elif path.suffix == ".npz":
        import numpy as np

        np.savez(path, **state)
    elif path.suffix in (".pt", ".pth"):
        import torch

        torch.save(state, path, _use_new_zipfile_serialization=path.suffix == ".pt")
    else:
        from safetensors.torch import save_file

        save_file(state, path)


def _tensors(case, numbers):
    """The old model's tensors, each unlike the others."""
    import numpy as np

    if case.framework == "mindspore":
        from mindspore import Tensor as tensor
    elif case.framework == "paddle":
        from paddle import to_tensor as tensor
    else:
        from torch import from_numpy as tensor
    shape = (2 * case.width, case.width)[:: -1 if case.framework == "paddle" else 1]
    size = shape[0] * shape[1]  # Windows on one array differ, and take no time to make.
    noise = np.random.default_rng(0).random(size + case.depth * case.experts, np.float32)
    key = "layers.{}.experts.{}.fused.weight".format
    fused = {
        key(*divmod(n, case.experts)): tensor(noise[n : n + size].reshape(shape)) for n in numbers
    }
    return fused if case.old == "fused" else dict(_changed(fused, case.old))


def _in_shards(case):
    numbers = range(case.depth * case.experts)
    return (_tensors(case, numbers[start : start + SHARD]) for start in numbers[::SHARD])


def prepare(case, src):
    if src.suffix:
        return save(_tensors(case, range(case.depth * case.experts)), src)
    src.mkdir()
    places = {}
    for number, shard in enumerate(_in_shards(case)):
        save(shard, src / f"{number}.safetensors")
        places |= dict.fromkeys(shard, f"{number}.safetensors")
    (src / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))


def by_hand(case, src, dst):
    save(dict(_changed(load(src), case.new)), dst)


def check(case, dst):
    import numpy as np

    def array(value):
        return value if isinstance(value, np.ndarray) else value.numpy()

    found, keys = load(dst), set()
    for shard in _in_shards(case):
        for key, value in _changed(shard, case.new):
            assert np.array_equal(array(found[key]), array(value)), key
            keys.add(key)
    assert set(found) == keys


def build_vit():
    import torch
    import transformers

    with torch.device("meta"):
        return len(transformers.ViTForImageClassification(transformers.ViTConfig()).state_dict())


if __name__ == "__main__":
    step = {each.__name__: each for each in (prepare, by_hand, check)}[sys.argv[1]]
    step(Case(*json.loads(sys.argv[2])), *map(Path, sys.argv[3:]))
