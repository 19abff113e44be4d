"""A job's share of its machine's memory and cores."""

from collections.abc import Mapping
from dataclasses import dataclass

from npumatrix.inside.process.capacity import GB

# The rest is for the servers, the runner and the host's other work.
_MEMORY_FOR_JOBS = 0.75
# Ordinary tests of torch need this much, however many jobs there are. Few need it at the same moment, and if they do,
# the largest is stopped before the host runs out: see inside/process/memory.py.
_LEAST_MEMORY = 4 * GB

# The other libraries follow OpenMP's variable unless their own is set.
_OPENMP = "OMP_NUM_THREADS"
_FOLLOWERS = ("MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
# inductor's workers and ninja's compilers. Each is a process, and inductor itself stops at this many.
_COMPILERS = ("TORCHINDUCTOR_COMPILE_THREADS", "MAX_JOBS")
_MOST_COMPILERS = 32


@dataclass(frozen=True)
class MachineShare:
    memory: int
    threads: int

    @classmethod
    def among(cls, jobs: int, memory: int, cores: int) -> "MachineShare":
        """Return what each of so many jobs gets of a machine."""
        for_jobs = int(memory * _MEMORY_FOR_JOBS)
        return cls(max(for_jobs // jobs, min(_LEAST_MEMORY, for_jobs)), max(1, cores // jobs))

    def thread_variables(self, own: Mapping[str, str]) -> dict[str, str]:
        """Return the variables that keep a process to its threads. `own` are those of the matrix, which win."""
        variables = dict.fromkeys(_COMPILERS, str(min(self.threads, _MOST_COMPILERS)))
        if _OPENMP not in own:
            variables |= dict.fromkeys((_OPENMP, *_FOLLOWERS), str(self.threads))
        return {name: value for name, value in variables.items() if name not in own}
