"""Starting a task in an allocation: a file's tests, a probe of the chips, or a look-up of API names."""

import logging
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from npumatrix import devices
from npumatrix.execute.allocation import Allocation
from npumatrix.execute.endings import describe_ending, in_units
from npumatrix.inside import wire

log = logging.getLogger(__name__)

_LONGEST_SMALL_TASK = 300
E = TypeVar("E")


@dataclass(frozen=True)
class Probe:
    """How an attempt to compute on some chips went."""

    failure: str
    # False if the fault came before any chip was touched, so that no other chip would do better.
    imported: bool


def perform(
    allocation: Allocation,
    task: wire.Task,
    folder: Path,
    preload: Sequence[str],
    timeout: float,
    *,
    patience: float | None = None,
    variables: Mapping[str, str] | None = None,
) -> Iterator[list[wire.Event]]:
    """Run a task, and yield its events in batches. It is forked after `preload`, or fresh if that is empty."""
    (folder / "task.json").write_bytes(wire.encode(task))
    cwd = folder / "work"
    if allocation.setting.suite.cwd:
        cwd = allocation.setting.root / allocation.setting.suite.cwd
    request = wire.Request(
        number=0,
        task_file=str(folder / "task.json"),
        cwd=str(cwd),
        variables=allocation.job_variables(folder) | dict(variables or {}),
        timeout=timeout,
        memory=allocation.memory if isinstance(task, wire.RunTests) else allocation.share.memory,
        on_device=bool(allocation.chips),
        preload=list(preload),
        torn_down=sorted(allocation.servers.torn_down),
        patience=patience,
        must_ask_for_chips=bool(preload) and not allocation.tenancy.is_held,
    )
    started = time.monotonic()
    finished = None
    with allocation.tenancy.keeping(), allocation.server() as server:
        # A fresh process imports torch_npu itself, so nothing could stop it from starting the device.
        if not preload:
            allocation.tenancy.hold(patience=0)
        for batch in server.perform(request):
            if find(wire.ChipsWanted, batch):
                # Starting again on another chip would take as long as this start has. Nobody would repeat a look-up.
                allocation.tenancy.hold(math.inf if isinstance(task, wire.LookUpApis) else time.monotonic() - started)
                (folder / wire.CHIPS_FILE).touch()
            finished = find(wire.TaskFinished, batch) or finished
            if exited := find(wire.Exited, batch):
                _log_exit(task, exited, time.monotonic() - started)
                if finished and exited.status == 0:
                    allocation.servers.torn_down.add(finished.libraries)
            yield batch


def _log_exit(task: wire.Task, exited: wire.Exited, seconds: float) -> None:
    subject = getattr(task, "file", type(task).__name__)
    peak, left = in_units(exited.memory.peak), in_units(exited.memory.least_available)
    ending = f"status {exited.status} ({exited.cause}) after {seconds:.2f} s"
    log.debug("%s, peak memory %s, host had %s left: %s", ending, peak, left, subject)
    # Only tests have a log of their own.
    if exited.status != 0 and not isinstance(task, wire.RunTests):
        log.debug("the last output of %s:\n%s", subject, exited.output)


def ask(allocation: Allocation, task: wire.Task, preload: Sequence[str] = (), **variables: str) -> list[wire.Event]:
    """Run a small task, and return all its events."""
    events = []
    with allocation.folder() as folder:
        for batch in perform(allocation, task, folder, preload, _LONGEST_SMALL_TASK, variables=variables):
            events += batch
    return events


def probe(allocation: Allocation, preload: Sequence[str] = ()) -> Probe:
    """Have each chip compute, in a process that is forked after `preload`, or fresh if that is empty."""
    recipe = allocation.setting.recipe
    variables = recipe.backend.probe_variables(allocation.launch.variables)
    events = ask(allocation, wire.ProbeChips(chips=len(allocation.chips)), preload, **variables)
    failure = _failure_of_probe(events)
    ids = [chip.physical for chip in allocation.chips]
    log.debug("probed chips %s for %s, preload %s: %s", ids, recipe.name, preload, failure or "ok")
    return Probe(devices.with_known_cause(failure), imported=find(wire.TorchImported, events) is not None)


def _failure_of_probe(events: Sequence[wire.Event]) -> str:
    if failure := find(wire.ProbeFailed, events) or find(wire.Malformed, events):
        return failure.text
    exited = find(wire.Exited, events)
    assert exited is not None
    if exited.status != 0 or not find(wire.TaskFinished, events):
        return describe_ending(exited, _LONGEST_SMALL_TASK)
    return ""


def look_up(allocation: Allocation, apis: Sequence[str], preload: Sequence[str]) -> dict[str, str]:
    """Return the APIs that do not exist, each with the nearest name that does. It may import anything to find out."""
    task = wire.LookUpApis(apis=list(apis), aliases=allocation.setting.env.aliases)
    answer = find(wire.ApisMissing, ask(allocation, task, preload))
    return answer.apis if answer else {}


def find(kind: type[E], events: Sequence[wire.Event]) -> E | None:
    """Return the first event of a kind."""
    for event in events:
        if isinstance(event, kind):
            return event
    return None
