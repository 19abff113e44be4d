"""`npumatrix diff`."""

from pathlib import Path

import click

from npumatrix.api import reading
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
    help="markdown suits a job summary.",
)
def command(
    old: str, new: str, config_file: Path | None, results_folder: Path | None, waivers_file: Path | None, form: str
) -> int:
    """Compare two runs, or two environments.

    It exits 1 on a regression: a test that newly fails, is skipped, vanishes or loses its proof, or a lost environment.

    OLD and NEW are each a run, RUN:ENV, or an environment of the latest run. As OLD, "previous" is the last complete
    run that is comparable with NEW.
    """
    results = common.results_at(results_folder, config_file)
    found = reading.diff(old, new, results=results.root, waivers=waivers_file)
    common.show(changes.render(found, form, changes.about(found)))
    return found.exit_status
