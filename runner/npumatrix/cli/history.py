"""`npumatrix history`."""

from collections.abc import Sequence
from pathlib import Path

import click

from npumatrix.cli import common
from npumatrix.report import terminal, wording
from npumatrix.store.run import Run
from npumatrix.verdict import causes
from npumatrix.verdict.history import History
from npumatrix.verdict.table import Table

_STATUSES_SHOWN = 8
Rows = list[Sequence[str]]


@click.command("history")
@common.run_argument
@common.config_option
@common.results_option
@click.option(
    "--runs", type=click.IntRange(min=1), default=100, show_default=True, help="The number of earlier runs to read."
)
def command(run_name: str, config_file: Path | None, results_folder: Path | None, runs: int) -> None:
    """Show the history of a run's failures.

    This shows when each failing cell began to fail, the causes of the failures, and which tests are flaky.

    RUN is a run's id, its folder, "latest" (the default) or "previous".
    """
    run = common.load_run(run_name, results_folder, config_file)
    history = History.before(run, runs)
    common.show(f"Up to {run.header.id}. {wording.banner(run)}.")
    _show(_failing(run, history), ("Failing", "Environment", "Since", "Before, oldest first"), "No cell is failing.")
    _show(_causes(run), ("Cause", "Results", "Environments"), "No test is failing.")
    _show(_flaky(run, history), ("Flaky", "Environment", "Runs"), "No test has been flaky.")


def _show(rows: Rows, headers: Sequence[str], if_empty: str) -> None:
    common.show(f"\n{terminal.grid(rows, headers) if rows else if_empty}")


def _failing(run: Run, history: History) -> Rows:
    rows: Rows = []
    for cell in Table(run).cells:
        if cell.status == "fail":
            since = history.failing_since(cell) or run.header.id
        elif cell.status == "error":
            since = "(could not run)"
        else:
            continue
        before = " ".join(past.status for past in history.of(cell)[-_STATUSES_SHOWN:])
        rows.append((cell.api, cell.env, since, before))
    return rows


def _causes(run: Run) -> Rows:
    return [(cause.summary, str(len(cause.tests)), ", ".join(cause.envs)) for cause in causes.group(run.troubled)]


def _flaky(run: Run, history: History) -> Rows:
    counts = history.flaky.copy()
    counts.update((test.env, test.id) for test in run.tests if test.flaky)
    return [(test, env, str(count)) for (env, test), count in counts.most_common()]
