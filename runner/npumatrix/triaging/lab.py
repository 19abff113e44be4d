"""Turning an experiment into a job, running it as any other, and reading what became of each test."""

import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import takewhile

from msgspec import structs

from npumatrix.base import tools
from npumatrix.base.errors import SetupError, message_of
from npumatrix.base.text import headline
from npumatrix.execute.hosts import Host
from npumatrix.messages import Message, testing
from npumatrix.plan.jobs import FilePart, Job, JobSetting
from npumatrix.plan.suite_planner import Layout
from npumatrix.sources.diffs import Patch, PatchError, targets_of
from npumatrix.store.events import CRASHES, Began, Blocked, Event, Examined, Key, Log, Phase, Prepared, Result
from npumatrix.store.run import Run, combine
from npumatrix.triaging import hunks
from npumatrix.triaging.experiments import Experiment, Trial
from npumatrix.triaging.replanning import Replanner

# For a file whose run has not told.
_LEAST_START_UP = 1.0
# A test that is examined runs about so many times, and a slow one is taken to hang after so many times its own time.
_RUNS_IN_EXAMINATION = 4
_MOST_SLOWDOWN = 40
_LEAST_TIME_LIMIT = 60.0
# A guess, which only puts such experiments after the others.
_SECONDS_FOR_A_TREE = 10.0
_MOST_DIFFERENCES_NAMED = 6


def file_of(result: Result) -> Key:
    return result.env, result.suite, result.file


