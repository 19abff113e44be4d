"""Whether a process that was forked after `import torch_npu` behaves like a fresh one."""

from dataclasses import replace

from npumatrix.doctor.first_run.bench import Bench, require_pass
from npumatrix.doctor.first_run.checks.compiler import compiling
from npumatrix.doctor.first_run.findings import Answer, CannotCheckError
from npumatrix.doctor.first_run.trials import Experiment, Trial

# Several in a row, since one child might leave state behind that harms the next.
_CHILDREN = 3


def fork_is_safe(bench: Bench) -> Answer:
    """Give real work to forked processes. Blame the fork only if a fresh process can do the same work."""
    with bench.allocate() as allocation:
        work = bench.experiment("work", allocation)
        for _ in range(_CHILDREN):
            if _run_forked(bench, work).failure:
                require_pass(bench.run(replace(work, preload=())))
                return Answer(False, "Both forked probes passed, but work that a fresh process can do then failed.")
    return Answer(True, f"{_CHILDREN} forked processes in a row used autograd, a second stream and the generator.")


def folders_are_read_after_fork(bench: Bench) -> Answer:
    """See whether CANN writes in a forked job's own folders. If it does not, see what it does in a fresh job."""
    bench.require_ascend("CANN that writes logs or work files")
    with bench.allocate() as allocation:
        forked = require_pass(_run_forked(bench, compiling(bench, allocation)))
        if forked.log_files and forked.work_files:
            return Answer(True, "CANN wrote its logs and its work files in a forked job's own folders.")
        fresh = require_pass(bench.run(replace(compiling(bench, allocation), preload=())))
    if fresh.log_files and not forked.log_files:
        return Answer(False, "CANN wrote its logs in the job's own folder only when the process was fresh.")
    if fresh.work_files and not forked.work_files:
        return Answer(False, "CANN wrote its work files in the job's own folder only when the process was fresh.")
    return Answer(None, "CANN left one of the job's folders empty, in a fresh process as well as in a forked one.")


def _run_forked(bench: Bench, experiment: Experiment) -> Trial:
    if not experiment.preload:
        raise CannotCheckError("A run would not fork here, as a forked probe failed or the tests run in containers.")
    trial = bench.run(experiment)
    if not trial.forked_after_torch:
        raise CannotCheckError("A run would not fork here, as importing torch starts the device or a thread.")
    return trial
