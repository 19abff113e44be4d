"""What a supervised process does: run a file's tests, probe the chip, or look up API names."""

from __future__ import annotations

import faulthandler
import json
import os
import re
import sys
import traceback
from typing import Any, NoReturn

from ..channel import Channel, shorten
from ..device import chip
from ..observing import targets
from . import tree


def perform(path: str, events: int, stacks: int, *, forked: bool) -> None:
    for descriptor in (events, stacks):
        os.set_inheritable(descriptor, False)
    _report_stacks_to(stacks)
    with open(path, encoding="utf-8") as stream:
        request = json.load(stream)
    channel = Channel(events)
    status = _TASKS[request["task"]](request, channel, forked)
    channel.send("finished", status=status)


def _report_stacks_to(descriptor: int) -> None:
    faulthandler.enable(descriptor)
    faulthandler.register(tree.DUMP_STACKS, descriptor)
    real_exit, pid = os._exit, os.getpid()

    def _exit(status: int) -> NoReturn:
        if os.getpid() == pid:
            faulthandler.dump_traceback(descriptor)
        real_exit(status)

    os._exit = _exit


def _test(request: dict[str, Any], channel: Channel, forked: bool) -> int:
    import pytest

    from ..testing.plugin import Plugin

    root, work = request["root"], request["work"]
    arguments = [
        os.path.join(root, request["file"]),
        f"--rootdir={root}",
        f"--confcutdir={root}",
        f"--basetemp={work}/tmp",
        f"--override-ini=cache_dir={work}/pytest",
        # A source's addopts could deselect tests unseen, or start processes that nobody supervises.
        "--override-ini=addopts=",
        *(f"-pno:{plugin}" for plugin in ("faulthandler", "doctest", "pastebin", "stepwise")),
        "-Wignore::pytest.PytestAssertRewriteWarning",
        "--continue-on-collection-errors",
        "--capture=no",
        "--tb=short",
        "--color=no",
        "--no-header",
        "--verbose",
    ]
    if request["keyword"]:
        arguments += ["-k", request["keyword"]]
    sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")  # type: ignore[union-attr]
    return int(pytest.main(arguments, plugins=[Plugin(request, channel, forked)]))


def _probe(request: dict[str, Any], channel: Channel, forked: bool) -> int:
    try:
        chip.probe(request["chips"], channel, forked)
    except Exception:
        # torch wraps an import's real error in several others.
        chain = re.findall(r"^\w*(?:Error|Exception): .*", traceback.format_exc(), re.MULTILINE)
        channel.send("failure", text=shorten("\n".join([*chain[:1], traceback.format_exc()])))
    return 0


def _look_up(request: dict[str, Any], channel: Channel, forked: bool) -> int:
    channel.send("missing", apis=targets.missing(request["apis"], request["aliases"]))
    return 0


_TASKS = {"test": _test, "probe": _probe, "look-up": _look_up}
