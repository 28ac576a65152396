"""Making each case's checkpoint and its answer. This runs beside the libraries."""

from __future__ import annotations

import shutil
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

from benchmarks.published.refactors.cases import CASES, Case
from benchmarks.published.torch_models import outputs, randomise, require_close


def _build(case: Case) -> Any:
    return eval(case.call, vars(import_module(case.module)))


def _save(model: torch.nn.Module, path: Path) -> None:
    state = {key: each.contiguous().clone() for key, each in model.state_dict().items()}
    save_file(state, path, {"format": "pt"})


def _write_old(case: Case, folder: Path) -> None:
    model = randomise(_build(case))
    folder.mkdir(parents=True, exist_ok=True)
    _save(model, folder / "model.safetensors")
    if hasattr(model, "config"):
        model.config.save_pretrained(folder)
    torch.save(outputs(model, case.input), folder / "outputs.pt")


def _converted(case: Case, folder: Path) -> Any:
    """The new model, with the old weights loaded by the library's own rules."""
    model = _build(case)
    if case.module.startswith("timm."):
        convert = import_module(case.module).checkpoint_filter_fn
        model.load_state_dict(convert(load_file(folder / "model.safetensors"), model))
        return model
    model, problems = type(model).from_pretrained(
        folder, config=model.config, output_loading_info=True
    )
    if any(problems.values()):
        raise AssertionError(f"the library's rules leave {problems}")
    return model


def _write_answer(case: Case, folder: Path) -> None:
    model = _converted(case, folder)
    require_close(outputs(model, case.input), torch.load(folder / "outputs.pt"))
    _save(model, folder / "answer.safetensors")


def write(step: str, folders: dict[str, str]) -> None:
    """Write "old" checkpoints, or their "answer". A case that fails here leaves no folder."""
    for case in (each for each in CASES if each.name in folders):
        folder = Path(folders[case.name])
        if step == "answer" and not folder.exists():
            continue
        try:
            {"old": _write_old, "answer": _write_answer}[step](case, folder)
        except Exception as error:
            print(f"{case.name} has no {step}: {error!r:.400}")
            shutil.rmtree(folder, ignore_errors=True)
