"""`npumatrix waive`."""

from datetime import datetime
from pathlib import Path

import click

from npumatrix.api import signing, waiving
from npumatrix.api.reading import RunReport
from npumatrix.base.text import counted, one_line
from npumatrix.cli import common
from npumatrix.report import wording
from npumatrix.verdict.causes.listing import ORIGINS

_MOST_NOTES = 20


@click.command("waive")
@common.run_argument
@common.config_option
@common.results_option
@click.option("--owner", required=True, metavar="NAME", help="The person who is responsible for these failures.")
@click.option(
    "--expires",
    required=True,
    type=click.DateTime(["%Y-%m-%d"]),
    metavar="DATE",
    help="The last day on which the waivers are valid, such as 2027-01-31.",
)
@click.option(
    "--to",
    "file",
    required=True,
    type=common.FILE,
    help="The file to add the waivers to. Its existing waivers are kept.",
)
@click.option(
    "--reason",
    default="",
    metavar="TEXT",
    help="Why the failures are accepted.  [default: the cause of each]",
)
@click.option(
    "--origin",
    "origins",
    multiple=True,
    type=click.Choice(ORIGINS),
    help="Waive only the failures of this origin, and nothing else. You can repeat this option.",
)
@click.option(
    "--since",
    metavar="RUN_OR_BUNDLE",
    shell_complete=common.complete_run,
    help="Also accept what has regressed since this run or bundle, as `signoff --since` would find it.",
)
def command(
    run_name: str,
    config_file: Path | None,
    results_folder: Path | None,
    owner: str,
    expires: datetime,
    file: Path,
    reason: str,
    origins: tuple[str, ...],
    since: str | None,
) -> int:
    """Record a run's failures as known problems.

    This writes a waiver for each distinct failure, and for each skip or missing proof that would block sign-off. A
    later run with `--waivers FILE` then fails only for new problems. The exit status is 3 if the run has a problem
    that this command does not waive, such as an environment that failed to build.

    RUN is a run's id, its folder, "latest" (the default) or "previous".
    """
    run = common.load_run(run_name, results_folder, config_file)
    release = (
        None
        if since is None
        else signing.open_release(since, RunReport(run), common.results_at(results_folder, config_file), ())
    )
    written = waiving.waive(run, file, owner, expires.date(), reason, release, origins)
    lines = [f"From run {run.header.id}. {wording.banner(run)}."]
    for note in written.notes[:_MOST_NOTES]:
        lines.append(f"note: {wording.sentence(note)}")
    if len(written.notes) > _MOST_NOTES:
        lines.append(f"note: ... and {len(written.notes) - _MOST_NOTES} more")
    for problem in written.problems:
        lines.append(f"not waived: {wording.sentence(problem)}")
    lines.append(
        f"Added {counted(len(written.added), 'waiver')} to {file}, for {counted(written.newly_known, 'result')}. "
        f"It already covered {written.known_before}."
    )
    if written.left:
        lines.append(f"Not waived: {counted(written.left, 'result')}.")
    if written.cells_accepted:
        lines.append(f"They accept {counted(written.cells_accepted, 'cell')} that would block sign-off.")
    common.show("\n".join(map(one_line, lines)))
    return written.exit_status
