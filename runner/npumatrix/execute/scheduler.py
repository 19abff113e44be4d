"""Feeding the jobs of all environments to a host, in the order given."""

import threading
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress

from npumatrix.base import stopping
from npumatrix.base.errors import StoppedError
from npumatrix.execute.hosts import Host
from npumatrix.plan.jobs import Demand, Job
from npumatrix.store.recorder import Emit


def run_jobs(jobs: Sequence[Job], host: Host, limit: int | None, emit: Emit) -> None:
    """Run all the jobs, at most `limit` at once.

    Jobs that ask for the same chips share a queue, so that one waiting for four chips never keeps a single chip idle.
    """
    at_once = limit or len(jobs)
    gate = threading.Semaphore(at_once)

    def run(job: Job) -> None:
        with gate, suppress(StoppedError):
            stopping.check_not_stopping()
            host.run(job, emit)

    with stopping.on_stop(host.close), ExitStack() as stack:
        queues: dict[Demand, ThreadPoolExecutor] = {}
        for demand, count in Counter(job.setting.demand for job in jobs).items():
            queues[demand] = stack.enter_context(stopping.thread_pool(min(count, at_once, host.slots(demand))))
        pending = {queues[job.setting.demand].submit(run, job) for job in jobs}
        while pending:
            # The timeout is there because a signal that lands on another thread does not wake this one.
            done, pending = wait(pending, timeout=0.2, return_when=FIRST_EXCEPTION)
            for future in done:
                if error := future.exception():
                    stopping.flag().set()
                    raise error
