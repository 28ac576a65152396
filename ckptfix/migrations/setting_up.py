"""`ckptfix init`. Files are edited as text, only ever by insertion, so that comments stay."""

from __future__ import annotations

import json
import re
import shutil
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ckptfix.errors import BadInput
from ckptfix.rewriting.output import staged

PRE_COMMIT, VS_CODE, PYCHARM = (
    ".pre-commit-config.yaml",
    ".vscode/tasks.json",
    ".idea/tools/ckptfix.xml",
)

# The project's own ckptfix also sees the source of the libraries that its models are built from.
_HOOK = """\
- repo: local
  hooks:
    - id: ckptfix
      name: ckptfix
      entry: ckptfix check
      language: system
      pass_filenames: false
      always_run: true
"""

_MATCHER = {
    "owner": "ckptfix",
    "fileLocation": ["autoDetect", "${workspaceFolder}"],
    "pattern": {
        "regexp": r"^(.+?):(\d+):(\d+): (error|warning|info): (.*)$",
        "file": 1,
        "line": 2,
        "column": 3,
        "severity": 4,
        "message": 5,
    },
}
_FILE, _SRC, _DST = "${relativeFile}", "${input:ckptfixSource}", "${input:ckptfixTarget}"
_TASKS = [
    {
        "label": f"ckptfix: {label}",
        "type": "process",
        "command": "ckptfix",
        "args": [*words, "--format", "line"],
        "problemMatcher": _MATCHER,
    }
    for label, words in {
        "check this file against HEAD": ["check", "${file}"],
        "fix a checkpoint of HEAD for this file": ["fix", f"HEAD:{_FILE}", "${file}", _SRC, _DST],
    }.items()
]
_INPUTS = [
    {"id": "ckptfixSource", "type": "promptString", "description": "The checkpoint to read"},
    {"id": "ckptfixTarget", "type": "promptString", "description": "The checkpoint to write"},
]

_TOOL = """\
  <tool name="ckptfix: check this file against HEAD" showInMainMenu="true" showInEditor="true"
      showInProject="true" disabled="false" useConsole="true" synchronizeAfterRun="false">
    <exec>
      <option name="COMMAND" value="$PyInterpreterDirectory$/ckptfix" />
      <option name="PARAMETERS" value="check &quot;$FilePath$&quot; --format line --absolute" />
      <option name="WORKING_DIRECTORY" value="$ProjectFileDir$" />
    </exec>
    <filter>
      <option name="NAME" value="ckptfix" />
      <option name="REGEXP" value="$FILE_PATH$:$LINE$:$COLUMN$" />
    </filter>
  </tool>
"""

_STRING = r'"(?:[^"\\\n]|\\.)*"'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?\*/", re.DOTALL)
_SPARE_COMMA = re.compile(rf"({_STRING})|,(?=\s*[\]}}])")
_TOKEN = re.compile(rf"({_STRING})\s*:\s*\[|{_STRING}|[\[\]{{}}]")


def set_up(top: Path) -> dict[str, str]:
    """What became of each file. If any cannot be edited, none is."""
    editors = {PRE_COMMIT: _with_hook, VS_CODE: _with_tasks, PYCHARM: _with_tool}
    edits = {name: _edited(top / name, name, edit) for name, edit in editors.items()}
    statuses = {}
    for name, content in edits.items():
        path = (top / name).resolve()
        statuses[name] = "unchanged" if not content else "updated" if path.exists() else "created"
        if content:
            path.parent.mkdir(parents=True, exist_ok=True)
            with staged(path, replace=True) as scratch:
                scratch.write_bytes(content)
                if path.exists():
                    shutil.copymode(path, scratch)
    return statuses


def _edited(path: Path, name: str, edit: Callable[[str], str]) -> bytes | None:
    try:
        whole = path.read_bytes().decode() if path.exists() else ""
        text = whole.removeprefix("\N{BYTE ORDER MARK}")
        newline = "\r\n" if text.count("\r\n") == text.count("\n") > 0 else "\n"
        new = edit(text.replace(newline, "\n")).replace("\n", newline)
    except ValueError as error:
        remedy = "correct it, or add what docs/editors.md shows by hand"
        raise BadInput(name, f"cannot add to it: {error}", remedy) from None
    return None if new == text else (whole.removesuffix(text) + new).encode()


def _with_hook(text: str) -> str:
    if re.search(r"(?m)^[^#\n]*\bid:\s*['\"]?ckptfix(?![\w-])", text):
        return text
    text += "\n" * (text[-1:] not in ("", "\n"))
    found = re.search(r"(?m)^['\"]?repos['\"]?:( *\[ *\])?([ \t\r]*(?:#.*)?\n)", text)
    if found is None:
        if re.search(r"(?m)^(?:['\"]?repos\b|[-{\[](?!--))", text):
            raise ValueError("its `repos` is not a list with one item under another")
        return text + "repos:\n" + textwrap.indent(_HOOK, "  ")
    head, rest = text[: found.start()] + "repos:" + found[2], text[found.end() :]
    first = re.match(r"(?:[ \t\r]*(?:#.*)?\n)*( *)(.?)", rest)
    if first and first[2] == "[":
        raise ValueError("its `repos` is not a list with one item under another")
    return head + textwrap.indent(_HOOK, first[1] if first and first[2] == "-" else "  ") + rest


def _blanked(text: str) -> str:
    """JSON with comments as plain JSON, in which everything keeps its place."""
    for extra in (_COMMENT, _SPARE_COMMA):
        text = extra.sub(lambda found: found[1] or re.sub(r"[^\n]", " ", found[0]), text)
    return text


def _with_tasks(text: str) -> str:
    if not _blanked(text).strip():
        text += "\n" * (text[-1:] not in ("", "\n")) + '{\n  "version": "2.0.0"\n}\n'
    for name, items, label in (("tasks", _TASKS, "label"), ("inputs", _INPUTS, "id")):
        data = json.loads(_blanked(text))
        if not isinstance(data, dict) or not isinstance(there := data.get(name, []), list):
            raise ValueError(f"it is not an object with a list of {name}")
        labels = [each.get(label) for each in there if isinstance(each, dict)]
        if missing := [each for each in items if each[label] not in labels]:
            text = _appended(text, name, missing)
    return text


def _appended(text: str, name: str, items: list[Any]) -> str:
    """Add to the end of a list in the outermost object, or add the list to the end of that."""
    bare, indent = _blanked(text), (re.findall(r'(?m)^([ \t]+)"', text) or ["  "])[0]
    depth, is_inside, end = 0, False, 0
    for token in _TOKEN.finditer(bare):
        is_inside |= depth == 1 and token[1] == f'"{name}"'
        depth += token[0].endswith(("[", "{")) - (token[0] in "]}")
        if token[0] in "]}" and depth == is_inside:
            end = token.start()
            break
    members = json.dumps(items if is_inside else {name: items}, indent=indent)[2:-2]
    added = textwrap.indent(members, indent * is_inside)
    last = len(bare[:end].rstrip())
    has_comma = "," in _COMMENT.sub("", text[last:end])
    comma = "," * (bare[last - 1] not in "[{" and not has_comma)
    between = text[last:end].rstrip()
    return f"{text[:last]}{comma}{between}\n{added}\n{indent * is_inside}{text[end:]}"


def _with_tool(text: str) -> str:
    if "ckptfix: check" in text:
        return text
    head, closing, rest = (text or '<toolSet name="ckptfix">\n</toolSet>\n').rpartition(
        "</toolSet>"
    )
    if not closing:
        raise ValueError("it has no toolSet")
    return head + _TOOL + closing + rest
