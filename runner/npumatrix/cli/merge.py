"""`npumatrix merge`."""

from pathlib import Path

import click

from npumatrix.api import reading
from npumatrix.cli import common
from npumatrix.store.merging import merge
from npumatrix.store.run import Run
from npumatrix.verdict.waivers import waivers_file as waivers


@click.command("merge")
@click.argument("runs", nargs=-1, required=True, metavar="RUN...", shell_complete=common.complete_run)
@common.config_option
@common.results_option
@common.waivers_option
def command(
    runs: tuple[str, ...], config_file: Path | None, results_folder: Path | None, waivers_file: Path | None
) -> int:
    """Merge the runs of `run --shard` into one run.

    Give the id or the folder of each shard's run. If a shard is missing, the merged run is incomplete.
    """
    shards = [Run.load(common.results_at(results_folder, config_file).find(name)) for name in runs]
    first = shards[0].header
    accepted = waivers.load(waivers_file, [*first.matrix, *first.columns]) if waivers_file else []
    merged = merge(shards, common.results_at(results_folder, config_file), common.command_line())
    return common.show_run(reading.conclude(merged, accepted))
