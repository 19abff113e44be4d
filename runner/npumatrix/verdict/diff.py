"""What changed between two runs, or between two environments."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from npumatrix.store.events import FAILURES, Result
from npumatrix.store.run import Run
from npumatrix.verdict.table import Cell, Table

REGRESSIONS, NOW_SKIPPED, LOST_PROOF = "Regressions", "Passed before, skipped now", "Lost proof"
FIXES, NOW_FLAKY, OTHER, ADDED, REMOVED = "Fixes", "Flaky now", "Other changes", "Added", "Removed"
SURROUNDINGS = "What changed around them"
KINDS = (REGRESSIONS, NOW_SKIPPED, LOST_PROOF, FIXES, NOW_FLAKY, OTHER, ADDED, REMOVED, SURROUNDINGS)
_PROOF_RANK = {None: 0, "not-observed": 0, "cpu": 1, "called": 2, "npu": 3}


class Change(NamedTuple):
    env: str
    subject: str
    before: str
    after: str


@dataclass
class Diff:
    changes: dict[str, list[Change]] = field(default_factory=lambda: defaultdict(list))

    @property
    def regressed(self) -> bool:
        return bool(self.changes.get(REGRESSIONS) or self.changes.get(NOW_SKIPPED))


def compare(old: Table, new: Table, pairs: list[tuple[str | None, str | None]]) -> Diff:
    """`pairs` says which old environment goes with which new one. None marks one that has no partner."""
    diff = Diff()
    for old_env, new_env in pairs:
        if old_env is None or new_env is None:
            states = ("present", "") if old_env else ("", "present")
            diff.changes[REMOVED if old_env else ADDED].append(Change(str(old_env or new_env), "every test", *states))
            continue
        label = new_env if old_env == new_env else f"{old_env} -> {new_env}"
        for kind, subject, before, after in (
            *_cells(old, old_env, new, new_env),
            *_tests(_by_id(old.run, old_env), _by_id(new.run, new_env)),
            *_surroundings(_facts(old.run, old_env), _facts(new.run, new_env)),
        ):
            diff.changes[kind].append(Change(label, subject, before, after))
    return diff


Found = Iterator[tuple[str, str, str, str]]


def _cells(old: Table, old_env: str, new: Table, new_env: str) -> Found:
    for api in (api for api in new.rows if api in old.rows):
        before, after = old.rows[api][old_env], new.rows[api][new_env]
        if after.is_file or before.status != "pass":
            continue
        if after.status == "pass" and _lost_proof(before, after):
            yield LOST_PROOF, api, before.proof or "none", after.proof or "none"
        elif after.status in ("fail", "error", "skip", "untested"):
            yield NOW_SKIPPED if after.status == "skip" else REGRESSIONS, api, "pass", after.status


def _lost_proof(before: Cell, after: Cell) -> bool:
    return _PROOF_RANK[after.proof] < _PROOF_RANK[before.proof] and (not after.proven or before.proof == "npu")


def _by_id(run: Run, env: str) -> dict[str, Result]:
    """Suites are left out, since they get renamed. Where two run one test, the worse result stands."""
    tests = (test for test in run.tests if test.env == env)
    return {test.id: test for test in sorted(tests, key=lambda t: (t.outcome in FAILURES, t.outcome != "passed"))}


def _tests(old: Mapping[str, Result], new: Mapping[str, Result]) -> Found:
    for name, before in old.items():
        # A file that fails to import, or skips itself, takes its tests with it.
        after = new.get(name) or (new.get(before.file) if before.outcome == "passed" else None)
        if after is None:
            yield REMOVED, name, before.outcome, ""
        elif before.outcome != after.outcome:
            yield _kind(before.outcome, after.outcome), name, before.outcome, after.outcome
        elif after.flaky and not before.flaky:
            yield NOW_FLAKY, name, "passed", "flaky"
    for name, after in new.items():
        if name not in old:
            yield ADDED, name, "", after.outcome


def _kind(before: str, after: str) -> str:
    if before == "passed":
        return NOW_SKIPPED if after in ("skipped", "xfailed") else REGRESSIONS
    return FIXES if after == "passed" and before != "not-run" else OTHER


def _facts(run: Run, env: str) -> dict[str, str]:
    column = run.header.columns[env]
    facts = {"device": column.device, "isolation": column.isolation}
    for build in run.prepared[env]:
        facts |= {"Python": build.python, "CANN": build.cann, "driver": build.host.driver, "chips": build.host.chips}
        facts |= {f"package {name}": version for name, _, version in (p.partition("==") for p in build.packages)}
    if run.plan:
        for source in run.sources_of(env):
            uncommitted = f"uncommitted {source.digest[:12]}"
            facts[f"source {source.name}"] = source.commit[:12] if source.committed else uncommitted
        facts |= {f"patch {patch.name}": patch.sha256[:12] for patch in run.plan.patches if patch.env == env}
    return facts


def _surroundings(old: Mapping[str, str], new: Mapping[str, str]) -> Found:
    for name in {**old, **new}:
        if old.get(name, "") != new.get(name, ""):
            yield SURROUNDINGS, name, old.get(name, ""), new.get(name, "")
