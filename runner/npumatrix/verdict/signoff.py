"""Yes or no, with every reason."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date

from npumatrix.store.run import Run
from npumatrix.verdict.status import filters_of as filters_of
from npumatrix.verdict.table import Cell, Table, judge
from npumatrix.verdict.waivers import Waiver

# A source's name, or "" for any source, and the commit that it must be at.
Commits = Sequence[tuple[str, str]]


@dataclass
class Decision:
    envs: Sequence[str]
    refusals: list[str] = field(default_factory=list)
    waived: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def granted(self) -> bool:
        return not self.refusals


def decide(table: Table, envs: Sequence[str], waivers: Sequence[Waiver], commits: Commits, today: date) -> Decision:
    decision = Decision(envs, list(dict.fromkeys(_faults_of_run(table.run, envs, commits))))
    relevant = [waiver for waiver in waivers if "*" in waiver.envs or set(waiver.envs) & set(envs)]
    decision.refusals += [f"a waiver has expired: {waiver}" for waiver in relevant if waiver.expires < today]
    valid = [waiver for waiver in relevant if waiver.expires >= today]
    needed: list[Waiver] = []
    for cell in (cell for cell in table.cells if cell.env in envs):
        if cell.flaky:
            decision.notes.append(f"{cell.api} on {cell.env} passed only on a retry")
        if not (gap := _gap(cell)):
            continue
        if used := _waivers_for(cell, valid):
            decision.waived.append(f"{cell.api} on {cell.env} ({gap}), by: {'; '.join(map(str, used))}")
            needed += used
        else:
            decision.refusals.append(f"{cell.api} on {cell.env}: {gap}")
    decision.notes += [f"a waiver is no longer needed: {waiver}" for waiver in valid if waiver not in needed]
    return decision


def _faults_of_run(run: Run, envs: Sequence[str], commits: Commits) -> Iterator[str]:
    header = run.header
    if header.origin == "import":
        yield "the run was imported, so nothing shows where or on what it ran"
    if filters := filters_of(run):
        yield f"the run was filtered ({', '.join(filters)})"
    for problem in run.problems:
        if problem.env in ("", *envs):
            yield f"the run is incomplete: {problem.env + ': ' if problem.env else ''}{problem.text}"
    for env in envs:
        if env not in header.columns:
            yield f"{env} was not in the run"
            continue
        if header.columns[env].device != "npu" and header.origin != "import":
            yield f"{env} ran on the CPU, which is no evidence about the NPU"
        if not any(suite.apis for suite in header.suites.values() if env in suite.envs):
            yield f"{env} plans no API, so nothing is proven there"
        if not run.counts[env]["passed"] and not run.counts[env]["flaky"]:
            yield f"no test passed on {env}"
        yield from _faults_of_sources(run, env, commits)


def _faults_of_sources(run: Run, env: str, commits: Commits) -> Iterator[str]:
    sources = run.sources_of(env)
    for source in sources:
        if not source.committed:
            yield f"source {source.name} ({source.origin}) is not committed"
    for name, commit in commits:
        candidates = [source for source in sources if name in ("", source.name)]
        if not any(source.commit.startswith(commit) for source in candidates):
            found = ", ".join(f"{source.name} at {source.commit[:12] or 'no commit'}" for source in candidates)
            yield f"{env} did not run {name or 'commit'} {commit}, but {found or 'no such source'}"


def _gap(cell: Cell) -> str:
    if cell.status == "n/a" or (cell.is_file and cell.status in ("pass", "untested")):
        return ""
    if cell.status != "pass":
        return f"{cell.status}: {cell.reason}"
    # On a CPU run the column is refused as a whole.
    return "" if cell.proven else f"pass without proof on the NPU: {cell.reason or 'it was not observed'}"


def _waivers_for(cell: Cell, waivers: Sequence[Waiver]) -> list[Waiver]:
    """Waivers for tests suffice only if the cell's other tests stand on their own."""
    if whole := [waiver for waiver in waivers if waiver.covers_api(cell.api, cell.env)]:
        return whole
    used = [waiver for waiver in waivers if any(waiver.covers_test(test.id, cell.env) for test in cell.tests)]
    rest = [test for test in cell.tests if not any(waiver.covers_test(test.id, cell.env) for waiver in used)]
    remainder = Cell(cell.api, cell.env, cell.device, cell.is_file, rest)
    judge(remainder, planned=False, watched=True)
    return [] if _gap(remainder) else used