class Lab:
    """Several threads may use it."""

    def __init__(self, run: Run, replanner: Replanner, host: Host) -> None:
        self._run = run
        self._replanner = replanner
        self._host = host
        self._once = tools.Once()
        # An environment -> how it differs from the run's, which makes its experiments worthless.
        self._changed: dict[str, str] = {}
        # The tests that have been shown to make a later one fail.
        self.polluters: set[str] = set()

    def has_device(self, failure: Result) -> bool:
        return self._run.header.columns[failure.env].device != "cpu"

    def tests_before(self, failure: Result) -> list[str]:
        """Return the tests that may have run before a test in its process, in order."""
        before: list[str] = []
        for result in takewhile(lambda other: other is not failure, self._run.files[file_of(failure)].results.values()):
            is_left_out = result.outcome == "not-run" or (result.outcome == "skipped" and result.phase == "setup")
            if result.process.log != failure.process.log or result.id == result.file or is_left_out:
                continue
            if result.outcome in CRASHES:
                before.clear()
            else:
                before.append(result.id)
        return [] if failure.id == failure.file else before

    def hunks_bearing_on(self, failure: Result) -> list[hunks.Hunk]:
        layout = self._replanner.as_it_was(failure.env, failure.suite)
        text = layout.setting.text_of(failure.file)
        return hunks.bearing_on(failure, text, layout.blueprint.patches, layout.setting.site_patches)

    def start_up(self, file: Key) -> float:
        """Return the seconds that a process of a file spent outside its tests."""

        def measure() -> float:
            state = self._run.files[file]
            results = state.results.values()
            processes = len({result.process.log for result in results}) + sum(r.outcome in CRASHES for r in results)
            return max(_LEAST_START_UP, (state.seconds - sum(map(self.seconds_of, results))) / max(1, processes))

        return self._once(file, measure)

    def seconds_of(self, test: Result) -> float:
        if test.outcome != "timeout":
            return test.seconds
        env, suite = self._replanner.config.env.get(test.env), self._replanner.config.suite.get(test.suite)
        return (suite and suite.timeout) or (env.timeout if env else 0.0)

    def cost(self, experiment: Experiment, failures: Sequence[Result]) -> float:
        """Return a guess at the seconds that an experiment takes."""
        file = file_of(failures[0])
        results = self._run.files[file].results
        tests = [results[test] for test in self._tests_for(experiment, failures) if test in results]
        runs = _RUNS_IN_EXAMINATION if experiment.procedure == "examine" else 1
        planning = _SECONDS_FOR_A_TREE if experiment.commits or experiment.wheel else 0.0
        return planning + self.start_up(file) + runs * sum(map(self.seconds_of, tests))

    def _tests_for(self, experiment: Experiment, failures: Sequence[Result]) -> list[str]:
        tests = [*experiment.after]
        for failure in failures:
            tests += [*(self.tests_before(failure) if experiment.after_the_same else ()), failure.id]
        return list(dict.fromkeys(tests))

    def run(self, experiment: Experiment, failures: Sequence[Result]) -> list[Trial]:
        """Run an experiment on some failures of one file. Raise SetupError if their suite cannot be had as it was."""
        first = failures[0]
        as_it_was = self._replanner.as_it_was(first.env, first.suite)
        self._require_same_environment(first.env)
        try:
            with self._layout_for(experiment, first, as_it_was) as layout:
                if spoiled := layout.failures.of_everything or layout.failures.by_file.get(first.file):
                    raise PatchError(spoiled)
                job = self._job(experiment, failures, layout)
                if job.edits.get(first.file, "") is None or not (job.setting.root / first.file).exists():
                    return [Trial(None) for _ in failures]
                events = self._perform(
                    job, experiment, is_as_it_was=job.setting.installation == as_it_was.setting.installation
                )
        except (PatchError, SetupError) as error:
            phase: Phase = "patch" if isinstance(error, PatchError) else "source"
            why = message_of(error)
            events = [Blocked(*file_of(first), "error", phase, why.text, code=why.code, values=why.values)]
        self._require_same_environment(first.env)
        for event in () if experiment.commits or experiment.wheel else events:
            if isinstance(event, Blocked) and event.phase != "patch":  # It says nothing about the test.
                raise SetupError(Message(event.message, event.code, event.values))
        return list(_trials(failures, events))

    def _require_same_environment(self, env: str) -> None:
        if env in self._changed:
            raise SetupError(
                "its environment is not the run's: {parts}. Use the run's host, or `run --triage`.",
                parts=self._changed[env],
            )

    @contextmanager
    def _layout_for(self, experiment: Experiment, failure: Result, as_it_was: Layout) -> Iterator[Layout]:
        if experiment.commits or experiment.wheel:
            with self._replanner.at(failure.env, failure.suite, dict(experiment.commits), experiment.wheel) as layout:
                yield layout
        else:
            yield as_it_was

    def _job(self, experiment: Experiment, failures: Sequence[Result], layout: Layout) -> Job:
        state = self._run.files[file_of(failures[0])]
        identities = state.collections[-1].identities if state.collections else {}
        setting = self._setting(layout.setting, experiment, failures)
        # A file's own id names no test, so the file is only imported.
        part = FilePart(only=tuple(self._tests_for(experiment, failures)), identities=identities)
        unit = structs.replace(state.unit, subjects=(), functions=())
        return Job(unit, setting, part=part, procedure=experiment.procedure, edits=_edits(layout, experiment.patches))

    def _setting(self, setting: JobSetting, experiment: Experiment, failures: Sequence[Result]) -> JobSetting:
        """No API is watched, since no cell is judged. An experiment that hangs must not take a test's whole limit."""
        chips = max(setting.suite.chips, *(len(failure.process.chips) for failure in failures))
        limit = _LEAST_TIME_LIMIT + _MOST_SLOWDOWN * self.cost(Experiment(), failures) / _RUNS_IN_EXAMINATION
        if experiment.after or experiment.after_the_same:
            limit = setting.timeout
        keys = {"apis": [], "map": {}, "retries": 0, "chips": chips, "timeout": min(setting.timeout, limit)}
        return replace(
            setting,
            suite=setting.suite.model_copy(update=keys),
            site_patches=_with_replacements(setting.site_patches, experiment.patches),
            selection=structs.replace(setting.selection, apis=(), keyword=""),
        )

    def _perform(self, job: Job, experiment: Experiment, *, is_as_it_was: bool) -> list[Event]:
        events: list[Event] = []
        log = [f"\n[npumatrix] {_describe(experiment)}: {shlex.join(job.part.only[-20:])}\n"]

        def follow(items: Sequence[Event | Log]) -> None:
            for item in items:
                if isinstance(item, Log):
                    log.append(item.text if item.path.endswith(".log") and ".cann/" not in item.path else "")
                elif isinstance(item, Prepared) and is_as_it_was:
                    self._compare_with_run(item)
                else:
                    events.append(item)

        try:
            self._host.run(job, follow)
        finally:
            log += [f"\n[npumatrix] {_summary_of(event)}\n" for event in events if isinstance(event, Examined)]
            path = self._run.folder / "logs/triage" / job.unit.env / job.unit.suite / f"{job.unit.file}.log"
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("a", encoding="utf-8") as stream:
                stream.write("".join(log))
        return events

    def _compare_with_run(self, now: Prepared) -> None:
        """A test that passes with another package, wheel or CANN would be taken for a flaky one."""

        def parts_of(build: Prepared) -> set[str]:
            wheel = build.torch_npu_commit or build.torch_npu_sha256  # One commit's builds may differ in their bytes.
            return {*build.packages, f"CANN {build.cann} {build.cann_ops}", f"torch_npu {wheel[:12]}"}

        alike = [then for then in self._run.prepared[now.env] if then.requirements == now.requirements]
        if alike and (differences := min((parts_of(now) ^ parts_of(then) for then in alike), key=len)):
            self._changed[now.env] = ", ".join(sorted(differences)[:_MOST_DIFFERENCES_NAMED])


