"""The models of the census, each with what its library really builds."""

from __future__ import annotations

import random
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from benchmarks import releases
from benchmarks.census.truth import SEED

RELEASES = {
    "torchvision": releases.TORCHVISION,
    "timm": "timm==1.0.32",
    "transformers": "transformers==5.27.1",
    "mindcv": "mindcv==0.3.0",
}


@dataclass(frozen=True, slots=True)
class Subject:
    name: str  # Such as "timm/resnet18".
    model: str  # As it is typed on the command line.
    paths: tuple[str, ...]  # The libraries that its own library is built from.
    shapes: dict[str, tuple[int, ...]]
    parameters: tuple[str, ...]
    ties: dict[str, str]  # Key to the first key of its tensor.


def built_by(release: str, *arguments: Any) -> list[Subject]:
    library = release.partition("==")[0]
    kept_as = f"census/{release.replace('==', '-')}"
    function = f"benchmarks.census.truth:{library}"
    paths = (str(releases.sources(releases.TORCHVISION)),) if library == "timm" else ()
    return [
        Subject(
            f"{library}/{each['name']}",
            f"{releases.sources(release)}/{each['model']}",
            paths,
            {key: tuple(shape) for key, shape in each["shapes"].items()},
            tuple(each["parameters"]),
            each["ties"],
        )
        for each in releases.remembered(kept_as, [release], function, *arguments)
    ]


def chosen(library: str, globs: list[str], held_out: bool) -> list[Subject]:
    """The working three quarters of a library's models, or the quarter that is kept aside."""
    if not any("/" not in glob or fnmatchcase(library, glob.partition("/")[0]) for glob in globs):
        return []
    every = built_by(RELEASES[library])
    names = sorted(each.name for each in every)
    aside = random.Random(f"{SEED} held out").sample(names, len(names) // 4)
    return [
        each
        for each in every
        if (each.name in aside) == held_out
        and any(fnmatchcase(each.name, glob if "/" in glob else f"*/{glob}") for glob in globs)
    ]
