"""The actor that stands for a run on one Ray node."""

import io
import queue
import tarfile
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import ray

from npumatrix import __version__, devices
from npumatrix.base import debug_log, redaction, stopping, tools
from npumatrix.base.cache import Cache, Facts
from npumatrix.base.debug_log import DebugLog
from npumatrix.base.errors import SetupError
from npumatrix.base.identity import code_digest
from npumatrix.config.models import Chips
from npumatrix.envs import venv
from npumatrix.execute.file_run import run_job
from npumatrix.execute.machine import Machine
from npumatrix.plan.jobs import Job
from npumatrix.sources import checkout
from npumatrix.sources.snapshots import Received
from npumatrix.store.events import Event, Log


class Parcel(NamedTuple):
    """A file or folder of the driver's, in Ray's object store. A node fetches it only if its cache lacks it."""

    digest: str
    archive: Any


class WheelParcel(NamedTuple):
    """The checkout from which a node builds torch_npu, and what it is a checkout of."""

    parcel: Parcel
    received: Received


def pack(path: Path) -> bytes:
    """Return a file or folder as a tar archive, without bytecode."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.add(path.resolve(), path.name, filter=lambda member: None if "__pycache__" in member.name else member)
    return buffer.getvalue()


class Node:
    def __init__(self, policy: Chips, drivers_code: str, cpu_jobs: int) -> None:
        """`cpu_jobs` is how many jobs Ray may place on this node's cores."""
        if drivers_code != code_digest():
            raise SetupError(
                "this node's npumatrix ({version}, code {code_digest}) is not the driver's (code {drivers_code}). "
                "Install the same release or commit on every node.",
                version=__version__,
                code_digest=code_digest()[:12],
                drivers_code=drivers_code[:12],
            )
        # The actor's process serves this one run, so all its threads share the flag of work outside any run.
        self._debug_log = DebugLog().__enter__()
        self._cache = Cache(print)
        self._machine = Machine(self._cache, policy, cpu_jobs=cpu_jobs)
        self._once = tools.Once()

    def npu_is_real(self) -> bool:
        return not devices.NPU.is_simulated()

    def environments(self) -> set[str]:
        return self._cache.names(venv.KIND)

    def run(
        self, job: Job, parcels: Mapping[Path, Parcel], wheel: WheelParcel | None
    ) -> Iterator[Sequence[Event | Log]]:
        """Run a job on this node, and yield its events as they happen."""
        redaction.learn(job.setting.variables)
        batches: queue.SimpleQueue[Sequence[Event | Log] | None] = queue.SimpleQueue()
        with stopping.thread_pool(1) as thread:
            work = thread.submit(run_job, self._machine, self._localised(job, parcels, wheel), batches.put)
            work.add_done_callback(lambda _: batches.put(None))
            while (batch := batches.get()) is not None:
                yield [*batch, *self._debug_lines()]
            work.result()

    def _debug_lines(self) -> list[Log]:
        """Return what this node has logged since the last call, for the driver's debug.log."""
        text = textwrap.indent(self._debug_log.take(), f"[{self._machine.name}] ")
        return [Log(debug_log.NAME, text)] if text else []

    def _localised(self, job: Job, parcels: Mapping[Path, Parcel], wheel: WheelParcel | None) -> Job:
        """Return the job with the driver's paths replaced by this node's copies."""
        copies = {path: self._unpack(path.name, parcel) for path, parcel in parcels.items()}
        setting = job.setting
        recipe = replace(setting.recipe.with_copies(copies), project=self._cache.root)
        if wheel and recipe.wheel_source:

            def receive() -> Received:
                return replace(wheel.received, path=self._unpack(wheel.received.path.name, wheel.parcel))

            # Once, since recipes are told apart by which object they hold.
            received = self._once(("received", wheel.parcel.digest), receive)
            recipe = replace(recipe, wheel_source=replace(recipe.wheel_source, received=received))
        return replace(job, setting=replace(setting, recipe=recipe, root=copies[setting.root]))

    def _unpack(self, name: str, parcel: Parcel) -> Path:
        def fill(root: Path) -> Facts:
            with tarfile.open(fileobj=io.BytesIO(ray.get(parcel.archive))) as archive:
                archive.extraction_filter = lambda member, _: member  # it comes from this run's own driver
                archive.extractall(root)
            return {}

        def unpack() -> Path:
            return checkout.tree(self._cache, parcel.digest, {"parcel": parcel.digest}, fill).path / name

        return self._once(parcel.digest, unpack)

    def close(self) -> None:
        stopping.flag().set()
        self._machine.close()
        self._cache.close()
