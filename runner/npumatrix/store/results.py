"""The results folder: naming, finding and removing runs."""

import os
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TypeVar

import msgspec

from npumatrix.base import files
from npumatrix.base.errors import UsageError, suggestion
from npumatrix.base.locks import is_held
from npumatrix.store import journal

LATEST, PREVIOUS = "latest", "previous"
# In a run's folder: a line for each sign-off. A rehearsal adds none.
SIGNED = "signoffs.jsonl"
# In the results folder: the id of the newest run that was ever pruned.
_PRUNED = ".pruned"
# Nothing else in the folder is a run, and so nothing else is ever pruned.
_ID = re.compile(r"\d{8}-\d{6}-\d{6}")
_ID_FORMAT = "%Y%m%d-%H%M%S-%f"
_TICK = timedelta(microseconds=1)
T = TypeVar("T")


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


class Results:
    """A folder of runs. Their ids sort in the order in which the runs started."""

    def __init__(self, root: Path) -> None:
        self.root = root.absolute()

    def create(self) -> Path:
        """Make an empty folder for a new run."""
        try:
            if not self.root.exists():
                files.write(self.root / ".gitignore", "*\n")
            moment = self._next_moment()
            while True:
                folder = self.root / moment.strftime(_ID_FORMAT)
                with suppress(FileExistsError):
                    folder.mkdir()
                    return folder
                moment += _TICK
        except OSError as error:
            raise UsageError(f"cannot write to {self.root}: {error.strerror}. Choose another --results.") from None

    def _next_moment(self) -> datetime:
        """Return the time now or, if the clock has been set back, the moment after the newest run's."""
        moment = datetime.now(UTC)
        for run in self.runs()[-1:]:
            with suppress(ValueError, OverflowError):  # a folder may only look like a run's
                moment = max(moment, datetime.strptime(run.name, _ID_FORMAT).replace(tzinfo=UTC) + _TICK)
        return moment

    def point_latest_at(self, folder: Path) -> None:
        latest, draft = self.root / LATEST, self.root / f".{LATEST}-{folder.name}"
        draft.symlink_to(folder.name)
        # Artifact stores turn the link into a copy of the run.
        if latest.is_dir() and not latest.is_symlink():
            latest.rename(self.root / f".{LATEST}-before-{folder.name}")
        draft.replace(latest)

    def runs(self) -> list[Path]:
        """Return the folders of the runs, oldest first."""
        journals = self.root.glob(f"*/{journal.NAME}")
        return sorted(path.parent for path in journals if _ID.fullmatch(path.parent.name))

    def find(self, name: str) -> Path:
        """Return the folder of a run, given its id, its path, "latest" or "previous"."""
        if name == PREVIOUS:
            earlier = self.before(self.find(LATEST))
            if not earlier:
                raise UsageError(f"{self.root} holds no run before the latest. Name another run, or its folder.")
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
        """Return the runs that started before this one, oldest first."""
        # A copy of a run, such as a `latest` from an artifact store, has its id only inside it.
        run_id = folder.name if _ID.fullmatch(folder.name) else journal.read_header(folder).id
        return [run for run in self.runs() if run.name < run_id]

    def prunable(self, keep: int) -> list[Path]:
        """Return the runs beyond the newest `keep`, but not the latest, nor one that is signed off or still going."""
        latest = (self.root / LATEST).resolve()
        found = []
        for run in self.runs()[:-keep]:
            if run.resolve() != latest and not (run / SIGNED).exists() and not is_held(run / journal.NAME):
                found.append(run)
        return found

    def prune(self, keep: int) -> list[Path]:
        """Remove the runs that are `prunable`, and return those that are really gone."""
        removed = []
        for run in self.prunable(keep):
            if run.is_symlink():
                with suppress(OSError):
                    run.unlink()
            else:
                files.remove(run)
            if not os.path.lexists(run):
                removed.append(run)
        if removed:
            files.write(self.root / _PRUNED, max(removed[-1].name, self.last_pruned()))
        return removed

    def last_pruned(self) -> str:
        """Return the id of the newest run that was ever pruned, or "". History before it has gaps."""
        try:
            return (self.root / _PRUNED).read_text(errors="replace").strip()
        except OSError:
            return ""


def read_report(folder: Path, shape: type[T]) -> T | None:
    """Return the parts of a run's report.json that `shape` names, or None if it is missing or damaged."""
    try:
        return msgspec.json.decode((folder / "report.json").read_bytes(), type=shape)
    except (OSError, ValueError, msgspec.DecodeError):
        return None
