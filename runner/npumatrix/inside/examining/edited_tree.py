"""A tree in which a few files differ, for one process.

It is made of links, and the process moves there after its fork. A real copy would have another PYTHONPATH, and so
would need a server of its own, and another import of torch.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from .. import wire


def move_into(task: wire.RunTests) -> None:
    """Make the tree that a task's `edits` describe, and let it take the place of the task's own."""
    original, edited = Path(task.root), Path(task.work, "edited", "tree")
    # The test file must be no link, since a file finds its neighbours by its real path.
    contents = {task.file: os.fsdecode((original / task.file).read_bytes()), **task.edits}
    _write(original, edited, {Path(path): text for path, text in contents.items()})
    (edited.parent / "pytest.ini").write_text("[pytest]\n")

    def moved(path: str) -> str:
        return str(edited / Path(path).relative_to(original)) if Path(path).is_relative_to(original) else path

    sys.path[:] = map(moved, sys.path)
    if "PYTHONPATH" in os.environ:
        os.environ["PYTHONPATH"] = os.pathsep.join(map(moved, os.environ["PYTHONPATH"].split(os.pathsep)))
    os.chdir(moved(os.getcwd()))
    task.root = str(edited)


def _write(original: Path, edited: Path, contents: Mapping[Path, str | None]) -> None:
    folders = {folder for path in contents for folder in path.parents}
    for folder in sorted(folders):
        (edited / folder).mkdir(parents=True, exist_ok=True)
        for entry in (original / folder).glob("*"):
            path = folder / entry.name
            if path not in folders and path not in contents and entry.name != "__pycache__":
                (edited / path).symlink_to(entry)
    for path, text in contents.items():
        if text is not None:
            (edited / path).write_bytes(os.fsencode(text))
