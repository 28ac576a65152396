"""Repair checkpoints after a model's code has been refactored.

`diff` makes a `Plan` from two scripts, and `fix` also applies it to a checkpoint.
"""

from __future__ import annotations

import sys
from importlib import import_module
from types import ModuleType

TYPE_CHECKING = False  # Importing `typing` would cost as much as starting Python.
if TYPE_CHECKING:
    from ckptfix import fix
    from ckptfix.api import diff
    from ckptfix.errors import BadInput, CkptfixError, Refusal
    from ckptfix.migrations.upgrading import upgrade_state_dict
    from ckptfix.plan import Plan

__version__ = "0.1.0"
__all__ = ["BadInput", "CkptfixError", "Plan", "Refusal", "diff", "fix", "upgrade_state_dict"]

# Where each public name lives. It is imported on first use, to keep start-up short.
_HOMES = {
    "BadInput": "errors",
    "CkptfixError": "errors",
    "Plan": "plan",
    "Refusal": "errors",
    "diff": "api",
    "upgrade_state_dict": "migrations.upgrading",
}


def __getattr__(name: str) -> object:
    if name == "fix":
        return import_module("ckptfix.fix")
    if name in _HOMES:
        return getattr(import_module(f"ckptfix.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'ckptfix' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


class _FixModule(ModuleType):
    """`ckptfix.fix` is both the last stage's module and the main job: a call runs `api.fix`."""

    def __call__(self, *arguments: object, **options: object) -> object:
        return import_module("ckptfix.api").fix(*arguments, **options)


class _Package(ModuleType):
    def __setattr__(self, name: str, value: object) -> None:
        # However a sub-module is imported, Python ends by setting it on its package.
        if name == "fix" and type(value) is ModuleType:
            value.__class__ = _FixModule
        super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
