"""Finds the docs of one torch version in a checkout."""

import re
from pathlib import Path

# Where a checkout of torch_npu keeps the folders of all versions: on master, and on release branches.
FOLDERS = ("docs/zh/api/native_api", "docs/zh/native_apis")
_RELEASE = re.compile(r"(\d+)\.(\d+)(?:\.(\d+))?")


def holds_docs(root: Path) -> bool:
    """Return whether `root` has the docs of any version."""
    return any(any(parent.glob("pytorch_*")) for parent in _parents(root))


def version_folder(root: Path, torch_version: str) -> Path | None:
    """Return a version's folder. `root` is a checkout, or the folder that holds those of all versions."""
    release = _RELEASE.match(torch_version)
    if release is None:
        return None
    name = "pytorch_" + "-".join(release.groups(default="0"))
    for parent in _parents(root):
        if (parent / name).is_dir():
            return parent / name
    return None


def _parents(root: Path) -> list[Path]:
    return [*(root / folder for folder in FOLDERS), root]
