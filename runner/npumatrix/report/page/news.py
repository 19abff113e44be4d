"""What is new since the last comparable run, and the trend over those before it."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from npumatrix.verdict.cells import totals
from npumatrix.verdict.cells.table import Table
from npumatrix.verdict.changes.history import History
from npumatrix.verdict.changes.nights import Night, Score

Direction = Literal["worse", "better", "changed"]

_RED = ("fail", "error")
_TESTS_PASSED = ("pass", "unproven", "unsupported")


class StatusChange(NamedTuple):
    before: str
    direction: Direction


@dataclass
class CellChanges:
    # The run that they are since. None if there is no comparable one.
    night: Night | None = None
    # By API and environment.
    by_cell: dict[tuple[str, str], StatusChange] = field(default_factory=dict)
    # The rows whose tests passed then, and that the table no longer has.
    gone: list[str] = field(default_factory=list)

    @property
    def counts(self) -> Counter[Direction]:
        return Counter(change.direction for change in self.by_cell.values())


def since_last_night(table: Table, history: History) -> CellChanges:
    """Compare each cell's status with that of the last complete night or, if none was, of the last night."""
    nights = [night for night in history.nights if _shared_envs(table, night)]
    if not nights:
        return CellChanges()
    night = next((night for night in reversed(nights) if night.complete), nights[-1])
    envs = _shared_envs(table, night)
    earlier = {(api, env): name for env in envs for name, apis in night.statuses.get(env, {}).items() for api in apis}
    out_of_time = {state.unit.env for state in table.run.left_out}

    changes = CellChanges(night)
    for cell in table.cells:
        before = earlier.get((cell.api, cell.env), "n/a")
        if cell.env in envs and before != cell.status:
            direction = _direction(before, cell.status, out_of_time=cell.env in out_of_time)
            shown = "ran" if cell.is_file and before in _TESTS_PASSED else before
            changes.by_cell[cell.api, cell.env] = StatusChange(shown, direction)
    passed = {api for (api, env), before in earlier.items() if before in _TESTS_PASSED and env in envs - out_of_time}
    changes.gone = sorted(passed - table.rows.keys())
    return changes


def _shared_envs(table: Table, night: Night) -> set[str]:
    return {env for env, score in night.scores.items() if score.device == table.devices.get(env)}


def _direction(before: str, now: str, *, out_of_time: bool) -> Direction:
    if now in _RED:
        return "changed" if before in _RED else "worse"
    # The budget may have left out the very test that failed, or the one that gave the proof.
    if out_of_time and before in (*_RED, *_TESTS_PASSED):
        return "changed"
    if now == "pass" or (now in _TESTS_PASSED and before in _RED):
        return "better"
    if before == "pass" or (before in _TESTS_PASSED and now not in _TESTS_PASSED):
        return "worse"
    return "changed"


def trends(table: Table, history: History) -> dict[str, list[tuple[str, Score]]]:
    """Return when each night began and how it ended, up to this one, for each environment that has an earlier night."""
    run, found = table.run, {}
    for env, counts in totals.by_env(table).items():
        earlier = [(night.started, night.scores[env]) for night in history.nights if env in _shared_envs(table, night)]
        if earlier:
            found[env] = [*earlier, (run.header.time, Score.of(table.devices[env], counts.proven, run.counts[env]))]
    return found
