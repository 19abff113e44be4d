from pathlib import Path

import click

from npumatrix.base import language
from npumatrix.base.errors import require_known
from npumatrix.cli import common
from npumatrix.report import explanation
from npumatrix.verdict.causes import listing
from npumatrix.verdict.cells.stored import table_of


@click.command("explain")
@click.argument("api", metavar="API_OR_CAUSE", shell_complete=common.complete_api)
@common.run_argument
@common.config_option
@common.results_option
@common.envs_option
def command(
    api: str, run_name: str, config_file: Path | None, results_folder: Path | None, envs: tuple[str, ...]
) -> None:
    """Explain an API's result in the table, or a cause of failures.

    For an API, this lists its tests, how each test was linked to it, and what each test was seen to call. For the id of
    a cause, it prints a bug report.

    RUN is a run's id, its folder, "latest" (the default) or "previous".
    """
    table = table_of(common.load_run(run_name, results_folder, config_file))
    require_known("environment", envs, table.envs, "--env")
    if table.row(api):
        with language.of_reader():
            common.show(explanation.render(table, api, envs or table.envs))
    elif cause := listing.find(table, api):
        from npumatrix.report import bug_report

        common.show(bug_report.render(table.run, cause, language.chosen()).rstrip())
    else:
        require_known("row", [api], table.rows, "API")
