"""Training goes on after a fix exactly as it would have gone on without the refactor."""

from collections import OrderedDict
from dataclasses import replace

import pytest
import torch
from torch import nn

from ckptfix.errors import Refusal
from ckptfix.recipes import Length, Reshape, Take
from tests.rewriting.models import PLAN, RECIPES, New, Old, computes_the_same
from tests.rewriting.plans import moved, plan_between

BATCHES = torch.randn(10, 8, 4, generator=torch.Generator().manual_seed(1))


def loss_of(model, x):
    return (model(x) - x.flip(-1)).square().mean()


def train(model, optimizer, batches):
    losses = []
    for x in batches:

        def step(x=x):
            optimizer.zero_grad()
            loss = loss_of(model, x)
            loss.backward()
            return loss

        losses.append(optimizer.step(step).item())
    return losses


def by_rank(named):
    named = list(named)
    return [[p for p in named if p[1].ndim > 1], [p for p in named if p[1].ndim == 1]]


def adamw(groups, names=False):
    groups = [[each if names else each[1] for each in group] for group in groups]
    decays = (0.3, 0.0)
    return torch.optim.AdamW(
        [{"params": g, "weight_decay": d} for g, d in zip(groups, decays)], 0.05
    )


def by_norm(model):
    """Groups that shapes cannot tell from others."""
    norms = {p for m in model.modules() if isinstance(m, nn.BatchNorm1d) for p in m.parameters()}
    named = list(model.named_parameters())
    return [[p for p in named if p[1] not in norms], [p for p in named if p[1] in norms]]


def trainable(model):
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


OPTIMIZERS = {
    "one group": lambda model: torch.optim.Adam(model.parameters(), 0.05, amsgrad=True),
    "two groups": lambda model: adamw(by_rank(model.named_parameters())),
    "names": lambda model: adamw(by_norm(model), names=True),
    "sorted names": lambda model: adamw(by_rank(sorted(model.named_parameters())), names=True),
    "momentum": lambda model: torch.optim.SGD(model.parameters(), 0.05, momentum=0.9),
    "no state": lambda model: torch.optim.SGD(model.parameters(), 0.05),
    "scalars": lambda model: torch.optim.NAdam(model.parameters(), 0.05),
    "trainable only": lambda model: torch.optim.Adam(trainable(model), 0.05),
}


def saved(model, optimizer):
    train(model, optimizer, BATCHES[:5])
    return {"model": model.state_dict(), "optimizer": optimizer.state_dict()}


def assert_resumes(fixed, plan, old, new, make):
    optimizer, resumed = make(old), make(new)
    result = fixed(plan, saved(old, optimizer))
    new.load_state_dict(result["model"], strict=not plan.fresh)
    resumed.load_state_dict(result["optimizer"])

    expected = train(old, optimizer, BATCHES[5:])
    assert train(new, resumed, BATCHES[5:]) == pytest.approx(expected, rel=1e-4)
    return result


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_state_follows_its_parameter_through_a_reorder_and_a_split(fixed, kind):
    assert_resumes(fixed, PLAN, Old(), New(), OPTIMIZERS[kind])


def test_state_is_fused_too(fixed):
    assert_resumes(fixed, PLAN.reverse(), New(), Old(), OPTIMIZERS["two groups"])


def test_saved_names_are_renamed(fixed):
    result = assert_resumes(fixed, PLAN, Old(), New(), OPTIMIZERS["names"])

    assert result["optimizer"]["param_groups"][1]["param_names"] == ["stem.1.weight", "stem.1.bias"]


@pytest.mark.parametrize("kind", ["one group", "trainable only"])
def test_frozen_parameters_keep_or_lack_their_place(fixed, kind):
    old, new = Old(), New()
    old.first.requires_grad_(False)
    new.stem[0].requires_grad_(False)

    assert_resumes(fixed, plan_between(old, new, RECIPES), old, new, OPTIMIZERS[kind])


def test_a_fresh_parameter_gets_a_place_and_no_state(fixed):
    new = New()
    new.gate.unused = nn.Linear(4, 4)
    plan = plan_between(Old(), new, RECIPES)

    assert_resumes(fixed, plan, Old(), new, OPTIMIZERS["two groups"])


def test_parameters_of_a_task_wrapper_keep_their_state(fixed):
    old, new = (nn.Sequential(nn.PReLU(), model, nn.PReLU()) for model in (Old(), New()))

    assert_resumes(fixed, PLAN, old, new, OPTIMIZERS["one group"])


def test_the_optimizer_of_another_model_is_left_alone(fixed):
    old, critic = Old(), nn.Sequential(nn.Linear(4, 7), nn.Linear(7, 4))
    content = saved(old, OPTIMIZERS["one group"](old))
    content["critic"] = saved(critic, OPTIMIZERS["one group"](critic))

    result = fixed(PLAN, content)["critic"]["optimizer"]

    torch.testing.assert_close(result["state"], content["critic"]["optimizer"]["state"])


