"""Whether CANN's operator compiler starts, finds its packages, and shares its cache."""

import re
from pathlib import Path

from npumatrix.base import files
from npumatrix.base.errors import SetupError
from npumatrix.doctor.first_run.bench import Bench, require_pass
from npumatrix.doctor.first_run.findings import Answer, CannotCheckError
from npumatrix.doctor.first_run.trials import Experiment
from npumatrix.execute.allocation import Allocation

_MISSING_PACKAGE = re.compile(r"No module named|Failed to import Python module")
_PROCESSES_AT_ONCE = 3


def compiling(bench: Bench, allocation: Allocation, cache: Path | None = None) -> Experiment:
    """Return the experiment that compiles operators. Its cache is empty by default, so that it must compile them."""
    return bench.experiment("compile", allocation, ASCEND_CACHE_PATH=str(cache or bench.cache.scratch()))


def probe_starts_it(bench: Bench) -> Answer:
    """Repeat the probe under its own variables, and see whether it loads the compiler's Python packages."""
    with bench.allocate() as allocation:
        variables = bench.recipe.backend.probe_variables(allocation.launch.variables)
        if variables["ACL_OP_INIT_MODE"] != "0":
            raise CannotCheckError("ACL_OP_INIT_MODE is set to another value than 0.")
        facts = require_pass(bench.run(bench.experiment("probe", allocation, **variables))).facts
    if facts["loaded_by_probe"]:
        return Answer(True, f"The probe loaded the compiler's packages: {', '.join(facts['loaded_by_probe'])}.")
    if facts["loaded_before"]:
        return Answer(None, "The compiler's packages were already loaded before the probe.")
    return Answer(False, "The probe passed without loading any of the compiler's packages.")


def packages_are_enough(bench: Bench) -> Answer:
    """Have operators compiled into an empty cache."""
    cache = bench.cache.scratch()
    try:
        with bench.allocate() as allocation:
            trial = bench.run(compiling(bench, allocation, cache))
    except SetupError as error:
        if not _MISSING_PACKAGE.search(str(error)):
            raise
        bench.note("The probe", str(error))
        return Answer(False, "The probe failed because a Python package is missing.")
    if trial.failure and _MISSING_PACKAGE.search(trial.failure + trial.output + trial.cann_logs):
        return Answer(False, "Compiling an operator failed because a Python package is missing.")
    require_pass(trial)
    _require_compiled_operators(bench, cache)
    bench.require_default_packages()
    return Answer(True, "CANN compiled operators into an empty cache, and they computed the right result.")


def cache_can_be_shared(bench: Bench) -> Answer:
    """Have several processes fill one empty cache at once, and then have another use what they left."""
    cache = bench.cache.scratch()
    with bench.allocate() as allocation:
        sharing = compiling(bench, allocation, cache)
        trials = [*bench.run_together([sharing] * _PROCESSES_AT_ONCE), bench.run(sharing)]
        if any(trial.failure for trial in trials):
            # The processes share a chip as well, so the cache is at fault only if they pass with one each.
            for trial in bench.run_together([compiling(bench, allocation) for _ in range(_PROCESSES_AT_ONCE)]):
                require_pass(trial)
            return Answer(False, "Processes failed when they shared a cache, and passed when each had its own.")
    _require_compiled_operators(bench, cache)
    return Answer(True, f"{_PROCESSES_AT_ONCE} processes filled one cache at once, and another then ran with it.")


def _require_compiled_operators(bench: Bench, cache: Path) -> None:
    names = files.walk(cache)
    if not names:
        raise CannotCheckError("The experiment passed, but the compile cache is empty, so nothing was seen compiled.")
    bench.note("The compile cache", "\n".join(names))
