"""The mark that keeps a plan from being applied twice.

It is the plan's identity, followed by a line for each `--key` if only those were fixed.
"""

from __future__ import annotations

from collections.abc import Iterable

from ckptfix.formats.checkpoint import STAMP_KEY, Checkpoint, Unsupported, identity_in
from ckptfix.rewriting import keys, optimizer
from ckptfix.rewriting.changes import Changes
from ckptfix.rewriting.tree import Node, is_at, listed, tensors_in, walk


def next_stamp(stamp: str | None, identity: str, key: str | None) -> str:
    """The stamp once the plan is applied. It is `stamp` itself if that has been done already."""
    if stamp is None or identity_in(stamp) != identity:
        return identity if key is None else identity + STAMP_KEY + key
    done = stamp.split(STAMP_KEY)[1:]
    if not done or (key is not None and any(is_at(key, each) for each in done)):
        return stamp
    if key is None or any(is_at(each, key) for each in done):
        raise Unsupported(
            f"this plan has been applied to {listed(done)} already",
            "name any other copy of the model with --key",
        )
    return stamp + STAMP_KEY + key


def current_stamp(checkpoint: Checkpoint, identity: str, changes: Changes) -> str | None:
    """A folder has had the plan if each of its files has, or has no need of it."""
    stamps = checkpoint.by_stamp()
    done = [stamp for stamp in stamps if identity_in(stamp) == identity]
    if not done:
        return checkpoint.stamp
    nodes = list(walk([roots for stamp, roots in stamps.items() if stamp not in done]))
    needs_it = (not changes.keeps_positions and any(map(optimizer.holds_state, nodes))) or any(
        changes.covers_trainable(found) for node in nodes for found in _named(node, changes)
    )
    if needs_it and identity in done:
        raise Unsupported(
            f"{listed(stamps[identity])} has been fixed already, but not all of the folder",
            "fix the other files one by one",
        )
    return STAMP_KEY.join(dict.fromkeys(p for stamp in done for p in str(stamp).split(STAMP_KEY)))


def _named(node: Node, changes: Changes) -> Iterable[dict[str, str]]:
    return keys.by_prefix(tensors_in(node.value), changes.known).values()
