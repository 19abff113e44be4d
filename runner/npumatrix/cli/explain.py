from pathlib import Path

import click

from npumatrix.base import language
from npumatrix.base.errors import require_known
from npumatrix.cli import common
from npumatrix.report import explanation
from npumatrix.verdict.cells.table import Table


@click.command("explain")
@click.argument("api", shell_complete=common.complete_api)
@common.run_argument
@common.config_option
@common.results_option
@common.envs_option
def command(
    api: str, run_name: str, config_file: Path | None, results_folder: Path | None, envs: tuple[str, ...]
) -> None:
    """Explain an API's result in the table.

    This lists the tests of the API, how each test was linked to it, and what each test was seen to call.

    RUN is a run's id, its folder, "latest" (the default) or "previous".
    """
    table = Table(common.load_run(run_name, results_folder, config_file))
    require_known("row", [api], table.rows, "API")
    require_known("environment", envs, table.envs, "--env")
    with language.of_reader():
        common.show(explanation.render(table, api, envs or table.envs))
