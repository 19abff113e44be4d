import re
from datetime import date
from pathlib import Path

import click

from npumatrix.cli import common
from npumatrix.errors import Exit, UsageError, require_known
from npumatrix.report import folder
from npumatrix.text import counted, one_line
from npumatrix.verdict import bundle, signoff, waivers
from npumatrix.verdict.table import Table


def _commits(_: click.Context, __: click.Parameter, written: tuple[str, ...]) -> list[tuple[str, str]]:
    pairs = [(name, commit.lower()) for name, _, commit in (entry.rpartition("=") for entry in written)]
    if not all(re.fullmatch("[0-9a-f]{7,64}", commit) for _, commit in pairs):
        raise click.BadParameter("give at least 7 digits of a commit id.")
    return pairs


@click.command("signoff")
@common.run_argument
@common.config_option
@common.results_option
@common.envs_option
@click.option("--waivers", "waivers_file", type=common.FILE, help="A TOML file of accepted gaps.")
@click.option(
    "--commit",
    "commits",
    multiple=True,
    metavar="[SOURCE=]ID",
    callback=_commits,
    help="Refuse unless the run was of this commit. Repeatable.",
)
@click.option("--bundle", "target", type=common.FOLDER, help="Where to write the evidence.  [default: in the run]")
@click.option("--verify", type=click.Path(path_type=Path), metavar="BUNDLE", help="Check a bundle instead.")
@click.option("--digest", default="", help="With --verify: the digest that was printed at sign-off.")
def command(
    run_name: str,
    config_file: Path | None,
    results_folder: Path | None,
    envs: tuple[str, ...],
    waivers_file: Path | None,
    commits: list[tuple[str, str]],
    target: Path | None,
    verify: Path | None,
    digest: str,
) -> int:
    """Say yes or no to a release, with every reason. A yes writes a bundle of evidence."""
    if verify:
        return _verify(verify, digest)
    run = common.load_run(run_name, results_folder, config_file)
    if (run.folder / bundle.MANIFEST).exists():
        raise UsageError(f"{run.folder} is a bundle. Check it with --verify.")
    known = list(dict.fromkeys([*run.header.matrix, *run.header.columns]))
    require_known("environment", envs, known, "--env")
    accepted = waivers.load(waivers_file, known) if waivers_file else []
    table = Table(run)
    decision = signoff.decide(table, list(envs or known), accepted, commits, date.today())
    for title, lines in (("no", decision.refusals), ("waived", decision.waived), ("note", decision.notes)):
        for line in lines:
            common.show(f"{title}: {one_line(line)}")
    subject = f"run {run.header.id} on {', '.join(decision.envs)}"
    if not decision.granted:
        common.show(f"NO: {subject} is refused, for {counted(len(decision.refusals), 'reason')}.")
        return Exit.FAILED
    history = folder.history_of(run)
    path, digest = bundle.write(run, decision, waivers_file, target, lambda to: folder.write_all(table, history, to))
    common.show(f"YES: {subject} is signed off.\nBundle: {path}\nDigest: {digest}")
    return Exit.GOOD


def _verify(path: Path, expected: str) -> int:
    faults, digest = bundle.verify(path, expected)
    for fault in faults:
        common.show(one_line(fault))
    common.show(f"{path} is NOT as it was signed off." if faults else f"{path} is intact.\nDigest: {digest}")
    return Exit.FAILED if faults else Exit.GOOD
