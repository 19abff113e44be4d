import itertools
import os
import re
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from npumatrix.api import running
from npumatrix.api.reading import RunReport
from npumatrix.api.request import RunRequest, parse_budget
from npumatrix.base import language, stopping
from npumatrix.base.errors import Exit, NpumatrixError, UsageError
from npumatrix.base.language import for_reader
from npumatrix.cli import common, overrides
from npumatrix.config.overrides import absolute
from npumatrix.config.project import Project
from npumatrix.execute.debugging import Terminal
from npumatrix.plan.jobs import Debugging
from npumatrix.plan.trees import clones
from npumatrix.report.progress import Progress
from npumatrix.store.events import Selection
from npumatrix.store.results import LATEST

if TYPE_CHECKING:
    from npumatrix.api.watching import Watch


def _shard(_: click.Context, __: click.Parameter, written: str | None) -> tuple[int, int] | None:
    if written is None:
        return None
    found = re.fullmatch(r"(\d{1,4})/(\d{1,4})", written)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise click.BadParameter(for_reader("write I/N with I from 1 to N, as in 2/4."))
    return int(found[1]), int(found[2])


def _wheels(_: click.Context, __: click.Parameter, written: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(absolute, written))


@click.command("run")
@click.argument("targets", nargs=-1, metavar="[FILE_OR_NODE_ID]...", type=click.Path(readable=False))
@common.config_option
@common.results_option
@common.envs_option
@overrides.source_option
@overrides.ref_option
@click.option(
    "--wheel",
    "wheels",
    multiple=True,
    metavar="FILE",
    callback=_wheels,
    type=click.Path(dir_okay=False),
    help="Test this torch_npu wheel, in the environments of its torch version. Can be repeated.",
)
@common.only_option("--suite", "suite", common.complete_suite)
@click.option(
    "--api",
    "apis",
    multiple=True,
    metavar="GLOB",
    shell_complete=common.complete_api,
    help=(
        "Test only the APIs that match this name or glob. "
        "For a file that is in no suite, this names the APIs that the file tests. Can be repeated."
    ),
)
@common.keyword_option
@click.option(
    "--changed",
    is_flag=False,
    flag_value=clones.AUTO,
    metavar="[REF]",
    help=(
        "Run only the tests that your commits since REF and your uncommitted changes can affect. "
        "With --ref, run those that the commits of that ref can affect.  [default: the version's branch]"
    ),
)
@click.option(
    "--overlay",
    is_flag=True,
    help="Apply your named or changed test files to the branch of every version, and run them there.",
)
@click.option(
    "--rerun-failed",
    is_flag=False,
    flag_value=LATEST,
    metavar="[RUN]",
    shell_complete=common.complete_run,
    help="Start a new run of only the tests that failed or did not run in RUN.  [default: latest]",
)
@click.option(
    "--resume",
    is_flag=False,
    flag_value=LATEST,
    metavar="[RUN]",
    shell_complete=common.complete_run,
    help="Continue an unfinished RUN, and run only the tests that have no result yet.  [default: latest]",
)
@overrides.device_option
@click.option(
    "--isolation",
    type=click.Choice(["venv", "container"]),
    help="Run the tests in venvs or in containers, whatever the matrix sets.",
)
@click.option(
    "-j",
    "--jobs",
    type=click.IntRange(min=1),
    metavar="N",
    help="The number of jobs to run at the same time.  [default: one per chip, or on the CPU one per core, up to 16]",
)
@click.option(
    "--budget",
    metavar="TIME",
    help="End the run within this time, such as 90m or 6h. `--resume` runs the tests that are left.",
)
@click.option(
    "--triage",
    is_flag=True,
    help="At the end, do what `npumatrix triage` does. Once a test has failed, a sixth of the budget is kept for that.",
)
@click.option(
    "--shard",
    metavar="I/N",
    callback=_shard,
    help="Split the jobs into N shards, and run only shard I. `npumatrix merge` combines the results.",
)
@click.option(
    "--durations",
    multiple=True,
    metavar="RUN",
    shell_complete=common.complete_run,
    help=(
        "Balance the shards by the test durations of this earlier run. Give every shard the same value. "
        "Can be repeated."
    ),
)
@click.option("--ray", "ray_address", metavar="ADDRESS", help="Run the jobs on this Ray cluster.")
@click.option(
    "--disabled-only",
    is_flag=True,
    help="Run only the disabled tests, and list the entries that can be removed from the disabled list.",
)
@click.option(
    "--dry-run",
    is_flag=True,
    help="Show the environments, the test files and the APIs that they test, without running anything.",
)
@click.option("-x", "--exitfirst", "exit_first", is_flag=True, help="Stop at the first failure.")
@click.option("-s", "show_output", is_flag=True, help="Show what the tests print, as they print it.")
@click.option("--pdb", is_flag=True, help="Start Python's debugger where a test fails.")
@click.option("--watch", is_flag=True, help="Keep torch imported, and run the tests again whenever you save a file.")
@common.waivers_option
@click.option("-v", "--verbose", is_flag=True, help="Also print the run's debug.log as it is written.")
def command(
    config_file: Path | None,
    results_folder: Path | None,
    rerun_failed: str | None,
    resume: str | None,
    jobs: int | None,
    budget: str | None,
    triage: bool,
    durations: tuple[str, ...],
    ray_address: str | None,
    waivers_file: Path | None,
    dry_run: bool,
    exit_first: bool,
    show_output: bool,
    pdb: bool,
    watch: bool,
    verbose: bool,
    **choices: Any,
) -> int:
    """Run the tests and print the version × API table.

    By default, this runs every suite of the matrix in each of its environments. To run only some tests, give their
    files, folders or pytest node ids.
    """
    debugging = Debugging(exit_first, show_output, pdb)
    _refuse_together({"-s": show_output, "--pdb": pdb, "--watch": watch}, {"--ray": ray_address})
    _refuse_together(
        {"--watch": watch},
        {"--resume": resume, "--rerun-failed": rerun_failed, "--budget": budget, "--shard": choices["shard"]},
    )
    request = RunRequest(
        Selection(**{name: value for name, value in choices.items() if value is not None}),
        Project(config_file, results_folder),
        rerun_failed=rerun_failed or "",
        resume=resume or "",
        durations=durations,
        waivers_file=waivers_file,
        jobs=jobs or (1 if debugging.is_asked_for else None),
        budget=None if budget is None else parse_budget(budget),
        triage=triage,
        ray_address=ray_address or "",
        command=common.command_line(),
        debugging=debugging,
    )
    if dry_run:
        with Progress() as progress:
            preview = running.dry_run(request, progress)
        common.show(preview.text)
        return preview.status
    if watch:
        return _watch(request, verbose)
    with stopping.stopping_on_signals():
        report = _run(request, verbose)
    return common.show_run(report)


