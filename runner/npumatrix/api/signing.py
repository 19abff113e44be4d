"""Signing off a stored run."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from npumatrix.api import candidate, matrices
from npumatrix.api.reading import RunReport, every_env_of, open_earlier, open_run, require_shared_env, results_for
from npumatrix.base import files
from npumatrix.base.errors import UsageError, require_known
from npumatrix.base.language import for_reader
from npumatrix.config.project import PathLike, optional_path, refuse_empty
from npumatrix.messages import signoff as messages
from npumatrix.report import folder as reports
from npumatrix.store.memory import gc_paused
from npumatrix.store.results import LATEST, Results
from npumatrix.store.run import Run
from npumatrix.store.stored_run import StoredRun
from npumatrix.verdict.cells.table import Table
from npumatrix.verdict.release import bundle as bundles
from npumatrix.verdict.release import consistency
from npumatrix.verdict.release.signoff import Decision, Terms, decide
from npumatrix.verdict.waivers import waivers_file
from npumatrix.verdict.waivers.waivers_file import Waiver


@gc_paused()
def signoff(
    run: RunReport | PathLike = LATEST,
    *,
    results: PathLike | None = None,
    config: PathLike | None = None,
    envs: Sequence[str] | None = None,
    waivers: PathLike | None = None,
    commits: Iterable[str] | None = None,
    wheels: Iterable[PathLike] | None = None,
    accept: Iterable[str] = (),
    since: RunReport | PathLike | None = None,
    rehearsal: bool = False,
    bundle: PathLike | None = None,
) -> Decision:
    """Say yes or no to a release, as `npumatrix signoff` does, whose options these are. A yes writes a bundle."""
    refuse_empty(envs=envs, commits=commits, wheels=wheels, since=since)
    waivers_path, target = optional_path("waivers", waivers), optional_path("bundle", bundle)
    runs = results_for(config, results, run)
    report = _as_evidence(open_run(run, runs))
    stored = report.stored
    if bundles.is_bundle(report.folder):
        raise UsageError("{folder} is a bundle. Check it with --verify.", folder=report.folder)
    matrix = matrices.matrix_of(stored, optional_path("config", config))
    every_env = every_env_of(report)
    require_known("environment", envs or (), every_env, "--env")

    given = waivers_file.load(waivers_path, [*every_env, *(matrix.env if matrix else ())]) if waivers_path else []
    terms = Terms(
        envs=list(dict.fromkeys(envs or every_env)),
        waivers=given,
        commits=[_parse_commit(written) for written in commits or ()],
        accept=list(accept),
        since=None if since is None else open_release(since, report, runs, given),
        rehearsal=rehearsal,
    )
    wheel_of = candidate.wheels_by_env(matrix, list(map(Path, wheels or ())), terms.envs)

    faults = list(matrices.faults(stored, matrix))
    differences = candidate.differences(stored, matrix, terms.envs, wheel_of) if matrix and not faults else []
    decision = decide(report.table, terms, faults, differences)
    for env, file in wheel_of.items():
        decision.add(decision.notes, messages.WHEEL_CHECKED(env=env, file=file, digest=files.file_digest(file)))
    if decision.passed:
        decision.bundle, decision.digest = bundles.write(
            stored,
            decision,
            waivers_path,
            target,
            lambda folder: reports.write_bundle(report.table, report.history, folder, decision),
            matrices.texts(matrix) if matrix else None,
        )
    return decision


def _as_evidence(report: RunReport) -> RunReport:
    """A database counts as evidence only while it is as the run left it."""
    if isinstance(report.stored, StoredRun) and not consistency.is_as_written(report.folder):
        return RunReport(Run.load(report.folder))
    return report


def _parse_commit(written: str) -> tuple[str, str]:
    source, _, commit = written.rpartition("=")
    if not re.fullmatch("[0-9a-f]{7,64}", commit.lower()):
        raise UsageError(
            '--commit: "{written}" names no commit. Give at least 7 digits of a commit id.', written=written
        )
    return source, commit.lower()


def open_release(since: RunReport | PathLike, report: RunReport, results: Results, waivers: Sequence[Waiver]) -> Table:
    """Open the run or bundle that `--since` names."""
    release, _ = open_earlier(since, report, results, waivers)
    if release.id == report.id:
        raise UsageError("--since names run {run} itself. Name the run or bundle of the last release.", run=report.id)
    require_shared_env(release, report, for_reader("Name the last release of the same matrix with --since."))
    if bundles.is_bundle(release.folder):
        faults, _ = bundles.verify(release.folder, rehearsal=bundles.is_rehearsal(release.folder))
        if faults:
            raise UsageError(
                "--since: {folder} has been changed: {fault}. Use an intact copy.",
                folder=release.folder,
                fault=faults[0],
            )
    return _as_evidence(release).table
