from pathlib import Path

import click

from npumatrix.base import language
from npumatrix.base.errors import require_known
from npumatrix.base.layout import Screen
from npumatrix.cli import common
from npumatrix.store import reports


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
    folder = common.results_at(results_folder, config_file).find(run_name)
    is_outlined = form == "table" and not envs and not everything
    if is_outlined and (folder / reports.REPORT).exists() and (status := common.show_outline(folder)) is not None:
        return status
    return _show(folder, envs, form, everything, is_outlined)


def _show(folder: Path, envs: tuple[str, ...], form: str, everything: bool, is_outlined: bool) -> int:
    # These take longer to import than an outline takes to show.
    from npumatrix.report import data, disabled_list, markdown, page, pull_request, terminal
    from npumatrix.report.opening import open_for_reading
    from npumatrix.verdict import status
    from npumatrix.verdict.cells.stored import table_of
    from npumatrix.verdict.changes.history import History

    run = open_for_reading(folder, with_reports=True)
    if is_outlined and (exit_status := common.show_outline(folder)) is not None:
        return exit_status
    require_known("environment", envs, run.header.columns, "--env")
    run = run.only(envs) if envs else run
    table = table_of(run)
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
