"""`--dry-run`: the environments, files and subjects of a run, with nothing built and no test run."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from npumatrix import __version__
from npumatrix.base import language
from npumatrix.base.errors import Exit
from npumatrix.base.redaction import redactor
from npumatrix.base.text import headline, one_line
from npumatrix.config.models import Env, version_of
from npumatrix.envs.recipe import Recipe
from npumatrix.inside.node_ids import TestId
from npumatrix.messages import Message, parts
from npumatrix.messages import planning as messages
from npumatrix.messages.translation import tr
from npumatrix.plan import past as past_runs
from npumatrix.plan import shards
from npumatrix.plan.changes.file_parts import ParsedFile
from npumatrix.plan.jobs import Job
from npumatrix.plan.planner import Planner
from npumatrix.plan.scope import Pair, Scope
from npumatrix.plan.suite_planner import Plan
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
    with language.of_reader():
        return _preview(scope, recipes, plan, planned)


def _preview(scope: Scope, recipes: Mapping[str, Recipe], plan: Plan, planned: Planned) -> Preview:
    units = planned.units
    blocked = {(line.env, line.suite, line.file): line for line in plan.blocked}
    by_pair: dict[Pair, list[Unit]] = defaultdict(list)
    for unit in units:
        by_pair[unit.env, unit.suite].append(unit)

    lines = [tr("Dry run: no environment was built, and no test was run.")]
    has_errors = False
    for env in scope.envs:
        lines += ["", *_environment(env, scope.config.env[env], recipes[env], planned)]
        for suite in (suite for own, suite in scope.pairs() if own == env):
            is_skipped = scope.suites[suite].needs == "npu" and not recipes[env].on_npu
            lines += _suite(suite, by_pair[env, suite], blocked, is_skipped=is_skipped)
            has_errors |= not is_skipped and any(unit.key in blocked for unit in by_pair[env, suite])
    files, envs = parts.FILES.of(len(units)), parts.ENVIRONMENTS.of(len(scope.envs))
    if scope.is_local_work:
        functions = parts.TEST_FUNCTIONS.of(sum(map(_count_functions, plan.jobs)))
        lines += ["", tr("{functions} of {files} in {envs}.", functions=functions, files=files, envs=envs)]
    else:
        lines += ["", tr("{files} in {envs}.", files=files, envs=envs)]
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
    if not job.unit.functions:
        return len(written)
    return sum(not function.endswith("*") for function in job.unit.functions) or len(job.unit.functions)


def _listing_local_suites(scope: Scope, checkouts: Checkouts) -> Scope:
    """Let the suites that a CPU run skips show their files too, unless that would take a download."""
    suites = dict(scope.suites)
    for name, suite in scope.suites.items():
        sources = scope.config.sources_of(suite)
        if not any(checkouts.is_remote(source, env) for source in sources for env in scope.envs):
            suites[name] = suite.model_copy(update={"needs": None})
    return replace(scope, suites=suites)


def _environment(name: str, env: Env, recipe: Recipe, planned: Planned) -> Iterator[str]:
    facts = [tr("device {device}", device=recipe.device), f"Python {env.python}", recipe.isolation]
    if env.torch:
        facts.append(f"torch {env.torch}")
    if env.torch_npu:
        facts.append(f"torch_npu {version_of(env.torch_npu)}")
    if env.wheel_build:
        facts.append(tr("torch_npu built from the source {source}", source=env.wheel_build.source))
    yield f"{name}: {', '.join(facts)}"
    for source in planned.sources:
        if source.env == name:
            commit = f"{source.ref} {source.commit[:12]}".strip()
            version = commit if source.committed else tr("as it is on disk")
            yield tr("  source {name}: {origin}, {version}", name=source.name, origin=source.origin, version=version)
    if name in planned.surface:
        yield tr("  support docs: {apis}", apis=parts.APIS.of(len(planned.surface[name])))


def _suite(name: str, units: list[Unit], blocked: Mapping[Key, Blocked], *, is_skipped: bool) -> Iterator[str]:
    heading = tr("  suite {name}: {files}", name=name, files=parts.FILES.of(len(units)))
    yield tr("{suite}, skipped because {why}", suite=heading, why=messages.NEEDS_NPU()) if is_skipped else heading
    for unit in units:
        yield f"    {unit.file}"
        if (line := blocked.get(unit.key)) and line.outcome == "error":
            error = str(Message(line.message, line.code, line.values))
            yield tr("      error: {error}", error=headline(error, width=400))
        tests = [*unit.functions, *(selector.partition("::")[2] for selector in unit.selectors if "::" in selector)]
        if tests:
            yield tr("      tests: {tests}", tests=messages.listed(tests))
        if unit.subjects:
            yield tr("      subjects: {apis}", apis=", ".join(unit.subjects))


def _notice(notice: Notice) -> str:
    kind = tr("Problem") if notice.problem else tr("Warning")
    return parts.titled(kind, parts.titled(notice.env, notice.message) if notice.env else notice.message)
