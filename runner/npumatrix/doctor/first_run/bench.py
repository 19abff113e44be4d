"""What a check works with: one environment on this machine's chips, and a place for its evidence."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from npumatrix import devices
from npumatrix.base import stopping
from npumatrix.base.cache import Cache
from npumatrix.base.tools import Once
from npumatrix.config.models import Config, Suite
from npumatrix.devices import Chip, ChipPool, readings
from npumatrix.doctor.first_run import trials
from npumatrix.doctor.first_run.findings import CannotCheckError, Transcript
from npumatrix.doctor.first_run.matrix import extra_packages
from npumatrix.doctor.first_run.trials import Experiment, Trial
from npumatrix.envs.recipe import Recipe
from npumatrix.execute.allocation import Allocation
from npumatrix.execute.machine import Machine
from npumatrix.execute.steps import RunObserver
from npumatrix.plan.jobs import JobSetting
from npumatrix.store.events import Event, Log, Notice


def why_not_hardware(recipe: Recipe) -> str:
    """Return why no real chip is under this recipe's tests. Empty if one is."""
    if recipe.backend is devices.SIMULATOR:
        return "it ran on the simulator"
    if not recipe.on_npu:
        return "it ran on the CPU"
    if readings.is_stand_in():
        return "it ran on a stand-in host, as NPUMATRIX_SYSROOT is set"
    if recipe.backend.is_simulated():
        return "this host has no real /dev/davinciN"
    return ""


@contextmanager
def open_machine(matrix: Config, cache: Cache) -> Iterator[Machine]:
    """Give a machine whose processes end with the block, or as soon as the user interrupts."""
    with closing(Machine(cache, matrix.chips)) as machine, stopping.on_stop(machine.close):
        yield machine


@dataclass(frozen=True)
class Bench:
    matrix: Config
    recipe: Recipe
    cache: Cache
    machine: Machine
    progress: RunObserver
    # All that the current check has seen. It is kept even if the check then fails.
    evidence: list[Transcript] = field(default_factory=list)
    _once: Once = field(default_factory=Once)

    def note(self, title: str, text: str) -> None:
        self.evidence.append(Transcript(title, text))

    @property
    def is_hardware(self) -> bool:
        return not why_not_hardware(self.recipe)

    @property
    def pool(self) -> ChipPool:
        self._require_chips()
        return self.machine.pool_of(self.recipe.backend, self.recipe.set_env_on_host)

    def require_ascend(self, needed: str) -> None:
        """Give up a check that needs something of an Ascend host, which the simulator lacks."""
        self._require_chips()
        if self.recipe.backend is devices.SIMULATOR:
            raise CannotCheckError(f"The simulator has no {needed}.")

    def require_default_packages(self) -> None:
        """Give up a check that the default packages are enough, if it has passed with more than those."""
        if extra := extra_packages(self.matrix):
            raise CannotCheckError(f"It worked, but the matrix adds packages that may have helped: {', '.join(extra)}.")

    def _require_chips(self) -> None:
        if not self.recipe.on_npu:
            raise CannotCheckError("A run on the CPU uses no chip.")

    def free_chips(self, at_least: int = 1) -> list[Chip]:
        """Return the chips that are healthy and that nobody uses now."""
        chips = self.pool.host.read_chips()
        free = [chip for chip in chips if self.pool.state(chip) == "free"]
        if len(free) < at_least:
            self.note("The chips", "\n".join(f"chip {chip.physical}: {self.pool.state(chip)}" for chip in chips))
            raise CannotCheckError(f"Too few chips are free: the check needs {at_least}, and found {len(free)}.")
        return free

    @contextmanager
    def only_on(self, chips: Sequence[Chip]) -> Iterator[Self]:
        """Give a bench that leases only these chips, and that probes them anew."""
        chosen = {chip.physical for chip in chips}
        with open_machine(self.matrix, self.cache) as machine:
            narrowed = replace(self, machine=machine)
            for chip in narrowed.pool.host.chips:
                if chip.physical not in chosen:
                    narrowed.pool.retire(chip, "this check is about other chips")
            yield narrowed

    def setting(self, chips: int = 1, workers_per_chip: int = 1) -> JobSetting:
        """Return the setting of a suite that holds the experiments."""
        root: Path = self._once("experiments", lambda: trials.install(self.cache.scratch()))
        suite = Suite(source="-", tests=[trials.FILE], chips=chips, workers_per_chip=workers_per_chip)
        return JobSetting(self.recipe, self.matrix.env[self.recipe.name], suite, root)

    def allocate(self, chips: int = 1, workers_per_chip: int = 1) -> AbstractContextManager[Allocation]:
        """Lease and probe chips, as a job does."""
        self._require_chips()
        return self.machine.allocate(self.setting(chips, workers_per_chip), self._note_warnings)

    def experiment(self, name: str, allocation: Allocation, **variables: str) -> Experiment:
        """Return an experiment that is forked if a run would fork a file with its imports."""
        text = allocation.setting.text_of(trials.FILE)
        preload = self.machine.forking.preload(allocation, text, self._note_warnings, trials.FILE)
        return Experiment(name, allocation, preload, variables)

    def run(self, experiment: Experiment, at_pause: Callable[[], object] = lambda: None) -> Trial:
        (trial,) = self.run_together([experiment], at_pause)
        return trial

    def run_together(
        self, experiments: Sequence[Experiment], at_pause: Callable[[], object] = lambda: None
    ) -> list[Trial]:
        """Run some experiments at once, and keep the evidence of each."""
        done = trials.run_together(experiments, at_pause)
        self.evidence.extend(trial.evidence() for trial in done)
        return done

    def _note_warnings(self, events: Sequence[Event | Log]) -> None:
        for event in events:
            if isinstance(event, Notice):
                self.note("A warning", event.text)


def require_pass(trial: Trial) -> Trial:
    """Return a trial that passed. One that failed leaves the check nothing to go on."""
    if trial.failure:
        raise CannotCheckError(f"The experiment {trial.experiment.name} failed, so the check has nothing to go on.")
    return trial
