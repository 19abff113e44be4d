"""From a scope to jobs. What cannot run is written down too, so that one failure stops nothing else."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec

from npumatrix import files, stopping
from npumatrix.config.models import PATCHED, SITE_PACKAGES
from npumatrix.envs.recipe import Recipe, portable
from npumatrix.errors import SetupError, suggestion
from npumatrix.inside.linking import mentioned_in
from npumatrix.plan import entries, lists
from npumatrix.plan.checkouts import Checkouts
from npumatrix.plan.disabled import read_disabled
from npumatrix.plan.jobs import Job, JobSetting
from npumatrix.plan.scope import Scope
from npumatrix.sources.checkout import Checkout
from npumatrix.sources.diffs import PatchError
from npumatrix.store.events import Blocked, Notice, Outcome, PatchRecord, Phase, Planned, Started, Unit
from npumatrix.store.run import unmatched_notice

NEEDS_NPU = 'the suite needs an NPU (needs = "npu"), and this is a CPU run'


@dataclass
class Plan:
    jobs: list[Job] = field(default_factory=list)
    blocked: list[Blocked] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    patches: list[PatchRecord] = field(default_factory=list)
    # Entries of `tests` that match no file, with a hint.
    absent: dict[str, str] = field(default_factory=dict)


def make_plan(
    scope: Scope, header: Started, recipes: Mapping[str, Recipe], refusals: Mapping[str, str], materials: Checkouts
) -> tuple[Plan, Planned]:
    """`refusals` says why an environment cannot run at all."""
    pairs = scope.pairs()

    def plan_pair(pair: tuple[str, str]) -> Plan:
        return _SuitePlanner(scope, recipes[pair[0]], pair[1], materials).plan(refusals.get(pair[0], ""))

    with stopping.thread_pool(4) as pool:
        parts = dict(zip(pairs, pool.map(plan_pair, pairs), strict=True))
    plan = Plan(
        jobs=[job for part in parts.values() for job in part.jobs],
        blocked=[blocked for part in parts.values() for blocked in part.blocked],
        notices=[notice for part in parts.values() for notice in part.notices] + _unmatched(scope, header, parts),
        patches=list(dict.fromkeys(record for part in parts.values() for record in part.patches)),
    )
    units = [job.unit for job in plan.jobs] + [Unit(b.env, b.suite, b.file) for b in plan.blocked]
    units.sort(key=lambda unit: pairs.index((unit.env, unit.suite)))
    sources = [record for _, record in sorted(materials.used.items())]
    identity = [
        msgspec.to_builtins([header.columns, units, plan.patches, scope.selection.keyword, scope.selection.apis]),
        [(source.env, source.name, source.commit, source.digest) for source in sources],
        [
            scope.config.env[env].model_dump(exclude={"timeout", "device", "isolation", "packages"})
            for env in scope.envs
        ],
        [sorted(map(portable, recipes[env].requirements(None))) for env in scope.envs],
        [suite.model_dump(exclude={"timeout"}) for suite in scope.suites.values()],
    ]
    return plan, Planned(files.digest(identity), units, sources=sources, patches=plan.patches)


def _unmatched(scope: Scope, header: Started, parts: Mapping[tuple[str, str], Plan]) -> list[Notice]:
    by_suite: dict[str, list[Plan]] = defaultdict(list)
    for (_, suite), part in parts.items():
        by_suite[suite].append(part)
    notices = [
        unmatched_notice(header, suite, entry, hint)
        for suite, plans in by_suite.items()
        for entry, hint in plans[0].absent.items()
        if all(entry in plan.absent for plan in plans)
    ]
    found = {job.unit.file for part in parts.values() for job in part.jobs}
    asked = {target for targets in scope.targets.values() for target in targets}
    for target in sorted(asked) if not any(part.blocked for part in parts.values()) else ():
        if not any(entries.covers(target, file) for file in found):
            notices.append(Notice(f'"{target}" matches no test file of the chosen suites', problem=True))
    return notices


class _SuitePlanner:
    def __init__(self, scope: Scope, recipe: Recipe, name: str, materials: Checkouts) -> None:
        self._scope = scope
        self._recipe = recipe
        self._env, self._name = recipe.name, name
        self._suite = scope.suites[name]
        self._materials = materials
        self._plan = Plan()

    def plan(self, refusal: str) -> Plan:
        if refusal:
            self._block_suite("error", "environment", refusal)
        elif self._suite.needs == "npu" and self._recipe.device == "cpu":
            self._block_suite("skipped", "environment", NEEDS_NPU)
        else:
            try:
                self._plan_files()
            except (SetupError, OSError) as error:
                self._block_suite("error", "patch" if isinstance(error, PatchError) else "source", str(error))
        return self._plan

    def _block_suite(self, outcome: Outcome, phase: Phase, message: str) -> None:
        """Its files are unknown, so each entry stands for them."""
        written = self._scope.targets.get((self._env, self._name)) or self._suite.entries
        for path in dict.fromkeys(entries.split(entry)[0] for entry in written):
            self._plan.blocked.append(Blocked(self._env, self._name, path, outcome, phase, message))

    def _plan_files(self) -> None:
        env, suite, materials = self._env, self._suite, self._materials
        site_patches = tuple(materials.patches(suite.patches, SITE_PACKAGES, env))
        tree = materials.patched(suite.source, suite.patches, env)
        self._plan.patches += [PatchRecord(env, r.name, r.sha256, r.error, tuple(r.notes)) for r in tree.patches]
        self._plan.patches += [PatchRecord(env, patch.name, patch.sha256) for patch in site_patches]
        unpatched, spoiled = self._patch_failures(tree)
        picks = self._picks(tree, unpatched)
        disabled = read_disabled(materials.read(suite.disabled, env), suite.disabled) if suite.disabled else ()
        for folder in filter(None, (suite.cwd, *suite.pythonpath)):
            if not (tree.root / folder).is_dir():
                raise SetupError(f'{tree.origin} has no folder "{folder}". Check cwd and pythonpath.')
        setting = JobSetting(
            self._recipe,
            self._scope.config.env[env],
            suite,
            tree.root,
            tree.digest,
            site_patches,
            unpatched,
            disabled,
            self._scope.selection,
        )
        for file, pick in picks.items():
            if failure := spoiled or unpatched.get(file):
                mentioned = mentioned_in(text, suite.apis) if (text := setting.text_of(file)) else None
                self._plan.blocked.append(Blocked(env, self._name, file, "error", "patch", failure, mentioned))
            elif file in tree.lacking:
                self._plan.blocked.append(Blocked(env, self._name, file, "error", "source", tree.why_lacking(file)))
            else:
                self._plan.jobs.append(Job(Unit(env, self._name, file, tuple(pick.selectors)), setting, pick.whole))
        for failure in dict.fromkeys(why for file, why in unpatched.items() if file not in picks):
            self._plan.notices.append(Notice(f"{failure} (no chosen test is in that file)", env))

    def _patch_failures(self, tree: Checkout) -> tuple[dict[str, str], str]:
        """A failed patch spoils its test files. One for a helper or data file spoils every test, as any may use it."""
        unpatched: dict[str, str] = {}
        spoiled = ""
        for report in (report for report in tree.patches if report.error):
            failure = f"patch {report.name}: {report.error}"
            unpatched |= dict.fromkeys(filter(entries.is_test_file, report.targets), failure)
            if not report.targets or not all(map(entries.is_test_file, report.targets)):
                spoiled = spoiled or failure
        if spoiled and self._suite.tests == PATCHED and not any(report.targets for report in tree.patches):
            raise PatchError(spoiled)
        return unpatched, spoiled

    def _picks(self, tree: Checkout, unpatched: Mapping[str, str]) -> dict[str, entries.Pick]:
        env, suite, materials = self._env, self._suite, self._materials
        available = sorted({*tree.files, *unpatched})
        if suite.tests == PATCHED:
            touched = {target for report in tree.patches for target in report.targets}
            picks = {file: entries.Pick(True) for file in available if file in touched and entries.is_test_file(file)}
            absent: list[str] = [] if picks else [PATCHED]
        else:
            picks, absent = entries.pick(suite.tests, available)
        if suite.case_paths:
            allowed = lists.read_case_paths(materials.read(suite.case_paths, env), suite.case_paths)
            picks = {file: pick for file, pick in picks.items() if allowed(file)}
        if suite.added_since:
            older = materials.files_before(suite.source, env, suite.added_since)
            picks = {file: pick for file, pick in picks.items() if file not in older}
        if targets := self._scope.targets.get((env, self._name)):
            return entries.narrow(picks, targets)
        tests = list(filter(entries.is_test_file, available))
        self._plan.absent = {entry: suggestion(entries.split(entry)[0], tests) for entry in absent}
        return picks
