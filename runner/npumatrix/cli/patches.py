import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import click
from rich.console import Console
from rich.progress import Progress

from npumatrix.base import layout
from npumatrix.base.cache import Cache
from npumatrix.base.errors import require_known
from npumatrix.base.text import one_line
from npumatrix.cli import common, overrides
from npumatrix.config.overrides import with_overrides
from npumatrix.contribute import exporting, patch_check, workspace
from npumatrix.contribute.patch_check import Checked
from npumatrix.plan.trees.checkouts import Checkouts
from npumatrix.report import wording

_complete_set = common.completing(lambda config: config.patches)


@click.group("patches")
def command() -> None:
    """Check and export patches."""


@command.command()
@click.argument("globs", nargs=-1, metavar="[PATCH]...")
@common.config_option
@common.envs_option
@overrides.source_option
@overrides.ref_option
@common.only_option("--set", "patch set", _complete_set)
@click.option(
    "--only",
    multiple=True,
    metavar="NAME",
    help=(
        "Fail if a patch changes any code other than this test or class and the imports. "
        "Such a patch is marked STRAYS. Can be repeated."
    ),
)
@click.option(
    "--since", metavar="REF", help="Check only the changes that were made to the patches since this ref or date."
)
@click.option(
    "-j",
    "--jobs",
    type=click.IntRange(min=1),
    metavar="N",
    help="The number of processes to use.  [default: one per core]",
)
def check(
    globs: tuple[str, ...],
    config_file: Path | None,
    envs: tuple[str, ...],
    sources: overrides.Pairs,
    refs: overrides.Pairs,
    sets: tuple[str, ...],
    only: tuple[str, ...],
    since: str | None,
    jobs: int | None,
) -> int:
    """Check that the patches apply to each version.

    This also lists the code that each patch changes. It runs no test. To check only some patches, give their file
    names or a glob as PATCH.

    The exit status is 3 if a patch fails or applies only in part, and 1 if a patch changes more than --only allows.
    """
    config = with_overrides(common.load_config(config_file, or_default=True), sources, refs)
    require_known("environment", envs, config.env, "--env")
    require_known("patch set", sets, config.patches, "--set")
    envs = envs or tuple(config.env)
    with Cache(common.say) as cache:
        checkouts = Checkouts.for_contributor(config, cache)
        checker = patch_check.Checker(checkouts, cache, patch_check.named_by(globs), since)
        chains = list(checker.chains(envs, sets or list(config.patches)))
        # Refreshed by hand, since its thread and forked workers do not mix.
        with Progress(console=Console(stderr=True), auto_refresh=False, disable=not sys.stderr.isatty()) as bar:
            task = bar.add_task("patches", total=sum(step.shown for chain in chains for step in chain.steps))
            found = patch_check.check(chains, jobs, lambda count: bar.update(task, advance=count, refresh=True))
    found.sort(key=lambda checked: (checked.report.name, envs.index(checked.env)))
    if found:
        details = [line for checked in found for line in _details(checked, only)]
        common.show("\n".join([*details, "", *_summary(found, envs, only)]))
    else:
        common.say(f"no patch has changed since {since}" if since else "no patch was found to check")
    for problem in checker.problems:
        common.say(problem)
    return patch_check.exit_status(found, checker.problems, only)


def _details(checked: Checked, only: Sequence[str]) -> Iterator[str]:
    report = checked.report
    lines = [f"error: {report.error}"] if report.error else list(report.notes)
    for file, names in checked.touches.items():
        lines.append(f"touches {file}: {', '.join(names) or 'only imports'}")
    if only:
        lines += [f"strays into {place} (--only does not allow changes there)" for place in checked.strays_from(only)]
    if lines:
        yield one_line(f"{checked.env} {report.name}")
    for line in lines:
        yield f"    {one_line(line)}"


def _summary(found: Sequence[Checked], envs: Sequence[str], only: Sequence[str]) -> Iterator[str]:
    """Yield the table of patches and environments, and each environment's counts."""
    rows: dict[str, dict[str, str]] = defaultdict(lambda: dict.fromkeys(envs, "-"))
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for checked in found:
        state = checked.state(only)
        rows[checked.report.name][checked.env] = state
        counts[checked.env][state] += 1
    yield layout.grid([[name, *row.values()] for name, row in rows.items()], ["Patch", *dict.fromkeys(envs)])
    for env in filter(counts.__contains__, envs):
        yield f"{env}: {wording.tally(counts[env])}"


@command.command()
@click.argument("env", shell_complete=common.complete_env)
@common.config_option
@overrides.source_option
@overrides.ref_option
@click.option(
    "--set", "patch_set", metavar="NAME", shell_complete=_complete_set, help="The patch set that you gave to `shell`."
)
@click.option(
    "--suite", metavar="NAME", shell_complete=common.complete_suite, help="The suite that you gave to `shell`."
)
@click.option(
    "--to",
    "folder",
    type=common.FOLDER,
    help="Write the patches into this folder.  [default: the folder of the patch set]",
)
def export(
    env: str,
    config_file: Path | None,
    sources: overrides.Pairs,
    refs: overrides.Pairs,
    patch_set: str | None,
    suite: str | None,
    folder: Path | None,
) -> None:
    """Save the edits that you made in `shell` as patches.

    Make the edits with `npumatrix shell ENV --set NAME` first. Each edited file gets one patch, which applies to the
    unpatched source (the upstream tag). You need --set or --suite only if ENV has more than one editable copy.
    """
    config = with_overrides(common.load_config(config_file, or_default=True), sources, refs)
    require_known("environment", [env], config.env, "ENV")
    with Cache(common.say) as cache:
        edited = workspace.find(config, cache, env, suite, patch_set)
        patches = exporting.export(edited, folder or edited.patch_folder(), common.say)
    for patch in patches:
        if not patch.content:
            common.show(f"{patch.file} is no longer needed: delete it")
        elif patch.is_merged:
            common.show(f"wrote {patch.file}, merged with the changes that it had gained")
        else:
            common.show(f"wrote {patch.file}")
    if not patches:
        common.show("No file has been edited.")
