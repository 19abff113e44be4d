"""Starting a task in an allocation: a file's tests, a probe of the chips, or a look-up of API names."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from npumatrix.execute.endings import describe_ending
from npumatrix.execute.server import Server
from npumatrix.inside import wire

if TYPE_CHECKING:
    from npumatrix.execute.allocation import Allocation

log = logging.getLogger(__name__)

_LONGEST_SMALL_TASK = 300
E = TypeVar("E")


def server_of(allocation: "Allocation", preload: Sequence[str] = ()) -> AbstractContextManager[Server]:
    """Lend the server for an allocation. It is tied to its chips, as CANN may read their ids at import."""
    launch, environment = allocation.launch, allocation.environment
    key: tuple[object, ...] = (environment.venv, tuple(preload), tuple(launch.variables.items()))
    if environment.confined:
        key += (environment.facts.image, allocation.setting.root, allocation.chips)
    # An idle container would go on holding its chips.
    keep = not (environment.confined and allocation.chips)
    return allocation.servers.use(key, lambda: Server(environment, launch, preload), keep=keep)


def perform(
    allocation: "Allocation", task: wire.Task, folder: Path, preload: Sequence[str], timeout: float, **variables: str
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
        variables=allocation.job_variables(folder) | variables,
        timeout=timeout,
        on_device=bool(allocation.chips),
        preload=list(preload),
        torn_down=sorted(allocation.servers.torn_down),
    )
    started = time.monotonic()
    finished = None
    with server_of(allocation) as server:
        for batch in server.perform(request):
            finished = find(wire.Finished, batch) or finished
            if exited := find(wire.Exited, batch):
                subject = getattr(task, "file", type(task).__name__)
                seconds = time.monotonic() - started
                log.debug("status %s (%s) after %.2f s: %s", exited.status, exited.cause, seconds, subject)
                if finished and exited.status == 0:
                    allocation.servers.torn_down.add(finished.libraries)
            yield batch


def ask(allocation: "Allocation", task: wire.Task, preload: Sequence[str] = (), **variables: str) -> list[wire.Event]:
    """Run a small task, and return all its events."""
    events = []
    with allocation.folder() as folder:
        for batch in perform(allocation, task, folder, preload, _LONGEST_SMALL_TASK, **variables):
            events += batch
    return events


def probe(allocation: "Allocation", preload: Sequence[str] = (), **variables: str) -> tuple[str, bool]:
    """Have each chip compute in a throwaway process. Return the failure, if any, and whether torch_npu imported."""
    events = ask(allocation, wire.ProbeChips(chips=len(allocation.chips)), preload, **variables)
    imported = find(wire.TorchImported, events) is not None
    if failure := find(wire.ProbeFailed, events) or find(wire.Malformed, events):
        return failure.text, imported
    exited = find(wire.Exited, events)
    assert exited is not None
    if exited.status != 0 or not find(wire.Finished, events):
        return describe_ending(exited, _LONGEST_SMALL_TASK), imported
    return "", imported


def look_up(allocation: "Allocation", apis: Sequence[str], preload: Sequence[str]) -> dict[str, str]:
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
