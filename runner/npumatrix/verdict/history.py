"""What earlier runs said: since when a cell has failed, and which tests are flaky."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from npumatrix.store.events import Selection
from npumatrix.store.results import read_report
from npumatrix.verdict.table import Cell


class _Cell(msgspec.Struct, gc=False):
    api: str
    env: str
    status: str


class _Env(msgspec.Struct):
    device: str


class _Test(msgspec.Struct, frozen=True):
    env: str
    id: str


class _Report(msgspec.Struct):
    envs: dict[str, _Env]
    cells: list[_Cell]
    flaky: list[_Test] = []
    filtered: bool = False
    selection: Selection = Selection()


class Past(NamedTuple):
    run: str
    status: str


class History:
    def __init__(self, runs: Sequence[Path], selection: Selection) -> None:
        """`runs` come oldest first. `selection` is that of the run whose history this is."""
        self._selection = selection
        self.flaky: Counter[tuple[str, str]] = Counter()
        self._cells: dict[tuple[str, str, str], list[Past]] = defaultdict(list)
        for folder in runs:
            if report := read_report(folder, _Report):
                self._add(folder.name, report)

    def _add(self, run: str, report: _Report) -> None:
        self.flaky.update((test.env, test.id) for test in report.flaky)
        entries = {status: Past(run, status) for status in {cell.status for cell in report.cells}}
        alike = not report.filtered or replace(report.selection, envs=self._selection.envs) == self._selection
        for cell in report.cells:
            # A run of other tests can show that a cell fails, but not that it has recovered.
            if cell.status != "n/a" and (cell.status == "fail" or alike):
                self._cells[cell.api, cell.env, report.envs[cell.env].device].append(entries[cell.status])

    def of(self, cell: Cell) -> list[Past]:
        """Runs on another device say nothing about this one."""
        return self._cells.get((cell.api, cell.env, cell.device), [])

    def has_changed(self, cell: Cell) -> bool:
        return bool(past := self.of(cell)) and past[-1].status != cell.status

    def failing_since(self, cell: Cell) -> str:
        """The first run of the cell's present streak without a pass, if that was before this run."""
        since = ""
        for past in reversed(self.of(cell) if cell.status in ("fail", "error") else []):
            if past.status == "pass":
                break
            since = past.run if past.status in ("fail", "error") else since
        return since