def _refuse_together(some: dict[str, object], others: dict[str, object]) -> None:
    for one, other in itertools.product(filter(some.get, some), filter(others.get, others)):
        raise UsageError("{one} and {other} do not go together. Choose one.", one=one, other=other)


def _run(request: RunRequest, verbose: bool, watch: "Watch | None" = None) -> RunReport:
    with Progress(request.budget) as progress:
        debugging, selection = request.debugging, request.selection
        # A stray `breakpoint()` must not hold up a nightly job.
        is_attended = os.isatty(0) or debugging.is_asked_for or selection.targets or selection.changed
        if is_attended and not request.ray_address:
            request = replace(request, debugging=replace(debugging, console=Terminal(sys.stdout, progress.silence)))
        # Standard output is for the table, whatever a library prints.
        with redirect_stdout(sys.stderr):
            return running.carry_out(request, progress, verbose=verbose, watch=watch)


def _watch(request: RunRequest, verbose: bool) -> int:
    """Run the tests whenever a file is saved. Return the exit status of the last run."""
    from npumatrix.api.watching import watching

    def on_idle() -> None:
        common.say(for_reader("\nWaiting for you to save a file. Ctrl-C ends this."))

    status: int | None = None
    with stopping.stopping_on_signals(), watching(request, common.say) as watch:
        for again in watch.rounds(on_idle):
            try:
                status = common.show_run(_run(again, verbose, watch))
            except NpumatrixError as error:
                # A mistake in the command stays, but the next save may mend any other.
                if status is None and isinstance(error, UsageError):
                    raise
                with language.of_reader():
                    common.say(str(error))
                status = error.status
    return Exit.INCOMPLETE if status is None else status
