from pathlib import Path

import click

from npumatrix.base import language
from npumatrix.base.errors import UsageError, require_known
from npumatrix.cli import common
from npumatrix.report import gaps as rendering
from npumatrix.verdict.cells import totals
from npumatrix.verdict.cells.gaps import gaps
from npumatrix.verdict.cells.stored import table_of


@click.command("gaps")
@common.run_argument
@common.config_option
@common.results_option
@common.envs_option
@click.option(
    "--module",
    "modules",
    multiple=True,
    metavar="NAME",
    help="Show only this module, such as torch.nn. Can be repeated.",
)
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "csv"]),
    default="text",
    show_default=True,
    help="Print a list to read, or CSV for a spreadsheet.",
)
def command(
    run_name: str,
    config_file: Path | None,
    results_folder: Path | None,
    envs: tuple[str, ...],
    modules: tuple[str, ...],
    form: str,
) -> None:
    """List the documented APIs that have no test.

    The APIs are grouped by module. Those that are tested on only some branches are listed too, and so are those whose
    tests do not notice a wrong result. The run's matrix must have a [surface] table.

    RUN is a run's id, its folder, "latest" (the default) or "previous".
    """
    run = common.load_run(run_name, results_folder, config_file)
    if run.plan is None or not any(run.plan.surface.values()):
        raise UsageError(
            "Run {run} has no list of the documented APIs. "
            "Run a matrix that has a [surface] table, such as nightly.toml.",
            run=run.header.id,
        )
    table = table_of(run)
    require_known("environment", envs, table.envs, "--env")
    require_known("module", modules, totals.by_module(table), "--module")
    found = [gap for gap in gaps(table, envs or table.envs) if not modules or gap.module in modules]
    if form == "csv":
        common.show(rendering.as_csv(found))
        return
    with language.of_reader():
        common.show(rendering.as_text(run, found))
