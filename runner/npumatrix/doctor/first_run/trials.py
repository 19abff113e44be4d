"""Running experiments on leased chips, in the processes that a run's tests would get."""

import json
import shutil
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from npumatrix.base import files, stopping
from npumatrix.base.text import last_lines
from npumatrix.doctor.first_run.findings import Transcript
from npumatrix.execute.allocation import Allocation
from npumatrix.execute.attempt import Attempt, Round
from npumatrix.execute.servers import tasks
from npumatrix.inside import wire
from npumatrix.plan.jobs import Job
from npumatrix.store.events import Log, Process, Result, Unit

FILE = "test_experiments.py"
# It imports torch, so the runner knows it only as a file.
_SOURCE = Path(__file__).with_name("experiments.py")
_POLL_SECONDS = 0.05
_MOST_FILES_NAMED = 5
_MOST_CANN_LOGS = 3
_CANN_LOG_BYTES = 4000
_OUTPUT_LINES = 40


@dataclass(frozen=True)
class Experiment:
    """One function of experiments.py, and the process to run it in."""

    name: str
    allocation: Allocation
    # What is imported before the fork. Empty for a fresh process.
    preload: Sequence[str]
    variables: Mapping[str, str] = field(default_factory=dict)


@dataclass
class Trial:
    """How an experiment went."""

    experiment: Experiment
    forked_after_torch: bool = False
    # Empty if it passed.
    failure: str = ""
    output: str = ""
    # What the experiment told.
    facts: dict[str, Any] = field(default_factory=dict)
    # The files that appeared in the job's own folders.
    work_files: set[str] = field(default_factory=set)
    log_files: set[str] = field(default_factory=set)
    cann_logs: str = ""

    def evidence(self) -> Transcript:
        experiment = self.experiment
        start = "forked" if self.forked_after_torch else "fresh"
        chips = [chip.physical for chip in experiment.allocation.chips]
        place = f"{experiment.allocation.setting.recipe.isolation}, {start} process, chips {chips}"
        parts = {
            "variables": dict(experiment.variables),
            "facts": self.facts,
            "work files": sorted(self.work_files)[:_MOST_FILES_NAMED],
            "log files": sorted(self.log_files)[:_MOST_FILES_NAMED],
        }
        if self.failure:
            parts |= {
                "failure": self.failure,
                "end of the output": last_lines(self.output, _OUTPUT_LINES),
                "ends of CANN's logs": self.cann_logs,
            }
        text = "\n".join(f"{name}: {value}" for name, value in parts.items() if value)
        return Transcript(f"The experiment {experiment.name} {'failed' if self.failure else 'passed'} ({place})", text)


def install(scratch: Path) -> Path:
    """Put the experiments in a folder below `scratch`, and return it."""
    root = scratch / "experiments"
    root.mkdir()
    shutil.copy(_SOURCE, root / FILE)
    # It keeps pytest from taking its settings from a folder above the cache.
    files.write(root / "pytest.ini", "[pytest]\n")
    return root


def run_together(experiments: Sequence[Experiment], at_pause: Callable[[], object]) -> list[Trial]:
    """Run some experiments at once. Call `at_pause` when all of them have paused, unless one has ended before."""
    with ExitStack() as stack:
        folders = [stack.enter_context(experiment.allocation.folder()) for experiment in experiments]
        trials = list(map(Trial, experiments))
        pool = stack.enter_context(stopping.thread_pool(len(trials)))
        running = [pool.submit(_run, trial, folder) for trial, folder in zip(trials, folders, strict=True)]
        try:
            if _wait_for_pause(running, folders):
                # CANN may remove its work files when the process ends.
                for trial, folder in zip(trials, folders, strict=True):
                    _note_files(trial, folder)
                at_pause()
        finally:
            for folder in folders:
                (folder / "resume").touch()
        while wait(running, _POLL_SECONDS).not_done:
            stopping.check_not_stopping()
        for future in running:
            future.result()
    return trials


def _wait_for_pause(running: Sequence[Future[None]], folders: Sequence[Path]) -> bool:
    while not wait(running, _POLL_SECONDS).done:
        if all((folder / "paused").exists() for folder in folders):
            return True
    return False


def _run(trial: Trial, folder: Path) -> None:
    """Run a trial's process to its end, and fill the trial in."""
    experiment = trial.experiment
    setting = experiment.allocation.setting
    unit = Unit(setting.recipe.name, "first-run", FILE, selectors=(f"{FILE}::test_{experiment.name}",))
    attempt = Attempt(Job(unit, setting, whole=False), Round(), Process())
    task = _task(unit, setting.root, folder)
    variables = {**experiment.variables, "FIRST_RUN_FOLDER": str(folder)}

    results = []
    batches = tasks.perform(
        experiment.allocation, task, folder, experiment.preload, setting.timeout, variables=variables
    )
    for batch in batches:
        for event in batch:
            if isinstance(event, wire.Preloaded):
                trial.forked_after_torch = "torch" in event.steps
            for line in attempt.translate(event):
                if isinstance(line, Log):
                    trial.output += line.text
                elif isinstance(line, Result):
                    results.append(line)

    trial.failure = _failure_among(results) or attempt.suspicion
    if (folder / "facts.json").exists():
        trial.facts = json.loads((folder / "facts.json").read_text())
    _note_files(trial, folder)
    logs = files.walk(folder / "log")[:_MOST_CANN_LOGS]
    trial.cann_logs = "".join(f"\n{name}\n{files.tail(folder / 'log' / name, _CANN_LOG_BYTES)}" for name in logs)


def _failure_among(results: Sequence[Result]) -> str:
    """Return what went wrong. Anything but a pass counts, even a skip."""
    if not results:
        return "the process ended without a result"
    return "\n".join(f"{result.outcome}: {result.message}" for result in results if result.outcome != "passed")


def _note_files(trial: Trial, folder: Path) -> None:
    trial.work_files.update(entry.name for entry in (folder / "work").iterdir())
    trial.log_files.update(entry.name for entry in (folder / "log").iterdir())


def _task(unit: Unit, root: Path, folder: Path) -> wire.RunTests:
    """Return the task that runs the unit's one test, and watches no API."""
    return wire.RunTests(
        root=str(root),
        work=str(folder),
        file=unit.file,
        on_device=True,
        found_in=None,
        whole=False,
        selectors=list(unit.selectors),
        functions=[],
        keyword="",
        wanted_apis=[],
        part=0,
        parts=1,
        done=[],
        only=[],
        identities={},
        apis=[],
        also_watched=[],
        map={},
        aliases={},
        observe=False,
        unpatched={},
        disabled=[],
        chip="",
        disabled_only=False,
    )
