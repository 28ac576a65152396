"""The models whose code, or the code that they reach, has changed."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Set
from functools import cached_property
from typing import NamedTuple

from ckptfix.errors import Position
from ckptfix.migrations.repository.ancestry import Ancestry
from ckptfix.migrations.repository.definitions import UNREADABLE, WORD, Definitions, module_name
from ckptfix.migrations.repository.differences import Difference, Differences
from ckptfix.migrations.repository.edits import Edit, edit_of
from ckptfix.migrations.repository.git import Change, Tree
from ckptfix.migrations.repository.settings import Settings
from ckptfix.migrations.repository.spreading import EFFECTS, Distances, imported, unmentioned

FEW_WORDS = 40  # git looks for each word in turn, so for more it is quicker to read every file.
FEW_FILES = 4  # A quick look follows a changed class into this many files that import it, or none.

_STAR = re.compile(r"import\s*\*")
_WHOLE_IMPORT = re.compile(r"\s*from\s+[\w.]+\s+import\s([\w\s,]+)(?:#|$)")
_IMPORT = re.compile(r"\s*(?:(?:from|import)\s|\w+(?:\s+as\s+\w+)?,?\s*$)")


class Name(NamedTuple):
    path: str
    text: str  # A class, a function, or an expression from the settings.

    def __str__(self) -> str:
        return f"{self.path}::{self.text}"


class Subject(NamedTuple):
    """A model to compare."""

    old: Name
    new: Name
    is_factory: bool = False


class Reach:
    def __init__(
        self, change: Change, settings: Settings, thorough: bool, files: Collection[str] = ()
    ) -> None:
        changes = change.new.changes_since(change.base)
        self.change = change._replace(new=change.new.by_way_of_disk()) if changes else change
        self.settings, self.thorough = settings, thorough
        self.unreadable: dict[Position, str] = {}
        self.is_complete = True  # Otherwise there are more files that build the subjects.
        self.edited: dict[Name, Edit] = {}  # The definitions whose own code differs.
        self.edited_lines = 0  # Of the files that hold them.
        self.reached: dict[str, Distances] = {}  # By new path.
        self._changes: list[tuple[Definitions, Definitions, str]] = []  # Each name that differs.
        self._searched, self._imports = set[str](), list[tuple[str, str]]()
        self._scripts: dict[tuple[Tree, str | None], Definitions | None] = {}
        self._ancestry = Ancestry(change.new.top)
        self._is_model = self._ancestry.may_be_model
        named = tuple(f"{each}/" for each in files) or ""  # Each is a file or a folder.
        self._edits = [
            (old, new)
            for old, new in changes
            if old and any(f"{each}/".startswith(named) for each in (old, new or old))
        ]
        self._arrivals = [new for _, new in changes if new]
        self._touched = {path for paths in changes for path in paths}
        # Whether more has changed than what some names stand for, as when a file has moved.
        self._is_past_names = any(old and old != new for old, new in changes)
        self._old_paths = {new: old for old, new in self._edits}

    def script(self, tree: Tree, path: str | None) -> Definitions | None:
        if (tree, path) not in self._scripts:
            try:
                found = Definitions(path or "", tree.read(path) if path else b"")
            except UNREADABLE as error:
                found, line = None, getattr(error, "lineno", None) or 1
                self.unreadable[Position(str(path), line, 1)] = getattr(error, "msg", str(error))
            self._scripts[tree, path] = found
        return self._scripts[tree, path]

    def _versions(self, old: str | None, new: str | None) -> tuple[Definitions, Definitions] | None:
        before, after = self.script(self.change.old, old), self.script(self.change.new, new)
        return (before, after) if before and after else None

    @cached_property
    def subjects(self) -> list[Subject]:
        waiting: dict[str, Distances] = {}
        keys = set[str]()
        for old, new in self._edits:
            if new and not self.settings.excludes(new) and (both := self._versions(old, new)):
                before, after = both
                names = after.unlike(before)
                for name in names & after.statements.keys() & before.statements.keys():
                    if self._is_model(after, name) or after.is_factory(name):
                        self.edited[Name(new, name)] = edit_of(before, after, name)
                self._changes += [(before, after, name) for name in names]
                self.edited_lines += len(after.lines) * bool(names)
                others = unmentioned(self._ancestry, before, after, names)
                self._is_past_names |= "*" in names or EFFECTS in others
                self._spread(after, dict.fromkeys(names | others, 0), waiting)
                keys |= {x for name in names for each in both for x in each.registered_as(name)}
        self._into_lookups(keys, waiting)
        while waiting:
            waiting = self._into_importers(waiting)
        found = [*self._that_stayed(), *self._that_moved()]
        return list(self._named(found) if self.settings.models else dict.fromkeys(found))

    def _into_lookups(self, keys: set[str], news: dict[str, Distances]) -> None:
        """Mark the code that may look one of these strings up in a registry."""
        quoted = [quote + key + quote for key in sorted(keys)[:FEW_WORDS] for quote in "'\""]
        found = {path for path, _ in self.change.new.lines_with(quoted)} if keys else set()
        paths = {path for path in found if not self.settings.excludes(path)}
        if len(paths - self._touched) > FEW_FILES and not (self.thorough or self.settings.models):
            paths, self.is_complete = paths & self._touched, False
        for path in sorted(paths):
            if script := self.script(self.change.new, path):
                self._spread(script, {x: 0 for key in keys for x in script.users_of(key)}, news)

    def _spread(self, script: Definitions, seeds: Distances, news: dict[str, Distances]) -> None:
        """Mark these names and all in the file that mention them, and add them to `news`."""
        known = self.reached.setdefault(script.path, {})
        waiting = list(seeds.items())
        for name, distance in waiting:
            if distance < known.get(name, distance + 1):
                known[name] = distance
                if self._ancestry.only_trains(script, name):
                    continue
                onward = distance + self._is_model(script, name)
                news.setdefault(script.path, {})[name] = onward
                waiting += [(x, onward) for x in script.users_of(name)]

    def _into_importers(self, changed: dict[str, Distances]) -> dict[str, Distances]:
        modules: dict[str, Distances] = {}
        for path, names in changed.items():
            modules.setdefault(module_name(path), {}).update(names)
        relative = ["from . import", "from .. import"] * any("__init__" in x for x in changed)
        words = [*modules, *relative]
        lines = self._imports_with(words if len(words) <= FEW_WORDS else ["import"])
        starring = {path for path, text in lines if _STAR.search(text)}
        nearest: Distances = {}
        for names in modules.values():
            nearest |= {name: min(d, nearest.get(name, d)) for name, d in names.items()}
        lines = [each for each in lines if each[0] not in starring]
        paths = self._using(nearest.keys(), modules.keys(), lines) | starring
        direct = {name: 0 for name, distance in nearest.items() if not distance}
        is_quick = not (self.thorough or self.settings.models)
        if is_quick and len(paths - starring) > FEW_FILES and direct != nearest:
            paths = self._using(direct.keys(), modules.keys(), lines) | starring
            self.is_complete = False
        news: dict[str, Distances] = {}
        for path in sorted(paths):
            if script := self.script(self.change.new, path):
                self._spread(script, dict(imported(script, modules)), news)
        return news

    def _imports_with(self, words: list[str]) -> list[tuple[str, str]]:
        """The lines of imports that have one of these words. A package's name comes up again."""
        if unseen := [word for word in words if word not in self._searched]:
            self._searched.update(unseen)
            found = (each for each in self.change.new.lines_with(unseen) if _IMPORT.match(each[1]))
            self._imports += [each for each in found if not self.settings.excludes(each[0])]
        wanted = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, words))})(?![\w.])")
        return [each for each in self._imports if wanted.search(each[1])]

    def _using(self, names: Set[str], modules: Set[str], lines: list[tuple[str, str]]) -> set[str]:
        """The files of these imports that may use one of the names of those modules."""
        sure, unsure = set[str](), set[str]()
        for path, text in lines:
            members = (
                set(WORD.findall(found[1])) if (found := _WHOLE_IMPORT.match(text)) else modules
            )
            if not members.isdisjoint(modules):
                (sure if path.endswith("__init__.py") else unsure).add(path)
            elif not members.isdisjoint(names):
                sure.add(path)
        if len(names) > FEW_WORDS:
            return sure | unsure
        paths = sorted(unsure - sure)
        mentions = self.change.new.lines_with(list(names), paths) if names and paths else []
        return sure | {path for path, _ in mentions}

    def _that_stayed(self) -> Iterator[Subject]:
        for path, names in self.reached.items():
            old_path, script = self._old_paths.get(path), self.script(self.change.new, path)
            before = self.script(self.change.old, old_path) if old_path else script
            if script and before and (old_path or path not in self._arrivals):
                for name in filter(names.__contains__, script.statements):
                    is_factory = script.is_factory(name) and before.is_factory(name)
                    is_factory = is_factory and (
                        any(self._is_model(script, x) for x in script.statements)
                        or (not names[name] and self._ancestry.builds_a_model(script, name))
                    )
                    if is_factory or (
                        self._is_model(script, name) and self._is_model(before, name)
                    ):
                        yield Subject(Name(old_path or path, name), Name(path, name), is_factory)

    def _that_moved(self) -> Iterator[Subject]:
        """A class that is gone may be in another file now, or have another name."""
        for old, new in self._edits:
            both = None if self.settings.excludes(old) else self._versions(old, new)
            if both and (gone := self._models_only_in(*both)):
                for name in gone:
                    namesakes = [each for each in self._newcomers if each.text == name]
                    if not namesakes and new and name in (*both[1].imports, *both[1].statements):
                        namesakes = [Name(new, name)]
                    likely = namesakes or self._most_alike(both[0].mentions[name])
                    yield from (Subject(Name(old, name), each) for each in likely[:1])

    @cached_property
    def _newcomers(self) -> dict[Name, set[str]]:
        """The classes that their files did not have before, with the words in each."""
        paths = (path for path in self._arrivals if not self.settings.excludes(path))
        versions = filter(None, (self._versions(self._old_paths.get(x), x) for x in paths))
        return {
            Name(after.path, name): after.mentions[name]
            for before, after in versions
            for name in self._models_only_in(after, before)
        }

    def _models_only_in(self, script: Definitions, other: Definitions) -> list[str]:
        names = (name for name in script.statements if other.bases(name) is None)
        return [name for name in names if self._is_model(script, name)]

    def _most_alike(self, words: set[str]) -> list[Name]:
        likeness = {k: len(words & v) / len(words | v) for k, v in self._newcomers.items()}
        return sorted(likeness, key=lambda name: -likeness[name])

    def _named(self, found: list[Subject]) -> Iterator[Subject]:
        """The models of the settings that the change reaches."""
        for model in self.settings.models:
            path, _, text = model.partition("::")
            head = text.partition("(")[0]
            olds = {each.new: each.old for each in found}
            old = olds.get(Name(path, head), Name(self._old_paths.get(path) or path, head))
            words = set(re.findall(r"\w+", text))
            if Name(path, head) in olds or not words.isdisjoint(self.reached.get(path, ())):
                yield Subject(Name(old.path, old.text + text[len(head) :]), Name(path, text))

    def is_gone(self, model: str, tree: Tree | None = None) -> bool:
        """Whether a model's file no longer defines it."""
        path, _, text = model.partition("::")
        script = self.script(tree or self.change.new, path)
        return script is not None and text.partition("(")[0] not in script.statements

    def is_unchanged(self, path: str, name: str) -> bool:
        """Whether a definition is the same in both versions, with all that it uses."""
        is_compared = self._old_paths.get(path) == path and path in self.reached
        return name not in self.reached.get(path, ()) and (is_compared or path not in self._touched)

    @cached_property
    def differences(self) -> Differences:
        """Once the subjects are known."""
        edits = (self.edited.get(Name(new.path, name)) for _, new, name in self._changes)
        every = [Difference(*change, edit) for change, edit in zip(self._changes, edits)]
        return Differences(every, self._is_past_names)

    def factories_of(self, subject: Subject) -> Iterator[Subject]:
        """Those in a class's file that may build it or its base, first any that name it."""
        (path, name), script = subject.new, self.script(self.change.new, subject.new.path)
        nearby = [each for each in self.subjects if each.is_factory and each.new.path == path]
        nearby.sort(key=lambda each: not (script and name in script.mentions[each.new.text]))
        kin = {name, *self.bases_of(subject)}
        return (each for each in nearby if not kin.isdisjoint(self.words(each.new)))

    def bases_of(self, subject: Subject) -> list[str]:
        script = self.script(self.change.new, subject.new.path)
        return (script and script.bases(subject.new.text)) or []

    def needs_factory(self, subject: Subject) -> bool:
        """Whether a class has no defaults to be built with, and is no mere kind of block."""
        script, name = self.script(self.change.new, subject.new.path), subject.new.text
        return script is not None and script.needs_arguments(name) and not script.passes_on(name)

    def is_near(self, factory: Subject) -> bool:
        """Whether it uses what changed itself, and not only by way of a model."""
        called = {name for edit in self.edited.values() for name in edit.methods}
        return not self.distance(factory) or not called.isdisjoint(self.words(factory.new))

    def distance(self, subject: Subject) -> int:
        return self.reached.get(subject.new.path, {}).get(subject.new.text, 0)

    def words(self, name: Name) -> set[str]:
        """The words in a definition, and in the functions and values of its file that it uses."""
        script = self.script(self.change.new, name.path)
        found, waiting = set[str](), [name.text]
        for each in waiting:
            fresh = script.uses(each) - found if script else set()
            found |= fresh
            waiting += [word for word in fresh if script and not self._is_model(script, word)]
        return found - {name.text}
