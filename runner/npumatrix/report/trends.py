"""What `history` prints: since when each cell has failed, the causes, and the flaky tests."""

from collections.abc import Sequence

from npumatrix.base import layout
from npumatrix.messages import parts
from npumatrix.messages.translation import tr
from npumatrix.report import tasks, wording
from npumatrix.store.run import Run
from npumatrix.verdict.causes.listing import causes_of
from npumatrix.verdict.cells.table import Table
from npumatrix.verdict.changes.history import History

_STATUSES_SHOWN = 8
_Rows = list[Sequence[str]]


def render(table: Table, history: History) -> str:
    opening = parts.sentences(tr("Up to {run}", run=table.run.header.id), wording.banner(table.run))
    return "\n\n".join([opening, _failing(table, history), _causes(table), _flaky(table.run, history)])


def _failing(table: Table, history: History) -> str:
    rows: _Rows = []
    for cell in table.cells:
        if cell.status == "fail":
            since = history.failing_since(cell) or table.run.header.id
        elif cell.status == "error":
            since = tr("(could not run)")
        else:
            continue
        before = " ".join(tr(past.status) for past in history.of(cell)[-_STATUSES_SHOWN:])
        rows.append((cell.api, cell.env, since, before))
    if not rows:
        return tr("No cell is failing.")
    return layout.grid(rows, (tr("Failing"), tr("Environment"), tr("Since"), tr("Before, oldest first")))


def _causes(table: Table) -> str:
    rows: _Rows = []
    for cause in causes_of(table):
        since = tasks.onset(cause) or tr("new")
        rows.append((cause.id, cause.origin, str(len(cause.tests)), ", ".join(cause.envs), since, cause.summary))
    if not rows:
        return tr("No test is failing.")
    return layout.grid(rows, (tr("Cause"), tr("Origin"), tr("Results"), tr("Environments"), tr("Since"), tr("Message")))


def _flaky(run: Run, history: History) -> str:
    counts = history.flaky.copy()
    counts.update((test.env, test.id) for test in run.flaky)
    if not counts:
        return tr("No test has been flaky.")
    rows = [(test, env, str(count)) for (env, test), count in counts.most_common()]
    return layout.grid(rows, (tr("Flaky"), tr("Environment"), tr("Runs")))
