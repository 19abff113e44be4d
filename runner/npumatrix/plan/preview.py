"""`--dry-run`: the environments, files and subjects of a run, with nothing built and no test run."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from npumatrix import __version__
from npumatrix.base.errors import Exit
from npumatrix.base.redaction import redactor
from npumatrix.base.text import counted, headline, one_line
from npumatrix.config.models import Env, version_of
from npumatrix.envs.recipe import Recipe
from npumatrix.inside.node_ids import TestId
from npumatrix.messages import planning as messages
from npumatrix.plan import past as past_runs
from npumatrix.plan import shards
from npumatrix.plan.changes.file_parts import ParsedFile
from npumatrix.plan.jobs import Job
from npumatrix.plan.planner import Planner
from npumatrix.plan.scope import Pair, Scope
from npumatrix.plan.trees.checkouts import Checkouts
from npumatrix.store.events import FORMAT, Blocked, Column, Key, Notice, Planned, Started, Unit
from npumatrix.store.results import now


@dataclass(frozen=True)
class Preview:
    text: str
    # INCOMPLETE if the run could not be complete, whatever its tests did.
    status: Exit


def dry_run(
    scope: Scope,
    recipes: Mapping[str, Recipe],
    checkouts: Checkouts,
    durations: Sequence[Path] = (),
    earlier_runs: Sequence[Path] = (),
) -> Preview:
    """Plan a run, and describe it. Sources are fetched and patched, as that decides which files there are."""
    columns = {env: Column(recipe.device) for env, recipe in recipes.items()}
    header = Started(FORMAT, "", now(), __version__, "run", columns, scope.suite_plans(), selection=scope.selection)
    header.config = str(scope.config.file)
    past = past_runs.for_run(header, earlier_runs, durations)
    plan, planned = Planner(_listing_local_suites(scope, checkouts), header, recipes, {}, checkouts, past).whole()
    if scope.selection.shard:
        shards.keep_shard(plan, planned, scope.selection.shard, past, resumed=None)
    units = planned.units
    blocked = {(line.env, line.suite, line.file): line for line in plan.blocked}
    by_pair: dict[Pair, list[Unit]] = defaultdict(list)
    for unit in units:
        by_pair[unit.env, unit.suite].append(unit)

    lines = ["Dry run: no environment was built, and no test was run."]
    has_errors = False
    for env in scope.envs:
        lines += ["", *_environment(env, scope.config.env[env], recipes[env], planned)]
        for suite in (suite for own, suite in scope.pairs() if own == env):
            is_skipped = scope.suites[suite].needs == "npu" and not recipes[env].on_npu
            lines += _suite(suite, by_pair[env, suite], blocked, is_skipped=is_skipped)
            has_errors |= not is_skipped and any(unit.key in blocked for unit in by_pair[env, suite])
    total = f"{counted(len(units), 'file')} in {counted(len(scope.envs), 'environment')}"
    if scope.is_local_work:
        total = f"{counted(sum(map(_count_functions, plan.jobs)), 'test function')} of {total}"
    lines += ["", f"{total}."]
    lines += map(_notice, plan.notices)

    # A source's URL may hold a password.
    text = redactor()("\n".join(map(one_line, lines)))
    if has_errors or not (planned.units or planned.other_shards) or any(notice.problem for notice in plan.notices):
        return Preview(text, Exit.INCOMPLETE)
    return Preview(text, Exit.GOOD)


def _count_functions(job: Job) -> int:
    """Count a job's tests as they are written. Only collecting them would tell how many each one generates."""
    file = ParsedFile.of(job.setting.text_of(job.unit.file).encode())
    written = [TestId.parse(f"{job.unit.file}::{test.replace('.', '::')}") for test in (file.tests if file else ())]
    if not job.whole:
        return sum(max(1, sum(named in test.selectors() for test in written)) for named in job.unit.selectors)
    return len([function for function in job.unit.functions if not function.endswith("*")] or written)


def _listing_local_suites(scope: Scope, checkouts: Checkouts) -> Scope:
    """Let the suites that a CPU run skips show their files too, unless that would take a download."""
    suites = dict(scope.suites)
    for name, suite in scope.suites.items():
        sources = scope.config.sources_of(suite)
        if not any(checkouts.is_remote(source, env) for source in sources for env in scope.envs):
            suites[name] = suite.model_copy(update={"needs": None})
    return replace(scope, suites=suites)


def _environment(name: str, env: Env, recipe: Recipe, planned: Planned) -> Iterator[str]:
    facts = [f"device {recipe.device}", f"Python {env.python}", recipe.isolation]
    if env.torch:
        facts.append(f"torch {env.torch}")
    if env.torch_npu:
        facts.append(f"torch_npu {version_of(env.torch_npu)}")
    if env.wheel_build:
        facts.append(f"torch_npu built from the source {env.wheel_build.source}")
    yield f"{name}: {', '.join(facts)}"
    for source in planned.sources:
        if source.env == name:
            version = f"{source.ref} {source.commit[:12]}".strip() if source.committed else "as it is on disk"
            yield f"  source {source.name}: {source.origin}, {version}"
    if name in planned.surface:
        yield f"  surface: {counted(len(planned.surface[name]), 'documented API')}"


def _suite(name: str, units: list[Unit], blocked: Mapping[Key, Blocked], *, is_skipped: bool) -> Iterator[str]:
    heading = f"  suite {name}: {counted(len(units), 'file')}"
    yield f"{heading}, skipped because {messages.NEEDS_NPU()}" if is_skipped else heading
    for unit in units:
        yield f"    {unit.file}"
        if unit.key in blocked and blocked[unit.key].outcome == "error":
            yield f"      error: {headline(blocked[unit.key].message, width=400)}"
        tests = [*unit.functions, *(selector.partition("::")[2] for selector in unit.selectors if "::" in selector)]
        if tests:
            yield f"      tests: {messages.listed(tests)}"
        if unit.subjects:
            yield f"      subjects: {', '.join(unit.subjects)}"


def _notice(notice: Notice) -> str:
    kind = "Problem" if notice.problem else "Warning"
    return f"{kind}: {notice.env}: {notice.text}" if notice.env else f"{kind}: {notice.text}"
