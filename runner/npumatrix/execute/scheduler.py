"""Feeding the jobs of all environments to a host, in the order given."""

import threading
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, wait
from contextlib import ExitStack, suppress

from npumatrix import stopping
from npumatrix.errors import StoppedError
from npumatrix.execute.hosts import Host
from npumatrix.plan.jobs import Job
from npumatrix.store.recorder import Emit


def run_jobs(jobs: Sequence[Job], host: Host, limit: int | None, emit: Emit) -> None:
    """Jobs of one size share a lane, so that one waiting for four chips never keeps a single chip idle."""
    gate = threading.Semaphore(limit or len(jobs))

    def run(job: Job) -> None:
        with gate, suppress(StoppedError):
            stopping.check_not_stopping()
            host.run(job, emit)

    with stopping.on_stop(host.close), ExitStack() as stack:
        lanes = {
            demand: stack.enter_context(stopping.thread_pool(min(count, limit or count, host.slots(demand))))
            for demand, count in Counter(job.setting.demand for job in jobs).items()
        }
        pending = {lanes[job.setting.demand].submit(run, job) for job in jobs}
        while pending:
            # A signal that lands on another thread does not wake this one.
            done, pending = wait(pending, timeout=0.2, return_when=FIRST_EXCEPTION)
            for future in done:
                if future.exception():
                    stopping.flag().set()
                future.result()
