import re
import sys
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from npumatrix import devices, stopping
from npumatrix.cache import Cache
from npumatrix.cli import common, overrides
from npumatrix.config.models import Config
from npumatrix.errors import Exit, UsageError
from npumatrix.execute import pipeline
from npumatrix.execute.hosts import Host, LocalHost
from npumatrix.plan import clones, local_work
from npumatrix.plan.scope import Scope
from npumatrix.report.progress import Progress
from npumatrix.store import journal
from npumatrix.store.events import Selection
from npumatrix.store.results import LATEST, Results
from npumatrix.store.run import Run


def _shard(_: click.Context, __: click.Parameter, written: str | None) -> tuple[int, int] | None:
    if written is None:
        return None
    if not (found := re.fullmatch(r"(\d{1,4})/(\d{1,4})", written)) or not 1 <= int(found[1]) <= int(found[2]):
        raise click.BadParameter("write I/N with I from 1 to N, as in 2/4.")
    return int(found[1]), int(found[2])


@click.command("run")
@click.argument("targets", nargs=-1, metavar="[FILE_OR_NODE_ID]...", type=click.Path(readable=False))
@common.config_option
@common.results_option
@common.envs_option
@overrides.source_option
@overrides.ref_option
@common.only_option("--suite", "suite", common.complete_suite)
@click.option(
    "--api",
    "apis",
    multiple=True,
    metavar="GLOB",
    shell_complete=common.complete_api,
    help="Only these APIs; for a file in no suite, the APIs that it tests. Repeatable.",
)
@click.option("-k", "keyword", default="", metavar="EXPR", help="Only tests that match this pytest expression.")
@click.option(
    "--changed",
    is_flag=False,
    flag_value=clones.UPSTREAM,
    metavar="[REF]",
    help="Only test files and patches changed since REF, uncommitted ones too.  [default: the upstream branch]",
)
@click.option("--overlay", is_flag=True, help="Lay the named or changed test files over every version's branch.")
@click.option(
    "--rerun-failed",
    is_flag=False,
    flag_value=LATEST,
    metavar="[RUN]",
    shell_complete=common.complete_run,
    help="Only what failed or did not run in RUN.  [default: latest]",
)
@click.option(
    "--resume",
    is_flag=False,
    flag_value=LATEST,
    metavar="[RUN]",
    shell_complete=common.complete_run,
    help="Go on with RUN, running only what is missing.  [default: latest]",
)
@click.option("--device", type=click.Choice(devices.CHOICES), help="Use this instead of each environment's device.")
@click.option("--isolation", type=click.Choice(["venv", "container"]), help="Instead of each environment's isolation.")
@click.option(
    "-j", "--jobs", type=click.IntRange(min=1), metavar="N", help="Jobs at once.  [default: one per chip, or per core]"
)
@click.option("--shard", metavar="I/N", callback=_shard, help="Only the I-th of N shares of the jobs. See merge.")
@click.option(
    "--durations",
    multiple=True,
    metavar="RUN",
    shell_complete=common.complete_run,
    help="Balance shards by this run's durations. Give every shard the same.",
)
@click.option("--ray", "ray_address", metavar="ADDRESS", help="Run the jobs on this Ray cluster.")
def command(
    config_file: Path | None,
    results_folder: Path | None,
    rerun_failed: str | None,
    resume: str | None,
    jobs: int | None,
    durations: tuple[str, ...],
    ray_address: str | None,
    **choices: Any,
) -> int:
    """Run the matrix and print the version × API table."""
    results = common.results_at(results_folder, config_file)
    selection = Selection(**{name: value for name, value in choices.items() if value is not None})
    if resume and rerun_failed:
        raise UsageError("--resume and --rerun-failed do not go together. Choose one.")
    earlier = results.find(name) if (name := resume or rerun_failed) else None
    if earlier:
        selection, config_file = _continuing(earlier, selection, config_file, rerun=bool(rerun_failed))
    config = common.load_config(config_file, or_default=bool(selection.targets) or selection.changed is not None)
    scope = _scope(config, selection, results)
    if rerun_failed and not scope.pairs():
        common.say(f"Nothing to rerun: no chosen test failed in {selection.rerun_of}.")
        return Exit.INCOMPLETE
    balance = [results.find(name) for name in durations]
    options = pipeline.Options(results, common.command_line(), jobs, earlier if resume else None, balance)
    with (
        redirect_stdout(sys.stderr),  # standard output is for the table, whatever a library prints
        Progress() as progress,
        Cache(progress.say) as cache,
        _cluster(ray_address, config) if ray_address else nullcontext(LocalHost(cache, config.chips, jobs)) as host,
        stopping.stopping_on_signals(),
    ):
        run = pipeline.execute(scope, host, cache, options, progress)
    return common.conclude(run)


def _continuing(
    earlier: Path, asked: Selection, config_file: Path | None, *, rerun: bool
) -> tuple[Selection, Path | None]:
    """Whatever is not given again is taken from the earlier run."""
    header = journal.read_header(earlier)
    if header.origin == "import" or (header.origin == "merge" and not rerun):
        raise UsageError(f"{header.id} came from `npumatrix {header.origin}`, so it cannot be continued.")
    given = {name: value for name in asked.__struct_fields__ if (value := getattr(asked, name))}
    selection = replace(header.selection, **given)
    if rerun:
        selection = replace(selection, rerun_of=str(earlier), shard=asked.shard)
    elif selection != header.selection:
        raise UsageError(f"cannot resume {header.id} with other options than it had: {header.command}")
    return selection, config_file or (Path(header.config) if Path(header.config).exists() else None)


def _scope(config: Config, selection: Selection, results: Results) -> Scope:
    scope = Scope.of(config, selection)
    local_work.focus(scope)
    scope.keep_suites_with_wanted_apis()
    if not scope.suites:
        raise UsageError(f"{config.file}: suite: there is none. Add a [suite.NAME], or name a test file to run.")
    if selection.rerun_of:
        scope.keep_failures_of(Run.load(results.find(selection.rerun_of)))
    return scope


def _cluster(address: str, config: Config) -> AbstractContextManager[Host]:
    try:
        from npumatrix.execute.ray_host import connected
    except ModuleNotFoundError as error:
        raise UsageError(f"--ray needs {error.name}. Install npumatrix[ray], here and on every node.") from None
    return connected(address, config.chips)
