from pathlib import Path

import click

from npumatrix.cli import common
from npumatrix.text import counted


@click.command("prune")
@common.config_option
@common.results_option
@click.option(
    "--keep", type=click.IntRange(min=1), required=True, metavar="N", help="How many of the newest runs stay."
)
def command(config_file: Path | None, results_folder: Path | None, keep: int) -> None:
    """Remove old runs. One that is signed off, or still going, always stays."""
    removed = common.results_at(results_folder, config_file).prune(keep)
    common.show("\n".join([*(run.name for run in removed), f"Removed {counted(len(removed), 'run')}."]))
