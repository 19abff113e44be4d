"""Git LFS pointers: small files that stand in a commit for content that is kept elsewhere."""

import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from npumatrix.sources.repository import Repository

_POINTER = re.compile(rb"version https://git-lfs\.github\.com/spec/v1\r?\n(?:.*\n)*?oid sha256:([0-9a-f]{64})\r?\n")
# The format allows no pointer outside these sizes.
_POINTER_SIZES = range(120, 1025)
_STORE = "lfs/objects"


def replace_pointers(root: Path, paths: Iterable[str], repository: Repository | None) -> list[str]:
    """Put the content that a clone has pulled in the place of each pointer below `root`.

    Return the pointers for which there is none.
    """
    unresolved = []
    for path in paths:
        if content_id := _content_id(f"{root}/{path}"):
            stored = _stored(repository, content_id)
            if stored:
                shutil.copyfile(stored, root / path)
            else:
                unresolved.append(path)
    return unresolved


def count_pulled(repository: Repository | None) -> int:
    """Return how many files a clone has pulled."""
    if not repository:
        return 0
    return len(list(repository.git_folder.glob(f"{_STORE}/*/*/*")))


def _content_id(file: str) -> str:
    if os.path.islink(file) or not os.path.isfile(file) or os.path.getsize(file) not in _POINTER_SIZES:
        return ""
    pointer = _POINTER.match(Path(file).read_bytes())
    return pointer[1].decode() if pointer else ""


def _stored(repository: Repository | None, content_id: str) -> Path | None:
    if not repository:
        return None
    stored = repository.git_folder / _STORE / content_id[:2] / content_id[2:4] / content_id
    return stored if stored.is_file() else None
