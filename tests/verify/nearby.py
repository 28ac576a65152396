"""Runs `verify`'s child in this process, which saves importing a framework for every model."""

import sys
from contextlib import contextmanager

from ckptfix.verify.child import Session
from ckptfix.verify.processes import asking, located


@contextmanager
def start_here(subject):
    path, modules = list(sys.path), set(sys.modules)
    session = Session()
    try:
        with located(subject) as (source, label):
            yield asking(subject, source, label, session.answer)
    finally:
        sys.path[:] = path
        for name in sys.modules.keys() - modules:
            if str(vars(sys.modules[name]).get("__file__")).startswith(session.root or "?"):
                del sys.modules[name]
