"""`hf://org/name[@revision][/file]`, fetched by huggingface_hub into its own cache."""

from __future__ import annotations

import functools
import glob
import posixpath
import re
from pathlib import Path
from urllib.parse import unquote

from ckptfix.errors import BadInput

_ADDRESS = re.compile(r"hf://?([^/@]+/[^/@]+)(?:@(refs/\w+/[^/]+|[^/]+))?(?:/(.*))?")
_CONFIGS = ("config.json", "model_config.json")
_OTHER_RUNTIMES = (".h5", ".msgpack", ".ot", ".onnx", ".onnx_data", ".tflite", ".gguf", ".mlmodel")
_PICKLED = (".bin", ".pt", ".pth", ".ckpt")


@functools.cache  # One run surveys a checkpoint and then rewrites it, at the same commit.
def download(address: str) -> Path:
    match = _ADDRESS.fullmatch(address)
    if not match:
        raise BadInput(address, "it names no repository", "write hf://org/name[@revision][/file]")
    repository, revision, inside = match[1], match[2] and unquote(match[2]), match[3] or ""
    try:
        import huggingface_hub as hub
        import huggingface_hub.constants
    except ImportError as error:
        remedy = "install it with pip install 'ckptfix[hub]'"
        raise BadInput(address, "reading from the hub needs huggingface_hub", remedy) from error
    try:
        names = (
            []
            if hub.constants.HF_HUB_OFFLINE
            else hub.list_repo_files(repository, revision=revision)
        )
        wanted = [glob.escape(name) for name in _wanted(names, inside.strip("/"))]
        snapshot = hub.snapshot_download(repository, revision=revision, allow_patterns=wanted)
    except Exception as error:  # Its errors and its HTTP client's share no narrower base.
        reason = next(iter(str(error).strip().splitlines()), type(error).__name__)
        remedy = "check the name, the revision, your connection and your access to it"
        raise BadInput(address, f"cannot download it: {reason}", remedy) from error
    path = Path(snapshot, inside)
    if ".." in Path(inside).parts or not path.exists():
        raise BadInput(address, f"the repository has no '{inside}'", "check the file's name")
    return path


def _wanted(names: list[str], inside: str) -> list[str]:
    """A file with its configs; or a folder, without the same weights in other formats."""
    if inside in names:
        return [inside, *(posixpath.join(posixpath.dirname(inside), name) for name in _CONFIGS)]
    names = [name for name in names if name.startswith(inside and f"{inside}/")]
    has_safetensors = any(name.endswith(".safetensors") for name in names)
    unwanted = _OTHER_RUNTIMES + (_PICKLED if has_safetensors else ())
    return [name for name in names if not name.removesuffix(".index.json").endswith(unwanted)]
