"""`npumatrix signoff`."""

from pathlib import Path

import click

from npumatrix.api import signing
from npumatrix.base import language
from npumatrix.base.errors import Exit, UsageError
from npumatrix.cli import common
from npumatrix.report import decision as answer
from npumatrix.verdict.release import bundle


@click.command("signoff")
@common.run_argument
@common.config_option
@common.results_option
@common.envs_option
@common.waivers_option
@click.option(
    "--commit",
    "commits",
    multiple=True,
    metavar="[SOURCE=]ID",
    help=(
        "Refuse unless the tests came from this commit. For torch_npu, the wheel must have been built from it too. "
        "Can be repeated."
    ),
)
@click.option(
    "--wheel",
    "wheels",
    multiple=True,
    type=common.FILE,
    help="The torch_npu wheel to be released. Refuse unless it is the one that was tested. Can be repeated.",
)
@click.option(
    "--accept",
    multiple=True,
    metavar="NAME",
    help="Accept a difference between what was tested and what will be released, by its name. Can be repeated.",
)
@click.option(
    "--since",
    metavar="RUN_OR_BUNDLE",
    shell_complete=common.complete_run,
    help="Refuse if anything has regressed since this run or bundle, such as that of the last release.",
)
@click.option(
    "--rehearsal",
    is_flag=True,
    help="Check every rule except the one that requires real hardware. The result is not a sign-off.",
)
@click.option("--all", "everything", is_flag=True, help="List every reason, even if they do not fit on one screen.")
@click.option(
    "--bundle",
    "target",
    type=common.FOLDER,
    help="Write the bundle of evidence to this folder.  [default: inside the run's folder]",
)
@click.option(
    "--verify",
    type=click.Path(path_type=Path),
    metavar="BUNDLE",
    help="Check that this bundle has not been changed, instead of signing off a run.",
)
@click.option("--digest", help="With --verify, also require this digest, which was printed at sign-off.")
def command(
    run_name: str,
    config_file: Path | None,
    results_folder: Path | None,
    envs: tuple[str, ...],
    waivers_file: Path | None,
    commits: tuple[str, ...],
    wheels: tuple[Path, ...],
    accept: tuple[str, ...],
    since: str | None,
    rehearsal: bool,
    everything: bool,
    target: Path | None,
    verify: Path | None,
    digest: str | None,
) -> int:
    """Decide whether a run is good enough for a release.

    This prints yes or no, what the answer covers, and the reasons. If the answer is yes, it also writes a bundle of
    evidence.

    RUN is a run's id, its folder, "latest" (the default) or "previous".
    """
    if verify is not None:
        if envs or waivers_file or commits or wheels or accept or target or since is not None:
            raise UsageError(
                "--verify checks only that a bundle is unchanged. Give it no option but --digest and --rehearsal."
            )
        return _verify(verify, digest, rehearsal)
    if digest is not None:
        raise UsageError("--digest is for checking a bundle. Add --verify BUNDLE.")
    decision = signing.signoff(
        run_name,
        results=results_folder,
        config=config_file,
        envs=envs or None,
        waivers=waivers_file,
        commits=commits or None,
        wheels=wheels or None,
        accept=accept,
        since=since,
        rehearsal=rehearsal,
        bundle=target,
    )
    with language.of_reader():
        common.show(answer.render(decision, everything=everything))
    return decision.exit_status


def _verify(path: Path, expected: str | None, rehearsal: bool) -> int:
    with language.of_reader():
        faults, digest = bundle.verify(path, expected, rehearsal=rehearsal)
        common.show(answer.of_bundle(path, faults, digest, rehearsal=rehearsal))
    return Exit.FAILED if faults else Exit.GOOD
