"""Small sound files for each fuzzer to start from: `python -m benchmarks.fuzz.seeds FOLDER`."""

import pickle
import sys
from argparse import Namespace
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

from ckptfix import recipes as r
from ckptfix.errors import Position
from ckptfix.plan import Note, Plan, Rule, Side


def torch_files(zips, pickles):
    model = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3))
    optimizer = torch.optim.Adam(model[0].parameters())
    model(torch.rand(4, 2)).sum().backward()
    optimizer.step()
    grid = torch.arange(12.0).reshape(3, 4)
    contents = {
        "training": {
            "model": model[0].state_dict(),
            "optimizer": optimizer.state_dict(),
            "args": Namespace(width=3, tags={"a"}),
        },
        "buffers": model[1].state_dict(),
        "views": {"a.t": grid.T, "a.row": grid[1], "a.p": torch.nn.Parameter(grid)},
        "kinds": {"a.sparse": grid.to_sparse(), "a.small": grid.to(torch.float8_e5m2)},
    }
    for name, content in contents.items():
        torch.save(content, zips / f"{name}.pt")
        torch.save(content, pickles / f"{name}.pt", _use_new_zipfile_serialization=False)


def numpy_files(zips, pickles):
    arrays = {"a.w": np.ones((9, 8), "f4"), "a.f": np.ones((2, 3), "i2").T, "n": np.array(1)}
    np.savez(zips / "plain.npz", **arrays)
    np.savez_compressed(zips / "deflated.npz", **arrays)
    table = {"StructuredToParameterName@@": {key: f"linear_0.{key[-1]}_0" for key in arrays}}
    for protocol in (2, 4, 5):
        (pickles / f"{protocol}.pkl").write_bytes(pickle.dumps({"blobs": arrays}, protocol))
    (pickles / "a.pdparams").write_bytes(pickle.dumps(arrays | table, 4))


def mindspore_files(messages, headers):
    import mindspore

    state = [
        {"name": name, "data": mindspore.Tensor(np.ones(shape, "f4"))}
        for name, shape in {"a.w": (2, 3), "moment1.a.w": (2, 3), "a.s": ()}.items()
    ]
    for crc in (False, True):
        mindspore.save_checkpoint(state, str(messages / f"{crc}.ckpt"), crc_check=crc)
    mindspore.save_checkpoint(state, str(messages / "extras.ckpt"), append_dict={"note": "text"})
    path = str(headers / "mindspore.safetensors")
    mindspore.save_checkpoint(state, path, crc_check=True, format="safetensors")


def plan_files(plans):
    w, v = r.Take("a.w"), r.Take("a.v")
    shapes = {"a.w": (2, 4), "a.v": (2,), "a.tied": (2, 4)}
    old = Side("Old()", "torch", shapes, {"a.tied": "a.w"}, ("a.w", "a.v"), classes={"a": "A"})
    steps = [
        r.Permute(w, (1, 0)),
        r.Reshape(w, (8,)),
        r.Slice(w, 1, (range(2, 4), range(1, -1, -1))),
        r.Concat((w, w), 0),
        r.Stack((v, v), 1),
        r.WeightNorm(r.Length(w, 0), w, 0),
        r.Fold(w, 0, v, 1e-5, v, v, v),
        r.Counter(),
    ]
    for number, step in enumerate(steps):
        recipes = {"b.made": step, "b.w": w, "a.v": v}
        rules = {key: Rule(each, "", Position("a.py", 1, 1)) for key, each in recipes.items()}
        made = {key: r.shape_of(each, shapes) for key, each in recipes.items()}
        new = Side("New()", "torch", made | {"c": (1,)}, parameters=tuple(made))
        Plan(old, new, rules, fresh=("c",), notes=(Note("n"),)).save(plans / f"{number}.json")


if __name__ == "__main__":
    names = ("zip", "pickle", "protobuf", "safetensors", "plan")
    zips, pickles, messages, headers, plans = folders = [Path(sys.argv[1], x) for x in names]
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
    torch_files(zips, pickles)
    numpy_files(zips, pickles)
    mindspore_files(messages, headers)
    plan_files(plans)
    state = {"a.w": torch.ones(2, 3), "a.n": torch.tensor(1), "a.none": torch.ones(0).bfloat16()}
    save_file(state, headers / "torch.safetensors", {"format": "pt"})
