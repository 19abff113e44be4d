"""Imports the slow modules once, then forks a supervisor for each request on standard input."""

from __future__ import annotations

import gc
import importlib
import importlib.metadata
import json
import os
import select
import sys
import tempfile
import traceback
from typing import Any, NoReturn

from ..channel import Channel
from . import tasks, tree
from .supervisor import Supervisor
from .teardown import Inheritance


def serve(preload: list[str]) -> None:
    """Returns only in a forked task's process, which then exits like any script."""
    tree.adopt_orphans()
    if server := os.fork():
        _guard(server)
    tree.die_with_parent()

    lock, lock_path = tempfile.mkstemp(dir=".")
    os.unlink(lock_path)
    requests, runner = os.dup(0), Channel(os.dup(1), lock)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    pristine = dict(os.environ)
    inheritance = Inheritance()
    runner.send("ready", failure=_preload(preload))
    inheritance.take_stock()

    task = Supervisor(_fork_for_requests(requests, runner), runner).start(pristine)
    inheritance.accept()
    tasks.perform(*task, forked=True)
    inheritance.settle()


def _fork_for_requests(requests: int, runner: Channel) -> dict[str, Any]:
    """Returns each request in a process of its own."""
    wake = tree.wake_on_child_exit()
    running: dict[int, int] = {}
    unread = b""
    while True:
        readable = select.select([requests, wake[0]], [], [])[0]
        if wake[0] in readable:
            os.read(wake[0], 4096)
        for pid, status in tree.reap().items():
            number = running.pop(pid, None)
            if status and number is not None:
                runner.send("ended", request=number, status=status, cause="exit", stacks="", output="")
        if requests not in readable:
            continue
        if not (chunk := os.read(requests, 65536)):
            os._exit(0)
        *lines, unread = (unread + chunk).split(b"\n")
        for request in map(json.loads, lines):
            if pid := os.fork():
                running[pid] = request["number"]
                continue
            tree.stop_waking(wake)
            os.close(requests)
            return dict(request)


def _guard(server: int) -> NoReturn:
    """Stays small and idle, so that it can act even when the server hangs in an import."""
    wake = tree.wake_on_child_exit()
    poll = select.poll()
    poll.register(0, select.POLLRDHUP)
    poll.register(wake[0], select.POLLIN)
    while server not in tree.reap() and all(descriptor != 0 for descriptor, _ in poll.poll()):
        os.read(wake[0], 4096)
    tree.end_descendants()
    os._exit(0)


def _preload(modules: list[str]) -> str:
    """Why it failed, if it did. Nothing here may compute: a forked child would inherit a dead thread pool."""
    gc.disable()
    try:
        for module in modules:
            importlib.import_module(module)
        if modules:
            _preload_pytest()
    except BaseException:
        return traceback.format_exc()
    finally:
        sys.stdout.flush()
        # The collector would otherwise touch, and so copy, every page in every child.
        gc.freeze()
        gc.enable()
    return ""


def _preload_pytest() -> None:
    from _pytest.config import default_plugins

    for module in (*(f"_pytest.{name}" for name in default_plugins), "npumatrix_inside.testing.plugin"):
        importlib.import_module(module)
    if not os.environ.get("PYTEST_DISABLE_PLUGIN_AUTOLOAD"):
        for distribution in importlib.metadata.distributions():
            for entry in distribution.entry_points:
                if entry.group == "pytest11":
                    entry.load()
