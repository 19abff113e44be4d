"""Signing off a stored run."""

import re
from collections.abc import Iterable, Sequence
from datetime import date
from pathlib import Path

from npumatrix.api import matrices
from npumatrix.api.reading import (
    DEFAULT_RESULTS,
    PathLike,
    RunReport,
    every_env_of,
    open_earlier,
    open_run,
    require_shared_env,
)
from npumatrix.base.errors import UsageError, require_known
from npumatrix.report import folder as reports
from npumatrix.store.results import LATEST
from npumatrix.verdict.cells.table import Table
from npumatrix.verdict.release import bundle as bundles
from npumatrix.verdict.release.signoff import Decision, decide
from npumatrix.verdict.waivers import waivers_file
from npumatrix.verdict.waivers.waivers_file import Waiver


def signoff(
    run: RunReport | PathLike = LATEST,
    *,
    results: PathLike = DEFAULT_RESULTS,
    config: PathLike | None = None,
    envs: Sequence[str] = (),
    waivers: PathLike | None = None,
    commits: Iterable[str] = (),
    since: RunReport | PathLike | None = None,
    rehearsal: bool = False,
    bundle: PathLike | None = None,
) -> Decision:
    """Say yes or no to a release, as `npumatrix signoff` does, whose options these are. A yes writes a bundle."""
    wanted_commits = [_parse_commit(written) for written in commits]
    report = open_run(run, results)
    stored = report.stored
    if bundles.is_bundle(report.folder):
        raise UsageError(f"{report.folder} is a bundle. Check it with --verify.")
    matrix = matrices.matrix_of(stored, _optional_path(config))
    every_env = every_env_of(report)
    require_known("environment", envs, every_env, "--env")

    accepted: list[Waiver] = []
    if waivers:
        accepted = waivers_file.load(Path(waivers), [*every_env, *(matrix.env if matrix else ())])
    release = _open_release(since, report, results, accepted) if since else None
    decision = decide(
        report.table,
        list(dict.fromkeys(envs)) or every_env,
        accepted,
        wanted_commits,
        date.today(),
        rehearsal=rehearsal,
        since=release,
        other_faults=matrices.faults(stored, matrix),
    )
    if decision.passed:
        decision.bundle, decision.digest = bundles.write(
            stored,
            decision,
            _optional_path(waivers),
            _optional_path(bundle),
            lambda folder: reports.write_all(report.table, report.history, folder),
            matrices.texts(matrix) if matrix else None,
        )
    return decision


def _optional_path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path)


def _parse_commit(written: str) -> tuple[str, str]:
    source, _, commit = written.rpartition("=")
    if not re.fullmatch("[0-9a-f]{7,64}", commit.lower()):
        raise UsageError(f'--commit: "{written}" names no commit. Give at least 7 digits of a commit id.')
    return source, commit.lower()


def _open_release(
    since: RunReport | PathLike, report: RunReport, results: PathLike, waivers: Sequence[Waiver]
) -> Table:
    release, _ = open_earlier(since, report, results, waivers)
    if release.id == report.id:
        raise UsageError(f"--since names run {report.id} itself. Name the run or bundle of the last release.")
    require_shared_env(release, report, "Name the last release of the same matrix with --since.")
    if bundles.is_bundle(release.folder):
        faults, _ = bundles.verify(release.folder, rehearsal=bundles.is_rehearsal(release.folder))
        if faults:
            raise UsageError(f"--since: {release.folder} has been changed: {faults[0]}. Use an intact copy.")
    return release.table
