"""Python's own parser, which is many times quicker than libcst on a whole file."""

import ast
import warnings
from functools import lru_cache


@lru_cache(maxsize=8)
def parse(text: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(text)


def dotted(module: str, member: str) -> str:
    """The whole name of what `from module import member` gives."""
    return f"{module}.{member}" if module.strip(".") else module + member
