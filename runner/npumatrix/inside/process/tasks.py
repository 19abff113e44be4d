"""What a supervised process does: run a file's tests, probe the chips, or look up API names."""

from __future__ import annotations

import os
import re
import traceback

from .. import private, wire
from ..channel import Channel, shorten
from ..device import chip
from ..device.gate import Gate
from ..observing import targets
from . import leaving, stacks


def perform(request: wire.Request, events: int, stacks_descriptor: int) -> None:
    """Do a request's task, and send its events."""
    for descriptor in (events, stacks_descriptor):
        os.set_inheritable(descriptor, False)
    stacks.report_to(stacks_descriptor)
    with open(request.task_file, "rb") as stream:
        task = wire.decode_task(stream.read())
    channel = Channel(events)
    forked = bool(request.preload)
    departure = leaving.Departure()
    gate = Gate(request, channel)

    status, source_root = 0, None
    if isinstance(task, wire.RunTests):
        from ..testing import session  # a probe has no need of pytest

        status, source_root = session.run(task, channel, gate, forked), task.root
    elif isinstance(task, wire.ProbeChips):
        gate.open()
        _probe(task, channel, forked)
    elif isinstance(task, wire.LookUpApis):
        channel.send(wire.ApisMissing(targets.missing(task.apis, task.aliases)))

    for name, consequence in private.missing.items():
        channel.send(wire.InterfaceMissing(name, consequence))
    channel.send(wire.TaskFinished(status, departure.libraries()))
    departure.leave(source_root, request.torn_down)


def _probe(task: wire.ProbeChips, channel: Channel, forked: bool) -> None:
    try:
        chip.import_torch()
        channel.send(wire.TorchImported())
        if forked and chip.is_started():
            raise RuntimeError("an import initialised the NPU before the fork")
        chip.probe(task.chips)
    except Exception:
        # torch wraps an import's real error in several others, so the first of the chain leads.
        details = traceback.format_exc()
        errors = re.findall(r"^\w*(?:Error|Exception): .*", details, re.MULTILINE)
        channel.send(wire.ProbeFailed(shorten("\n".join([*errors[:1], details]))))
