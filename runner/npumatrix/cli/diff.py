"""`npumatrix diff`."""

from contextlib import nullcontext
from pathlib import Path

import click

from npumatrix.api import reading
from npumatrix.base import language
from npumatrix.cli import common
from npumatrix.report import changes


@click.command("diff")
@click.argument("old", shell_complete=common.complete_run)
@click.argument("new", shell_complete=common.complete_run)
@common.config_option
@common.results_option
@common.waivers_option
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "markdown", "json"]),
    default="table",
    show_default=True,
    help="The output format. Use markdown for the summary of a CI job.",
)
def command(
    old: str, new: str, config_file: Path | None, results_folder: Path | None, waivers_file: Path | None, form: str
) -> int:
    """Compare two runs, or two environments.

    The exit status is 1 if there is a regression: a test now fails, is now skipped, has disappeared or has lost its
    proof, or an environment has been lost.

    OLD and NEW can each be a run, one environment of a run (RUN:ENV), or the name of an environment of the latest run.
    If OLD is "previous", it means the last complete run that is comparable with NEW.
    """
    found = reading.diff(old, new, results=results_folder, config=config_file, waivers=waivers_file)
    with nullcontext() if form == "json" else language.of_reader():
        common.show(changes.render(found, form, changes.about(found)))
    return found.exit_status
