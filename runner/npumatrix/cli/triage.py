"""`npumatrix triage`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path

import click

from npumatrix.api import triaging
from npumatrix.base import stopping
from npumatrix.cli import common
from npumatrix.report.progress import Progress


@click.command("triage")
@common.run_argument
@common.config_option
@common.results_option
@click.option(
    "--budget",
    metavar="TIME",
    help="End within this time, such as 30m.  [default: a fifth of the time that the run took, and at least 10m]",
)
@click.option(
    "-j", "--jobs", type=click.IntRange(min=1), metavar="N", help="The number of jobs to run at the same time."
)
@click.option("--ray", "ray_address", metavar="ADDRESS", help="Run the jobs on this Ray cluster.")
def command(
    run_name: str,
    config_file: Path | None,
    results_folder: Path | None,
    budget: str | None,
    jobs: int | None,
    ray_address: str | None,
) -> int:
    """Find out whose fault each failure is, and since which commit.

    This runs a few tests of each cause again, stores what they show with the run, and writes its reports again. A
    second triage goes on where the first ended. No outcome changes, and the exit status is that of the run.

    RUN is a run's id, its folder, "latest" (the default) or "previous".
    """
    with redirect_stdout(sys.stderr), Progress() as progress, stopping.stopping_on_signals():
        report = triaging.carry_out(run_name, results_folder, config_file, budget, jobs, ray_address, progress.say)
    return common.show_run(report)