def test_two_models_that_fit_one_optimizer_are_refused_if_only_one_is_fixed(fixed):
    models = {"actor": Old(), "critic": Old()}
    content = {name: saved(m, OPTIMIZERS["one group"](m)) for name, m in models.items()}

    with pytest.raises(Refusal, match="fits the old model, and another one"):
        fixed(PLAN, content, key="actor")


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (lambda model: adamw(by_norm(model)), "shapes do not tell"),
        (lambda model: torch.optim.LBFGS(model.parameters(), max_iter=2), "does not line up"),
        (lambda model: torch.optim.Adafactor(model.parameters()), "factored or flattened"),
        (lambda model: torch.optim.Adam(list(model.parameters())[::-1]), "does not line up"),
        (lambda model: torch.optim.Adam([*model.named_parameters()][::-1]), "order of its own"),
    ],
)
def test_state_that_cannot_be_carried_for_certain_is_refused_or_dropped(fixed, make, why):
    old = Old()
    content = saved(old, make(old))

    with pytest.raises(Refusal, match=f"{why}.*--drop-optimizer"):
        fixed(PLAN, content)
    result = fixed(PLAN, content, drop_optimizer=True)
    assert list(result) == ["model"]
    assert computes_the_same(old, result["model"])


def test_any_state_survives_a_rename_that_keeps_the_order(fixed):
    old, new = nn.Sequential(nn.Linear(4, 4)), nn.Sequential(nn.Identity(), nn.Linear(4, 4))
    plan = plan_between(old, new, moved(**{"1": "0"}))

    assert_resumes(fixed, plan, old, new, lambda m: torch.optim.LBFGS(m.parameters(), max_iter=2))


def chain(*names):
    layers = (nn.Linear(4, 6), nn.Linear(6, 5), nn.Linear(5, 4))
    return nn.Sequential(OrderedDict(zip(names, layers)))


@pytest.mark.parametrize(
    "make",
    [
        lambda model: adamw(by_rank(sorted(model.named_parameters()))),
        lambda model: torch.optim.Adam([*model.named_parameters()][::-1], 0.05),
    ],
    ids=["sorted by name", "in an order of its own"],
)
def test_a_rename_respects_the_order_that_the_script_chose(fixed, make):
    old, new = chain("c", "a", "b"), chain("y", "z", "x")

    assert_resumes(fixed, plan_between(old, new, moved(y="c", z="a", x="b")), old, new, make)


def test_state_is_refused_where_a_module_could_not_be_followed(fixed):
    old, side = Old(), PLAN.old
    unseen = replace(
        side,
        parameters=tuple(key for key in side.parameters if not key.startswith("fused")),
        classes={path: name for path, name in side.classes.items() if path != "fused"},
    )

    with pytest.raises(Refusal, match=r"'fused.weight' and 1 more could not be followed"):
        fixed(plan_between(unseen, unseen), saved(old, torch.optim.Adam(old.parameters())))


def test_state_is_not_pushed_through_weight_norm(fixed):
    old = nn.Linear(4, 4)
    new = nn.utils.parametrizations.weight_norm(nn.Linear(4, 4))
    recipes = {
        "parametrizations.weight.original0": Reshape(Length(Take("weight"), 0), (4, 1)),
        "parametrizations.weight.original1": "weight",
    }

    with pytest.raises(Refusal, match="computed from other weights"):
        fixed(plan_between(old, new, recipes), saved(old, torch.optim.Adam(old.parameters())))


@pytest.mark.filterwarnings("ignore")
def test_a_lightning_trainer_resumes():
    lightning = pytest.importorskip("lightning")

    class Task(lightning.LightningModule):
        def __init__(self, net):
            super().__init__()
            self.net, self.losses = net, []

        def training_step(self, x):
            loss = loss_of(self.net, x)
            self.losses.append(loss.item())
            return loss

        def configure_optimizers(self):
            return adamw(by_rank(self.named_parameters()))

    def fit(net, epochs, resume=None):
        quiet = dict.fromkeys(
            ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
        )
        task, trainer = Task(net), lightning.Trainer(max_epochs=epochs, accelerator="cpu", **quiet)
        trainer.fit(task, torch.utils.data.DataLoader(BATCHES[:5], None), ckpt_path=resume)
        return trainer, task.losses

    old, twin = Old(), Old()
    twin.load_state_dict(old.state_dict())
    fit(old, 1)[0].save_checkpoint("old.ckpt")
    PLAN.apply("old.ckpt", "new.ckpt")

    assert fit(New(), 2, "new.ckpt")[1] == pytest.approx(fit(twin, 2)[1][5:], rel=1e-4)
