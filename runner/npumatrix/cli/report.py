from pathlib import Path

import click

from npumatrix.base import language
from npumatrix.base.errors import require_known
from npumatrix.base.layout import Screen
from npumatrix.cli import common
from npumatrix.report import data, disabled_list, folder, markdown, page, pull_request, terminal
from npumatrix.verdict import status
from npumatrix.verdict.cells.table import Table
from npumatrix.verdict.changes.history import History


@click.command("report")
@common.run_argument
@common.config_option
@common.results_option
@common.envs_option
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "markdown", "csv", "json", "html", "pr", "disabled", "disabled-ids"]),
    default="table",
    show_default=True,
    help=(
        "The output format. pr is the text to paste into a pull request, and is in Chinese unless you choose a "
        "language. disabled and disabled-ids give the tests that met a limit of the device, as entries for "
        "torch_npu's lists of disabled tests."
    ),
)
@click.option(
    "--all",
    "everything",
    is_flag=True,
    help="Show every row, even of a large table. This applies to the formats table, markdown and pr.",
)
def command(
    run_name: str,
    config_file: Path | None,
    results_folder: Path | None,
    envs: tuple[str, ...],
    form: str,
    everything: bool,
) -> int:
    """Print the report of a stored run.

    The exit status is the same as that of the run or, with --env, of those environments alone.

    RUN is a run's id, its folder, "latest" (the default) or "previous".
    """
    run = common.load_run(run_name, results_folder, config_file)
    require_known("environment", envs, run.header.columns, "--env")
    folder.refresh(run)
    run = run.only(envs) if envs else run
    table = Table(run)
    for_programs = {
        "csv": data.report_csv,
        "json": data.report_json,
        "disabled": disabled_list.by_name,
        "disabled-ids": disabled_list.by_id,
    }
    for_people = {
        "table": lambda: terminal.render(table, everything=everything, screen=Screen.of_terminal()) + "\n",
        "markdown": lambda: markdown.render(table, everything=everything),
        "html": lambda: "".join(page.render(table, History.before(run))),
        "pr": lambda: pull_request.render(table, language.chosen(default=pull_request.LANGUAGE), everything=everything),
    }
    if form in for_programs:
        click.echo(for_programs[form](table), nl=False)
    else:
        with language.of_reader():
            click.echo(for_people[form](), nl=False)
    if form.startswith("disabled"):
        with language.of_reader():
            common.say("\n".join(disabled_list.notes(table, by_name=form == "disabled")))
    return status.exit_status(run)
