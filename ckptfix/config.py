"""Reading the config file that a model's arguments come from."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ckptfix.errors import BadInput, Position

MAX_BYTES = 16 << 20

_EXPONENT = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)[eE][-+]?[0-9]+$"
_REMEDY = "give a JSON or YAML file that maps argument names to values"


def read_config(path: str) -> Mapping[str, Any]:
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES >> 20} MiB")
        is_yaml = Path(path).suffix.lower() in (".yaml", ".yml")
        config = _parse_yaml(path, content) if is_yaml else json.loads(content)
    except OSError as error:
        raise BadInput(path, f"cannot read: {error.strerror}", _REMEDY) from None
    except json.JSONDecodeError as error:
        where = Position(path, error.lineno, error.colno)
        raise BadInput(where, f"not valid JSON: {error.msg}", _REMEDY) from None
    except (ValueError, RecursionError) as error:
        raise BadInput(path, f"not a config: {error}", _REMEDY) from None
    if not isinstance(config, dict):
        raise BadInput(path, "not a config: its top level is not a mapping", _REMEDY)
    return config


def _parse_yaml(path: str, content: bytes) -> Any:
    try:
        import yaml
    except ImportError:
        raise BadInput(path, "reading YAML needs PyYAML", "run `pip install PyYAML`") from None
    # YAML 1.1 takes `1e-5` for text. People, Hydra and YAML 1.2 take it for a number.
    loader: Any = type("Loader", (yaml.SafeLoader,), {})
    loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(_EXPONENT), "-+.0123456789")
    try:
        return yaml.load(content, loader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = Position(path, mark.line + 1, mark.column + 1) if mark else path
        problem = getattr(error, "problem", "it is not text")
        raise BadInput(where, f"not valid YAML: {problem}", _REMEDY) from None
