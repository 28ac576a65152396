"""Gathering what is known besides the scripts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import fspath
from os.path import isdir
from typing import Any

from ckptfix import ast_extract
from ckptfix.config import read_config
from ckptfix.errors import BadInput
from ckptfix.model import Evidence
from ckptfix.plan import PathName

Config = PathName | Mapping[str, Any]


def gather(
    checkpoint: PathName | None,
    config: Config | None,
    paths: Sequence[str],
    partial: bool,
    key: str | None,
) -> ast_extract.Context:
    """Everything that is known besides the scripts."""
    for path in paths:
        if not isdir(path):
            raise BadInput(path, "there is no such folder", "check the path to find imports in")
    evidence = Evidence()
    if checkpoint is not None:
        from ckptfix.fix import survey

        evidence = survey(checkpoint, key)
    if config is not None:
        given = config if isinstance(config, Mapping) else read_config(fspath(config))
        evidence = replace(evidence, configs=[given, *evidence.configs])
    return ast_extract.Context(replace(evidence, partial=partial or evidence.partial), tuple(paths))
