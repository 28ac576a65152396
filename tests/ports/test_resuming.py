"""Five steps, a refactor, a fix and five more give the losses of ten steps of the old code."""

import runpy
from copy import deepcopy
from pathlib import Path

import lightning
import mindspore as ms
import numpy as np
import paddle  # After MindSpore, which cannot be imported after it.
import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file, save_file
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

from tests.formats import test_paddle
from tests.ports.scripts import after, after_mindspore, before, before_mindspore
from tests.rewriting.test_optimizers import BATCHES, OPTIMIZERS, saved, train

SIZES = {"width": 6, "depth": 2}


class Run:
    def __init__(self, script):
        self.model = script.Net(**SIZES)
        self.optimizer = OPTIMIZERS["two groups"](self.model)

    def last_losses(self):
        return pytest.approx(train(self.model, self.optimizer, BATCHES[5:]), rel=1e-4)

    def resumed(self, model, optimizer):
        self.model.load_state_dict(model)
        self.optimizer.load_state_dict(optimizer)
        return train(self.model, self.optimizer, BATCHES[5:])


@pytest.fixture
def old():
    return Run(before)


@pytest.mark.parametrize("is_zip", [True, False], ids=["zip", "legacy"])
def test_adamw_with_two_groups(fix, old, is_zip):
    torch.save(saved(old.model, old.optimizer), "old.pt", _use_new_zipfile_serialization=is_zip)

    fix(before, after, "old.pt", "new.pt")

    assert Run(after).resumed(**torch.load("new.pt")) == old.last_losses()


def test_a_trainers_folder(fix, old):
    content = saved(old.model, old.optimizer)
    Path("old").mkdir()
    save_file(content["model"], "old/model.safetensors")
    torch.save(content["optimizer"], "old/optimizer.pt")

    fix(before, after, "old", "new", "--jobs", 2)

    files = load_file("new/model.safetensors"), torch.load("new/optimizer.pt")
    assert Run(after).resumed(*files) == old.last_losses()


@pytest.mark.filterwarnings("ignore")
def test_a_distributed_checkpoint(fix, old):
    def content(run):
        return dict(zip(("model", "optimizer"), get_state_dict(run.model, run.optimizer)))

    train(old.model, old.optimizer, BATCHES[:5])
    dcp.save(content(old), checkpoint_id="old")

    fix(before, after, "old", "new")

    new = Run(after)
    dcp.load(state := content(new), checkpoint_id="new")
    set_state_dict(
        new.model,
        new.optimizer,
        model_state_dict=state["model"],
        optim_state_dict=state["optimizer"],
    )
    assert train(new.model, new.optimizer, BATCHES[5:]) == old.last_losses()


def test_state_that_cannot_be_carried_is_refused_until_it_is_dropped(ckptfix, fix, old):
    torch.save(saved(old.model, torch.optim.LBFGS(old.model.parameters(), 0.01, 2)), "old.pt")

    refused = ckptfix(before.__file__, after.__file__, "old.pt", "new.pt")
    fix(before, after, "old.pt", "new.pt", "--drop-optimizer")

    assert refused.code == 1
    assert "--drop-optimizer" in refused.err
    assert not torch.load("new.pt").get("optimizer")


TASK = """

import lightning
from tests.rewriting.test_optimizers import OPTIMIZERS

class Task(lightning.LightningModule):
    def __init__(self, width, depth):
        super().__init__()
        self.save_hyperparameters()
        self.net, self.losses = Net(width, depth), []

    def training_step(self, x):
        loss = (self.net(x) - x.flip(-1)).square().mean()
        self.losses.append(loss.item())
        return loss

    def configure_optimizers(self):
        return OPTIMIZERS["two groups"](self)
"""


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("scripts", [("old.py", "new.py"), (before, after)], ids=["task", "net"])
def test_a_lightning_trainer(fix, scripts):
    def task(script, path):
        Path(path).write_text(Path(script.__file__).read_text() + TASK)
        return runpy.run_path(path)["Task"](**SIZES)

    def fit(task, epochs, resume=None):
        extras = "logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"
        trainer = lightning.Trainer(
            max_epochs=epochs, accelerator="cpu", **dict.fromkeys(extras, False)
        )
        trainer.fit(task, torch.utils.data.DataLoader(BATCHES[:5], None), ckpt_path=resume)
        return trainer

    old, new = task(before, "old.py"), task(after, "new.py")
    unbroken = deepcopy(old)
    fit(unbroken, 2)
    fit(old, 1).save_checkpoint("old.ckpt")

    fix(*scripts, "old.ckpt", "new.ckpt")

    fit(new, 2, "new.ckpt")
    assert new.losses == pytest.approx(unbroken.losses[5:], rel=1e-4)


@pytest.mark.parametrize("kind", ["ckpt", "safetensors"])
def test_mindspores_model_with_its_checkpoint_callback(fix, kind):
    batches = [(x, x[:, ::-1].copy()) for x in BATCHES[:5].numpy()]

    def fit(net, epochs, name, resume=None):
        losses, optimizer = [], ms.nn.Adam(net.trainable_params(), 0.05)
        for cell in (net, optimizer) if resume else ():
            loaded = ms.load_checkpoint(resume, format=kind)
            assert ms.load_param_into_net(cell, loaded, strict_load=True)[0] == []
        note = ms.train.LambdaCallback(
            on_train_step_end=lambda run: losses.append(float(run.original_args().net_outputs))
        )
        keep = ms.train.ModelCheckpoint(name, ".", ms.train.CheckpointConfig(5, format=kind))
        data = ms.dataset.GeneratorDataset(batches, ["x", "y"], shuffle=False)
        ms.Model(net, ms.nn.MSELoss(), optimizer).train(epochs, data, [note, keep])
        return losses

    unbroken = fit(before_mindspore.Net(**SIZES), 2, "old")

    fix(before_mindspore, after_mindspore, f"old-1_5.{kind}", f"new.{kind}")

    resumed = fit(after_mindspore.Net(**SIZES), 1, "resumed", f"new.{kind}")
    np.testing.assert_allclose(resumed, unbroken[5:], rtol=1e-4)


def test_paddles_two_files(fix):
    def run(script, path):
        text = Path(script.__file__).read_text().replace("torch", "paddle").replace("dim=", "axis=")
        Path(path).write_text(text.replace("nn.Module", "nn.Layer"))
        return test_paddle.started(lambda: runpy.run_path(path)["Net"](**SIZES))

    old, new = run(before, "old.py"), run(after, "new.py")
    test_paddle.train(*old)
    paddle.save(old[0].state_dict(), "old/net.pdparams")
    paddle.save(old[1].state_dict(), "old/net.pdopt")

    fix("old.py", "new.py", "old", "new")

    assert new[0].set_state_dict(paddle.load("new/net.pdparams")) == ([], [])
    resumed = test_paddle.train(*new, paddle.load("new/net.pdopt"))
    assert resumed == pytest.approx(test_paddle.train(*old), rel=1e-4)
