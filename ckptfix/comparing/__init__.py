"""Reading two scripts and a checkpoint into a plan: what the API and the commands both do."""

from __future__ import annotations

from ckptfix.comparing.comparison import Comparison
from ckptfix.comparing.context import Config, gather
from ckptfix.comparing.reading import compare
from ckptfix.comparing.recovery import compare_one
from ckptfix.comparing.roots import outermost, the_root

__all__ = ["Comparison", "Config", "compare", "compare_one", "gather", "outermost", "the_root"]
