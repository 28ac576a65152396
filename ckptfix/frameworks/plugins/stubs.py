"""Stand-ins for code that has no bearing on a model's weights."""

from __future__ import annotations

from typing import Any, NoReturn

from ckptfix.dataflow.unknown import NotFollowed


class _InertType(type):
    def __getitem__(cls, key: Any) -> Any:
        return cls

    def __instancecheck__(cls, instance: Any) -> bool:
        return False


class Inert(metaclass=_InertType):
    """A type hint, or a base class that adds nothing. Scripts' classes leave it out."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass


def nothing(*args: Any, **kwargs: Any) -> None:
    """A function that is skipped."""


def unchanged(*args: Any, **kwargs: Any) -> Any:
    """A decorator that is skipped, whether or not it is given options first."""
    return args[0] if len(args) == 1 and not kwargs and callable(args[0]) else skipped


def skipped(subject: Any) -> Any:
    return subject


def skipped_with_options(*args: Any, **kwargs: Any) -> Any:
    """A decorator that is skipped, and whose options may themselves be callable."""
    return skipped


def always(value: Any) -> Any:
    return lambda *args, **kwargs: value


def from_pretrained(cls: type, *args: Any, **kwargs: Any) -> NoReturn:
    raise NotFollowed(f"what {cls.__name__}.from_pretrained() builds is not in the source")


from_elsewhere: Any = classmethod(from_pretrained)
