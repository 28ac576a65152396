"""Which names a change reaches by way of imports, in its own file and in those that import it."""

from __future__ import annotations

from collections.abc import Iterator

from ckptfix.analysis.source import syntax
from ckptfix.migrations.repository.ancestry import Ancestry
from ckptfix.migrations.repository.definitions import Definitions, Import

# Stands for what a file does to others when it is imported. Every importer has this word.
EFFECTS = "import"

# For each name that a change reaches, the number of model classes that lie between the two.
Distances = dict[str, int]


def unmentioned(
    ancestry: Ancestry, old: Definitions, new: Definitions, names: set[str]
) -> set[str]:
    """The names of a file that these, which differ, affect without being mentioned there."""
    found = set[str]()
    if "__all__" in names:
        found |= old.exports ^ new.exports
    if "__getattr__" in names:
        found |= old.uses("__getattr__") | new.uses("__getattr__")
    for each in set(old.imports.get("*", ())) ^ set(new.imports.get("*", ())):
        found |= source.exports if (source := ancestry.source(new, each)) else set()
    # Whatever is done to an imported thing may reach any model of the file.
    if any(_has_effects(ancestry, script, name) for script in (old, new) for name in names):
        found |= {EFFECTS, *(x for x in new.statements if ancestry.may_be_model(new, x))}
    return found


def _has_effects(ancestry: Ancestry, script: Definitions, name: str) -> bool:
    """Whether an import is changed here, or is of a file of the repository and never used."""
    if not script.is_idle(name):
        return name in script.settings
    module, member = script.imports[name][-1]
    dotted = syntax.dotted(module, member) if member else module
    return ancestry.source(script, Import(dotted, None)) is not None


def imported(script: Definitions, modules: dict[str, Distances]) -> Iterator[tuple[str, int]]:
    """The names of a script that stand for changed names of these modules, or use them."""
    for bound, imports in script.imports.items():
        for module, member in imports:
            names = modules.get(script.last_part(module), {})
            if member == "*":
                yield from names.items()
            elif member in names:
                yield bound, names[member]
            elif whole := modules.get(member) if member else names:
                yield from _through_a_module(script, bound, whole)
    for name, (module, member) in script.inner_imports():
        names = modules.get(script.last_part(module), {}) | modules.get(member or "", {})
        yield from ((name, names[each]) for each in names.keys() & {member, *script.uses(name)})


def _through_a_module(
    script: Definitions, bound: str, names: Distances
) -> Iterator[tuple[str, int]]:
    if script.path.endswith("__init__.py"):  # Others reach them as `package.module.name`.
        yield from names.items()
    elif EFFECTS in names and script.is_idle(bound):
        yield from ((each, 0) for each in (EFFECTS, *script.statements))
    for name, words in script.mentions.items():
        if bound in words:
            yield from ((name, names[each]) for each in words & names.keys())
