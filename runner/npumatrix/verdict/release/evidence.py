"""The rules of sign-off: where a run or a column falls short as evidence for a release. No waiver lifts these."""

import re
from collections.abc import Iterator, Sequence

from npumatrix.messages import Message, parts
from npumatrix.messages import results as run_messages
from npumatrix.messages import signoff as messages
from npumatrix.store.events import Notice, Result, SourceRecord
from npumatrix.store.run import Run
from npumatrix.verdict import status
from npumatrix.verdict.cells import proof
from npumatrix.verdict.cells.table import Table
from npumatrix.verdict.changes.surroundings import SHORT
from npumatrix.verdict.waivers.known import Known

# A source's name, or "" for any source, and the commit that it must be at.
Commits = Sequence[tuple[str, str]]

TORCH_NPU = "torch_npu"
_ORIGIN_OF_TORCH_NPU = re.compile(r"(torch[-_]npu|ascend/pytorch)(\.git)?/?$", re.IGNORECASE)


def faults_of_run(run: Run, envs: Sequence[str], known: Known) -> Iterator[Message]:
    if run.header.origin == "import":
        yield messages.IMPORTED()
    if filters := status.filters_of(run):
        yield messages.FILTERED(filters=", ".join(filters))
    for name, suite in run.header.suites.items():
        if suite.since and not set(envs).isdisjoint(suite.envs):
            yield messages.NARROWED_BY_DATE(suite=name, since=suite.since)
    for problem in status.problems(run, known):
        if problem.env in ("", *envs):
            yield messages.INCOMPLETE(problem=with_env(problem))
    # For a run of some environments this is only a warning, as the others may have the file. It may also be a typo.
    for warning in status.warnings(run):
        if warning.code == run_messages.MATCHES_NO_CHOSEN.code:
            yield messages.LISTED_NOWHERE(notice=warning.message)


def with_env(notice: Notice) -> Message:
    return parts.TITLED(title=notice.env, text=notice.message) if notice.env else notice.message


def faults_of_column(table: Table, env: str, commits: Commits, *, rehearsal: bool) -> Iterator[Message]:
    run = table.run
    if env not in run.header.columns:
        yield messages.NOT_IN_RUN(env=env)
        return
    if run.header.columns[env].device == "cpu":
        if run.header.origin != "import":
            yield messages.ON_CPU(env=env)
    elif not any(map(_worked_on_device, run.tests_of(env))):
        yield messages.NOTHING_ON_DEVICE(env=env)
    if proof.device_of(run, env) == "sim" and not rehearsal:
        yield messages.SIMULATED(env=env)
    if names := status.inherited_variables(run, env):
        yield messages.INHERITED(env=env, names=", ".join(names))
    if not _has_an_api(table, env):
        yield messages.NO_API(env=env)
    if not run.counts[env]["passed"] and not run.counts[env]["flaky"]:
        yield messages.NOTHING_PASSED(env=env)
    for source in run.sources_of(env):
        if not source.committed:
            yield messages.UNCOMMITTED(source=source.name, origin=source.origin)
    for name, commit in commits:
        yield from _faults_of_commit(run, env, name, commit)


def _worked_on_device(result: Result) -> bool:
    if result.used_device:
        return True
    for call in (result.calls or {}).values():
        returned_on, _ = proof.places(call)
        if "device" in returned_on:
            return True
    return False


def _has_an_api(table: Table, env: str) -> bool:
    for api, row in table.rows.items():
        if not row[env].is_file and (row[env].tests or (api, env) in table.planned):
            return True
    return False


def _faults_of_commit(run: Run, env: str, name: str, commit: str) -> Iterator[Message]:
    """The tests must come from the commit. If it is one of torch_npu, so must the wheel, which is the code tested."""
    candidates = [source for source in run.sources_of(env) if name in ("", source.name)]
    at_commit = [source for source in candidates if source.commit.startswith(commit)]
    built_from = {build.torch_npu_commit for build in run.prepared[env]} or {""}
    is_of_wheel = all(same_commit(built, commit) for built in built_from)

    # A matrix may take only the wheel from torch_npu, and its tests from elsewhere.
    names_only_the_wheel = is_of_wheel and name in ("", TORCH_NPU) and not any(map(is_torch_npu, candidates))
    if not at_commit and not names_only_the_wheel:
        found = ", ".join(f"{source.name} at {source.commit[:SHORT] or 'no commit'}" for source in candidates)
        yield messages.OTHER_COMMIT(env=env, source=name or "commit", commit=commit, found=found or "no such source")
    if not is_of_wheel and (name == TORCH_NPU or any(map(is_torch_npu, at_commit))):
        wheels = " and ".join(sorted(built[:SHORT] or "an unknown commit" for built in built_from))
        yield messages.OTHER_WHEEL(env=env, commit=commit[:SHORT], built_from=wheels)


def same_commit(one: str, other: str) -> bool:
    """Either may be abbreviated."""
    return bool(one and other) and (one.startswith(other) or other.startswith(one))


def is_torch_npu(source: SourceRecord) -> bool:
    return source.name == TORCH_NPU or bool(_ORIGIN_OF_TORCH_NPU.search(source.origin))
