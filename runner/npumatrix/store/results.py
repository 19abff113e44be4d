"""The results folder: naming and finding runs."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self

from npumatrix.base import files
from npumatrix.base.errors import SetupError, UsageError, suggestion
from npumatrix.base.language import for_reader
from npumatrix.config.project import Project
from npumatrix.store import journal
from npumatrix.store.events import Started

LATEST, PREVIOUS = "latest", "previous"
# In a run's folder: a line for each sign-off. A rehearsal adds none.
SIGNED = "signoffs.jsonl"
# In the results folder: the id of the newest run that was ever pruned.
_PRUNED = ".pruned"
# In the results folder, followed by a matrix's name: why its last run could not start.
_NOT_STARTED = ".not-started-"
_ID = re.compile(r"\d{8}-\d{6}-\d{6}")
_ID_FORMAT = "%Y%m%d-%H%M%S-%f"
_TICK = timedelta(microseconds=1)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


class Results:
    """A folder of runs. Their ids sort in the order in which the runs started."""

    def __init__(self, root: Path, matrix: Path | None = None) -> None:
        """Several matrices may share a folder. With `matrix`, only its runs are the latest, previous or pruned."""
        self.root = root.absolute()
        self.matrix = matrix

    @classmethod
    def of(cls, project: Project) -> Self:
        return cls(project.results_folder, project.named_matrix)

    def create(self) -> Path:
        """Make an empty folder for a new run."""
        latest = self.root / LATEST
        if latest.exists() and not _has_journal(latest):
            raise UsageError(
                "{latest} is not a run, and would be replaced. Move it, or choose another --results.", latest=latest
            )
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
            raise UsageError(
                "cannot write to {root}: {reason}. Choose another --results.", root=self.root, reason=error.strerror
            ) from None

    def _next_moment(self) -> datetime:
        """Return the time now or, if the clock has been set back, the moment after the newest run's."""
        moment = datetime.now(UTC)
        for folder in self._folders()[-1:]:
            with suppress(ValueError, OverflowError):  # a folder may only look like a run's
                moment = max(moment, datetime.strptime(folder.name, _ID_FORMAT).replace(tzinfo=UTC) + _TICK)
        return moment

    def note_start(self, header: Started) -> None:
        """Make a new run the latest."""
        latest, draft = self.root / LATEST, self.root / f".{LATEST}-{header.id}"
        draft.symlink_to(header.id)
        # Artifact stores turn the link into a copy of the run.
        if latest.is_dir() and not latest.is_symlink():
            latest.rename(self.root / f".{LATEST}-before-{header.id}")
        draft.replace(latest)
        for mark in self._failed_starts(Path(header.config).name) if header.config else ():
            mark.unlink(missing_ok=True)

    def note_failed_start(self, matrix: Path, why: str) -> None:
        """Record that a run ended before it had a folder, so that the run before it does not pass for it."""
        if runs := self._folders():
            # The name says all that matters, since a full disk may refuse the content.
            with suppress(OSError):
                (self.root / f"{_NOT_STARTED}{runs[-1].name}-{matrix.name}").write_text(why, encoding="utf-8")

    def _failed_starts(self, matrix_name: str = "") -> list[Path]:
        """Return the marks of failed starts, oldest first. Each is named after the run before it, and its matrix."""
        marks = sorted(self.root.glob(f"{_NOT_STARTED}*"))
        return [mark for mark in marks if matrix_name in ("", _ID.split(mark.name, 1)[-1].removeprefix("-"))]

    def _folders(self) -> list[Path]:
        return sorted(folder for folder in self.root.glob("*/") if _ID.fullmatch(folder.name))

    def runs(self) -> list[Path]:
        """Return the folders of the runs of every matrix, oldest first."""
        return list(filter(_has_journal, self._folders()))

    def find(self, name: str) -> Path:
        """Return the folder of a run, given its id, its path, "latest" or "previous"."""
        if not name.strip():
            raise UsageError('the name of a run is empty. Give its id, its folder, "latest" or "previous".')
        if name == PREVIOUS:
            earlier = list(filter(self.is_of_matrix, self.before(self.find(LATEST))))
            if not earlier:
                raise UsageError(
                    "{root} holds no run before the latest. Name another run, or its folder.", root=self.root
                )
            return earlier[-1]
        if name == LATEST and self.root.exists():
            return self._latest()
        for folder in (self.root / name, Path(name)):
            if folder.name == LATEST and folder.is_symlink():
                return Results(folder.parent, self.matrix)._latest()
            if (folder / journal.NAME).is_file():
                return folder.resolve()
        runs = self.runs()
        if not runs:
            raise self._holds_none(name)
        raise UsageError(
            'no run "{name}" in {root}.{hint}',
            name=name,
            root=self.root,
            hint=suggestion(name, (run.name for run in runs[-5:])),
        )

    def _holds_none(self, name: str) -> UsageError:
        none = for_reader("none of {matrix}", matrix=self.matrix) if self.matrix else for_reader("no run")
        return UsageError(
            'no run "{name}": {root} holds {none}. Start one, or name its folder with --results.',
            name=name,
            root=self.root,
            none=none,
        )

    def _latest(self) -> Path:
        """Return the newest run. If a newer one was started and left nothing, no older one may answer for it."""
        link = self.root / LATEST
        by_id = {run.name: run for run in self.runs()}
        if _has_journal(link):  # it may be a copy, and the only run here
            by_id.setdefault(_id_of(link.resolve()), link)
        newest = next((run for run in sorted(by_id, reverse=True) if self.is_of_matrix(by_id[run])), None)
        if newest is None:
            raise self._holds_none(LATEST)
        if why := self._lost_since(newest, by_id):
            raise SetupError(
                "a newer run than {newest} was started, but has no results: {why}\nStart it again, or name the "
                "older run: {newest}.",
                newest=newest,
                why=why,
            )
        return by_id[newest].resolve()

    def _lost_since(self, run_id: str, runs: dict[str, Path]) -> str:
        """Say what became of a later start that left no run, if there was one."""
        for mark in reversed(self._failed_starts(self.matrix.name if self.matrix else "")):
            if mark.name.removeprefix(_NOT_STARTED) > run_id:
                return mark.read_text(encoding="utf-8", errors="replace") or for_reader(
                    "it could not write to the disk."
                )
        for folder in self._folders()[-1:]:
            if folder.name > max(runs):
                return for_reader("{folder} has no journal, or an empty one.", folder=folder)
        link = self.root / LATEST
        if link.is_symlink() and not link.exists() and link.readlink().name > max(runs):
            return for_reader("{run} has been removed.", run=link.readlink())
        return ""

    def is_of_matrix(self, run: Path) -> bool:
        """Whether a run may be of the matrix that was named. An import has no matrix, and may be of any."""
        header = header_if_readable(run) if self.matrix else None
        if not (self.matrix and header and header.config):
            return True
        own = matrix_file_of(header, run)
        if own and self.matrix.exists():
            return own.samefile(self.matrix)
        return Path(header.config).name == self.matrix.name

    def before(self, folder: Path) -> list[Path]:
        """Return the runs that started before this one, oldest first."""
        run_id = _id_of(folder)
        return [run for run in self.runs() if run.name < run_id]

    def note_pruned(self, run_id: str) -> None:
        files.write(self.root / _PRUNED, max(run_id, self.last_pruned()))

    def last_pruned(self) -> str:
        """Return the id of the newest run that was ever pruned, or "". History before it has gaps."""
        try:
            return (self.root / _PRUNED).read_text(errors="replace").strip()
        except OSError:
            return ""


def matrix_file_of(header: Started, run: Path) -> Path | None:
    """Return where a run's matrix is today. It may have been moved or copied together with the results folder."""
    recorded = Path(header.config)
    beside = run.parent.parent / recorded.name
    at_home = Project(recorded).results_folder / header.id
    is_copy = at_home.exists() and not at_home.samefile(run)
    places = (beside, recorded) if is_copy else (recorded, beside)
    return next(filter(Path.is_file, places), None)


def _has_journal(folder: Path) -> bool:
    try:
        return (folder / journal.NAME).stat().st_size > 0
    except OSError:
        return False


def header_if_readable(run: Path) -> Started | None:
    try:
        return journal.read_header(run)
    except UsageError:
        return None


def _id_of(run: Path) -> str:
    # A copy of a run, such as a `latest` from an artifact store, has its id only inside it.
    return run.name if _ID.fullmatch(run.name) else journal.read_header(run).id
