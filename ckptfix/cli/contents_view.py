"""What a model or a checkpoint holds, as text, as JSON and as findings."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from math import prod
from typing import TYPE_CHECKING

from ckptfix.cli.output import Finding, Line, Output, place, plural, position_data
from ckptfix.cli.tree_view import Leaf, shape_text, tree_lines

if TYPE_CHECKING:
    from ckptfix.fix import Contents
    from ckptfix.model import Gap, Model, TensorInfo


def print_checkpoint(path: str, contents: Contents, output: Output) -> None:
    tensors = contents.tensors
    output.result(
        text=_checkpoint_text(path, contents),
        data=lambda: {
            "format": contents.format,
            "stamp": contents.stamp,
            "tensors": {key: {"shape": t.shape, "dtype": t.dtype} for key, t in tensors.items()},
        },
        findings=(
            Finding("info", path, f"{key} {shape_text(tensor.shape)} {tensor.dtype}")
            for key, tensor in tensors.items()
        ),
    )


def _checkpoint_text(path: str, contents: Contents) -> Iterator[Line]:
    tensors = contents.tensors
    dtypes = Counter(tensor.dtype for tensor in tensors.values())
    usual = max(dtypes, key=dtypes.__getitem__, default="")
    elements = sum(prod(tensor.shape) for tensor in tensors.values())
    facts = [contents.format, plural(len(tensors), "tensor"), plural(elements, "element")]
    if usual:
        facts.append(usual if len(dtypes) == 1 else f"{usual} unless marked")
    yield [(path, "bold"), (f": {', '.join(facts)}", "")]
    leaves = (
        Leaf(key, shape_text(tensor.shape), "" if tensor.dtype == usual else tensor.dtype)
        for key, tensor in tensors.items()
    )
    yield from tree_lines(leaves, {})


def print_models(
    file: str, models: Sequence[Model], outermost: Sequence[bool], output: Output
) -> None:
    """The text has each whole model. The JSON has the last of those on top, and then the rest."""
    roots = [model for model, is_root in zip(models, outermost) if is_root] or list(models)
    output.result(
        text=(line for model in roots for line in _model_text(model)),
        data=lambda: {
            **_model_data(roots[-1]),
            "others": [_model_data(model) for model in models if model is not roots[-1]],
        },
        findings=(finding for model in roots for finding in _model_findings(file, model)),
    )


def _model_text(model: Model) -> Iterator[Line]:
    yield [
        (model.name, "bold"),
        (f": {model.framework}, {plural(len(model.tensors), 'tensor')}", ""),
    ]
    ties = _ties(model)
    leaves = (
        Leaf(tensor.path, shape_text(tensor.shape), _remark(tensor, ties.get(key)))
        for key, tensor in model.tensors.items()
    )
    yield from tree_lines(leaves, {path: each.class_name for path, each in model.modules.items()})
    for gap in model.gaps:
        where = f"{place(gap.where())}: " if gap.where else ""
        yield [("note: ", "bold"), (where, "dim"), (_gap_message(gap), "")]


def _remark(tensor: TensorInfo, tied_to: str | None) -> str:
    remarks = {
        f"saved as {tensor.key}": tensor.key != tensor.path,
        f"tied to {tied_to}": tied_to is not None,
        "buffer": not tensor.parameter,
        "frozen": tensor.parameter and not tensor.trainable,
    }
    return ", ".join(remark for remark, applies in remarks.items() if applies)


def _model_findings(file: str, model: Model) -> Iterator[Finding]:
    for key, tensor in model.tensors.items():
        where = tensor.where() if tensor.where else file
        yield Finding("info", where, f"{key} {shape_text(tensor.shape)}")
    for gap in model.gaps:
        yield Finding("warning", gap.where() if gap.where else file, _gap_message(gap))


def _model_data(model: Model) -> dict[str, object]:
    ties = _ties(model)
    return {
        "name": model.name,
        "framework": model.framework,
        "tensors": {
            key: {
                "shape": tensor.shape,
                "path": tensor.path,
                "parameter": tensor.parameter,
                "trainable": tensor.trainable,
                "tied_to": ties.get(key),
            }
            for key, tensor in model.tensors.items()
        },
        "parameters": model.parameters,
        "modules": {path: module.class_name for path, module in model.modules.items()},
        "gaps": [
            {"path": g.path, "reason": g.reason, "position": g.where and position_data(g.where())}
            for g in model.gaps
        ],
    }


def _ties(model: Model) -> dict[str, str]:
    """Each key whose tensor an earlier key has too, with the first such key."""
    first: dict[int, str] = {}
    keys = {key: first.setdefault(tensor.identity, key) for key, tensor in model.tensors.items()}
    return {key: earliest for key, earliest in keys.items() if earliest != key}


def _gap_message(gap: Gap) -> str:
    return f"{gap.path or 'the model'} may hold more tensors: {gap.reason}"
