"""`npumatrix prune`."""

from pathlib import Path

import click

from npumatrix.base.errors import SetupError
from npumatrix.base.language import for_reader
from npumatrix.cli import common
from npumatrix.messages import parts
from npumatrix.store import pruning


@click.command("prune")
@common.config_option
@common.results_option
@click.option(
    "--keep", type=click.IntRange(min=1), required=True, metavar="N", help="Keep this many of the newest runs."
)
def command(config_file: Path | None, results_folder: Path | None, keep: int) -> None:
    """Delete old runs.

    The latest run of each matrix is always kept, and so is any run that has been signed off or is still running. With
    -c, only the runs of that matrix are counted and deleted.
    """
    results = common.results_at(results_folder, config_file)
    removed, left = pruning.prune(results, keep)
    for run in removed:
        common.show(run.name)
    common.show(for_reader("Removed {runs}.", runs=parts.RUNS.of(len(removed))))
    if left:
        names = ", ".join(run.name for run in left)
        raise SetupError(
            "could not remove all of {names}. Check who owns the files in {root}.", names=names, root=results.root
        )