def _with_replacements(patches: Sequence[Patch], replacements: Sequence[Patch]) -> tuple[Patch, ...]:
    by_name = {patch.name: patch for patch in replacements}
    return tuple(patch for own in patches if (patch := by_name.get(own.name, own)).content)


def _edits(layout: Layout, replacements: Sequence[Patch]) -> dict[str, str | None]:
    """Return the files of a tree that some other patches would make different."""
    blueprint = layout.blueprint
    names = {patch.name for patch in replacements}
    changed = targets_of(patch for patch in blueprint.patches if patch.name in names)
    if not changed:
        return {}
    contents = replace(blueprint, patches=_with_replacements(blueprint.patches, replacements)).read(changed)
    return {path: os.fsdecode(contents[path]) if path in contents else None for path in changed}


def _trials(failures: Sequence[Result], events: Sequence[Event]) -> Iterator[Trial]:
    file = failures[0].file
    results: dict[str, Result] = {}
    for event in events:
        if isinstance(event, Blocked):
            event = Result(
                event.env, event.suite, file, file, event.outcome, event.message, event.phase, values=event.values
            )
        if isinstance(event, Result) and event.code != testing.NOT_COLLECTED_AGAIN.code:
            results[event.id] = combine(results[event.id], event) if event.id in results else event
    examined = {event.id: event for event in events if isinstance(event, Examined)}
    order = [event.id for event in events if isinstance(event, Began)]
    asked = {failure.id: failure for failure in failures}

    of_file = results.get(file)
    if of_file and of_file.phase == "exit":
        of_file = None
    for failure in failures:
        result = results.get(failure.id)
        if failure.id == file:
            result = of_file or Result(*file_of(failure), file, "passed")
        elif result is None or result.outcome == "not-run":
            result = of_file or result
        before = order[: order.index(failure.id)] if failure.id in order else []
        others = tuple((asked[test], results[test]) for test in before if test in asked and test in results)
        yield Trial(result, examined.get(failure.id), others)


def _describe(experiment: Experiment) -> str:
    words = [{"plain": "again", "examine": "examined", "on-cpu": "computed on the CPU"}[experiment.procedure]]
    for patch in experiment.patches:
        words.append(f"with {len(list(hunks.hunks_of(patch)))} of the hunks of {patch.name}")
    words += [f"with {source} at {commit}" for source, commit in experiment.commits]
    return ", ".join([*words, f"with the wheel of {experiment.wheel}"] if experiment.wheel else words)


def _summary_of(examined: Examined) -> str:
    words = [f"{examined.id}: again: {' '.join(run.outcome for run in examined.repeats) or 'not run'}"]
    if examined.on_cpu:
        words.append(f"on the CPU: {examined.on_cpu.outcome} {headline(examined.on_cpu.message)}".strip())
    if examined.out_of_reach:
        words.append(f"the CPU could not take over {', '.join(examined.out_of_reach)}")
    if examined.operator is not None:
        words.append(f"at fault: {examined.operator or 'the device'}")
    return "; ".join(words)
