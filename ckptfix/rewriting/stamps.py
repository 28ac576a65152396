"""The mark that keeps a plan from being applied twice.

It is the plan's identity, followed by a line for each `--key` if only those were fixed.
"""

from __future__ import annotations

from ckptfix.formats.checkpoint import Unsupported
from ckptfix.rewriting.tree import is_at, listed

_KEY = "\n--key "


def identity_in(stamp: str | None) -> str | None:
    return stamp and stamp.split(_KEY)[0]


def next_stamp(stamp: str | None, identity: str, key: str | None) -> str:
    """The stamp once the plan is applied. It is `stamp` itself if that has been done already."""
    if stamp is None or identity_in(stamp) != identity:
        return identity if key is None else identity + _KEY + key
    done = stamp.split(_KEY)[1:]
    if not done or (key is not None and any(is_at(key, each) for each in done)):
        return stamp
    if key is None or any(is_at(each, key) for each in done):
        raise Unsupported(
            f"this plan has been applied to {listed(done)} already",
            "name any other copy of the model with --key",
        )
    return stamp + _KEY + key
