"""The results folder: naming, finding and retiring runs."""

import os
import re
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

import msgspec

from npumatrix import files
from npumatrix.errors import UsageError, suggestion
from npumatrix.locks import is_held
from npumatrix.store import journal

LATEST, PREVIOUS = "latest", "previous"
SIGNED = "signoffs.jsonl"
# Nothing else in the folder is a run, and so nothing else is ever pruned.
_ID = re.compile(r"\d{8}-\d{6}-\d{6}")
T = TypeVar("T")


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


class Results:
    def __init__(self, root: Path) -> None:
        self.root = root.absolute()

    def create(self) -> Path:
        """Ids sort by time."""
        try:
            if not self.root.exists():
                files.write(self.root / ".gitignore", "*\n")
            while True:
                folder = self.root / datetime.now(UTC).strftime("%Y%m%d-%H%M%S-%f")
                with suppress(FileExistsError):
                    folder.mkdir()
                    return folder
        except OSError as error:
            raise UsageError(f"cannot write to {self.root}: {error.strerror}. Choose another --results.") from None

    def point_latest_at(self, folder: Path) -> None:
        draft = self.root / f".{LATEST}-{folder.name}"
        draft.symlink_to(folder.name)
        # Artifact stores turn the link into a copy of the run.
        if (self.root / LATEST).is_dir() and not (self.root / LATEST).is_symlink():
            (self.root / LATEST).rename(self.root / f".{LATEST}-before-{folder.name}")
        draft.replace(self.root / LATEST)

    def runs(self) -> list[Path]:
        """Oldest first."""
        folders = (path.parent for path in self.root.glob(f"*/{journal.NAME}"))
        return sorted(folder for folder in folders if _ID.fullmatch(folder.name))

    def find(self, name: str) -> Path:
        if name == PREVIOUS:
            earlier = self.before(self.find(LATEST))
            if not earlier:
                raise UsageError(f"{self.root} holds no run before the latest.")
            return earlier[-1]
        for folder in (self.root / name, Path(name)):
            if (folder / journal.NAME).is_file():
                return folder.resolve()
        runs = self.runs()
        if not runs:
            raise UsageError(f'no run "{name}": {self.root} holds none. Start one, or name its folder with --results.')
        if name == LATEST and not os.path.lexists(self.root / LATEST):
            return runs[-1].resolve()
        raise UsageError(f'no run "{name}" in {self.root}.{suggestion(name, (run.name for run in runs[-5:]))}')

    def before(self, folder: Path) -> list[Path]:
        return [run for run in self.runs() if run.name < folder.name]

    def prune(self, keep: int) -> list[Path]:
        """Remove all but the newest runs. One that is signed off, or still going, stays."""
        old = self.runs()[:-keep]
        removed = [run for run in old if not (run / SIGNED).exists() and not is_held(run / journal.NAME)]
        for run in removed:
            files.remove(run)
        return removed


def read_report(folder: Path, shape: type[T]) -> T | None:
    """The parts of a run's report.json that `shape` names. History is a convenience, so damage is no error."""
    try:
        return msgspec.json.decode((folder / "report.json").read_bytes(), type=shape)
    except (OSError, ValueError, msgspec.DecodeError):
        return None
