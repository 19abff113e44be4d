"""What earlier runs said: since when a cell has failed, and which tests are flaky."""

import sys
from collections import Counter, defaultdict
from collections.abc import Container, Mapping, Sequence
from itertools import repeat
from pathlib import Path
from typing import NamedTuple, Self, get_args

from npumatrix.messages.translation import tr
from npumatrix.store.events import Column, Selection, Started
from npumatrix.store.results import Results, header_if_readable
from npumatrix.store.run import Run
from npumatrix.verdict import status
from npumatrix.verdict.cells.table import Cell
from npumatrix.verdict.cells.words import Status
from npumatrix.verdict.changes import baseline, nights
from npumatrix.verdict.changes.nights import Night

# How many earlier runs a report looks at.
WINDOW = 30
_WITHOUT_FAILURE = ("pass", "unproven", "unsupported")


class EarlierStatus(NamedTuple):
    run: str
    status: str


class History:
    """The earlier statuses of each cell. A run on another kind of device says nothing about it."""

    def __init__(
        self,
        runs: Sequence[Path],
        selection: Selection,
        columns: Mapping[str, Column] | None = None,
        *,
        has_older: bool = False,
        comparable: Container[Path] = (),
    ) -> None:
        """Read `runs`, which come oldest first.

        `selection` and `columns` are those of the run whose history this is. `has_older` says that there were runs
        before these. Those that are `comparable` become its `nights`.
        """
        self._selection = selection
        self._columns = columns or {}
        self._has_older = has_older
        # (Environment, test) -> in how many runs it passed only on a retry.
        self.flaky: Counter[tuple[str, str]] = Counter()
        # By environment and device, what each earlier run said of each API. All that it gave one status share an entry.
        self._said: dict[tuple[str, str], list[dict[str, EarlierStatus]]] = defaultdict(list)
        # Those that were meant to test the same things as this run.
        self.nights: list[Night] = []
        for folder in runs:
            if night := nights.read(folder):
                self._add(night)
                if folder in comparable and not status.is_narrower(selection, night.selection):
                    self.nights.append(night)

    @classmethod
    def before(cls, run: Run, window: int = WINDOW) -> Self:
        """Read the last `window` runs of the same matrix that came before `run` in its folder."""
        results = Results(run.folder.parent)
        last_pruned = results.last_pruned()
        has_older = bool(last_pruned)
        chosen: dict[Path, Started] = {}
        for folder in reversed(results.before(run.folder)):
            # A run that pruning spared has a gap after it, in which anything may have happened.
            if folder.name < last_pruned:
                break
            header = header_if_readable(folder)
            if not header or not baseline.is_of_same_matrix(header, run.header):
                continue
            if len(chosen) == window:
                has_older = True
                break
            chosen[folder] = header
        comparable = {folder for folder, header in chosen.items() if baseline.is_comparable(header, run.header)}
        return cls(sorted(chosen), run.header.selection, run.header.columns, has_older=has_older, comparable=comparable)

    def _add(self, night: Night) -> None:
        if night.selection.disabled_only != self._selection.disabled_only:
            return  # the two runs have no test in common
        for env, test in night.flaky:
            if env not in self._columns or self._columns[env].device == night.devices[env]:
                self.flaky[env, test] += 1
        # A run of fewer tests can show that a cell fails, but not that it has recovered.
        can_show_recovery = not status.is_narrower(night.selection, self._selection)
        for env, by_status in night.statuses.items():
            said: dict[str, EarlierStatus] = {}
            for name, apis in by_status.items():
                apis[:] = map(sys.intern, apis)
                if name in get_args(Status) and (name == "fail" or can_show_recovery):
                    said |= dict.fromkeys(apis, EarlierStatus(night.run, name))
            self._said[env, night.devices[env]].append(said)

    def of(self, cell: Cell) -> list[EarlierStatus]:
        """Return a cell's earlier statuses, oldest first."""
        return list(filter(None, map(dict.get, self._said.get((cell.env, cell.device), ()), repeat(cell.api))))

    def failing_since(self, cell: Cell) -> str:
        """Return the earlier run in which a failing cell first failed, since its tests last passed. "" if none.

        A run in which its tests could not run is never named. Where the failures may go back further than this
        history does, the answer is "at least RUN".
        """
        if cell.status != "fail":
            return ""
        since = ""
        for past in reversed(self.of(cell)):
            if past.status in _WITHOUT_FAILURE:
                return since
            if past.status == "fail":
                since = past.run
        if since and self._has_older:
            return tr("at least {run}", run=since)
        return since
