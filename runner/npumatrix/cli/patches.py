import fnmatch
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import click
from rich.console import Console
from rich.progress import Progress

from npumatrix import files
from npumatrix.cache import Cache
from npumatrix.cli import common
from npumatrix.contribute import patch_check
from npumatrix.contribute.patch_check import Checked
from npumatrix.contribute.workspace import Workspace
from npumatrix.errors import Exit, require_known
from npumatrix.plan.checkouts import Checkouts
from npumatrix.report import terminal, wording
from npumatrix.text import one_line


@click.group("patches")
def command() -> None:
    """Check and export patches."""


@command.command()
@click.argument("globs", nargs=-1, metavar="[PATCH]...")
@common.config_option
@common.envs_option
@common.only_option("--set", "patch set", common.completing(lambda config: config.patches))
@click.option(
    "--only",
    multiple=True,
    metavar="NAME",
    help="Fail if a patch changes more than this test or class, and imports. Repeatable.",
)
@click.option("--since", metavar="REF", help="Look only at how the patches have changed since REF.")
@click.option("-j", "--jobs", type=click.IntRange(min=1), metavar="N", help="Processes.  [default: one per core]")
def check(
    globs: tuple[str, ...],
    config_file: Path | None,
    envs: tuple[str, ...],
    sets: tuple[str, ...],
    only: tuple[str, ...],
    since: str | None,
    jobs: int | None,
) -> int:
    """Apply every patch to every version without running a test, and list what each touches.

    PATCH is a name, or a glob over names. Exits 3 if a patch fails, and 1 if one strays.
    """
    config = common.load_config(config_file, or_default=True)
    require_known("environment", envs, config.env, "--env")
    require_known("patch set", sets, config.patches, "--set")

    def wanted(name: str) -> bool:
        return not globs or any(fnmatch.fnmatchcase(f"/{name}", f"*/{glob}") for glob in globs)

    with Cache(common.say) as cache:
        checker = patch_check.Checker(Checkouts.for_contributor(config, cache), cache, wanted, since)
        chains = list(checker.chains(envs or list(config.env), sets or list(config.patches)))
        # Refreshed by hand, since its thread and forked workers do not mix.
        with Progress(console=Console(stderr=True), auto_refresh=False, disable=not sys.stderr.isatty()) as bar:
            task = bar.add_task("patches", total=sum(step.shown for chain in chains for step in chain.steps))
            found = patch_check.check(chains, jobs, lambda count: bar.update(task, advance=count, refresh=True))
    found.sort(key=lambda checked: (checked.report.name, list(config.env).index(checked.env)))
    common.show("\n".join(_listing(found, envs or list(config.env), only)))
    if not found:
        checker.problems.append("no patch was found to check")
    for problem in checker.problems:
        common.say(problem)
    if checker.problems or any(checked.report.error for checked in found):
        return Exit.INCOMPLETE
    return Exit.FAILED if only and any(checked.strays_from(only) for checked in found) else Exit.GOOD


def _listing(found: Sequence[Checked], envs: Sequence[str], only: Sequence[str]) -> Iterator[str]:
    rows: dict[str, dict[str, str]] = defaultdict(dict)
    for checked in found:
        report, strays = checked.report, checked.strays_from(only) if only else []
        rows[report.name][checked.env] = "STRAYS" if strays else _state(checked)
        lines = [f"error: {report.error}"] if report.error else list(report.notes)
        lines += [f"touches {file}: {', '.join(names) or 'only imports'}" for file, names in checked.touches.items()]
        lines += [f"strays into {place}" for place in strays]
        yield from (
            [one_line(f"{checked.env} {report.name}"), *(f"    {one_line(line)}" for line in lines)] if lines else []
        )
    yield ""
    yield terminal.grid(([name, *(row.get(env, "-") for env in envs)] for name, row in rows.items()), ["Patch", *envs])
    for env in envs:
        if states := Counter(row[env] for row in rows.values() if env in row):
            yield f"{env}: {wording.tally(states)}"


def _state(checked: Checked) -> str:
    notes = " ".join(checked.report.notes)
    if checked.report.error:
        return "ERROR"
    if not checked.tried:
        return "only read"
    return next((f"ok ({word})" for word in ("miscounted", "fuzz", "offset") if word in notes), "ok")


@command.command()
@click.argument("env", shell_complete=common.complete_env)
@common.config_option
@click.option("--suite", required=True, metavar="NAME", shell_complete=common.complete_suite, help="As given to shell.")
@click.option("--to", "folder", type=common.FOLDER, required=True, help="The patch folder, such as test_upstream/test.")
def export(env: str, config_file: Path | None, suite: str, folder: Path) -> None:
    """Turn the edits made in `shell ENV --suite NAME` into one patch per file, against the tag."""
    config = common.load_config(config_file, or_default=True)
    require_known("environment", [env], config.env, "ENV")
    require_known("suite", [suite], config.suite, "--suite")
    with Cache(common.say) as cache:
        patches = list(Workspace(Checkouts.for_contributor(config, cache), cache, env, suite).export())
    for name, content in patches:
        if content:
            files.write(folder / name, content)
        common.show(f"wrote {folder / name}" if content else f"{name} is no longer needed: delete it")
    if not patches:
        common.show("No file has been edited.")
