"""`npumatrix history`."""

from pathlib import Path

import click

from npumatrix.base import language
from npumatrix.cli import common
from npumatrix.report import trends
from npumatrix.verdict.cells.stored import table_of
from npumatrix.verdict.changes.history import History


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
    table = table_of(run)
    with language.of_reader():
        common.show(trends.render(table, history))
