"""The runner's end of the server that lives inside an environment."""

import dataclasses
import itertools
import logging
import queue
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress

from npumatrix.base import stopping
from npumatrix.base.errors import SetupError
from npumatrix.base.text import last_lines
from npumatrix.envs.base import INSIDE, Environment, Launch
from npumatrix.execute.servers.decoding import decode_line
from npumatrix.inside import wire
from npumatrix.inside.channel import shorten
from npumatrix.inside.process.capacity import Capacity

log = logging.getLogger(__name__)

# A supervisor ends a task that overruns its timeout. Silence for this much longer, which allows for the slowest
# preload, means that the supervisor or its server is itself stuck.
_GRACE_SECONDS = 400
# Each holds an imported torch. This is five environments on eight chips, with some to spare.
_MOST_KEPT = 48

Inbox = queue.SimpleQueue[list[wire.Event]]


class Server:
    """Sends requests to one server process, and sorts what comes back by request. Safe to share between threads."""

    def __init__(self, environment: Environment, launch: Launch) -> None:
        log.debug("starting a server in %s", environment.venv)
        self._connection = environment.connect([environment.python, str(INSIDE / "boot.py"), "serve"], launch)
        self._inboxes: dict[int, Inbox] = {}
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        # What it printed last. None while it lives.
        self._last_output: str | None = None
        self._reader = stopping.start_thread(self._read)
        self.users = 0

    @property
    def alive(self) -> bool:
        return self._last_output is None

    def perform(self, request: wire.Request) -> Iterator[list[wire.Event]]:
        """Yield a task's events in batches. The last event is always `Exited`, also when the server dies."""
        request = dataclasses.replace(request, number=next(self._numbers))
        inbox = Inbox()
        with self._lock:
            self._inboxes[request.number] = inbox
            if not self.alive:
                inbox.put([self._lost()])
            with suppress(OSError, ValueError):  # the reader is about to notice that it has died
                self._connection.send(wire.encode(request) + b"\n")
        try:
            while True:
                batch = self._next_batch(inbox, request.timeout + _GRACE_SECONDS)
                last = batch[-1]
                if isinstance(last, wire.Exited) and last.status != 0:
                    stopping.check_not_stopping()  # whatever stopped the run may have ended this process too
                yield batch
                if isinstance(last, wire.Exited):
                    return
        finally:
            with self._lock:
                del self._inboxes[request.number]

    def _next_batch(self, inbox: Inbox, seconds: float) -> list[wire.Event]:
        try:
            return inbox.get(timeout=min(seconds, threading.TIMEOUT_MAX))
        except queue.Empty:
            log.debug("ending a server that has been silent for %g s", seconds)
            self.close()
            return [wire.Exited(None, "lost", output=f"it was silent for {seconds:g} s")]

    def _read(self) -> None:
        for line in self._connection.lines:
            self._deliver(line.strip())
        self._connection.hang_up()
        last_output = last_lines(self._connection.wait())
        log.debug("a server has ended. %s", last_output)
        with self._lock:
            self._last_output = last_output
            for inbox in self._inboxes.values():
                inbox.put([self._lost()])

    def _deliver(self, line: bytes) -> None:
        decoded = decode_line(line)
        if decoded is None:
            if line:  # a sitecustomize.py may print
                log.debug("a server printed: %s", shorten(line.decode(errors="replace"), 200))
            return
        number, events = decoded
        inbox = self._inboxes.get(number)
        if inbox and events:
            inbox.put(events)

    def _lost(self) -> wire.Exited:
        return wire.Exited(None, "lost", output=self._last_output or "")

    def hang_up(self) -> None:
        """Tell the server to end, with all that runs below it."""
        self._connection.hang_up()

    def close(self) -> None:
        self.hang_up()
        self._reader.join(30)


class Servers:
    """Keeps servers between jobs, so that torch is imported once."""

    def __init__(self) -> None:
        # Least recently used first.
        self._kept: OrderedDict[Hashable, Server] = OrderedDict()
        self._lock = threading.Lock()
        self._capacity = Capacity()
        # The sets of libraries whose complete teardown has gone well: see inside/process/leaving.py.
        self.torn_down: set[str] = set()

    @contextmanager
    def use(self, key: Hashable, start: Callable[[], Server], *, keep: bool) -> Iterator[Server]:
        """Lend the server of this key, which `start` makes if there is none. Unless `keep`, it ends when idle."""
        with self._lock:
            stopping.check_not_stopping()
            server = self._kept.pop(key, None)
            if server is None or not server.alive:
                try:
                    server = start()
                except OSError as error:
                    raise SetupError("cannot start the environment's Python: {error}", error=error) from None
            self._kept[key] = server
            server.users += 1
        try:
            yield server
        finally:
            with self._lock:
                server.users -= 1
                surplus = self._take_surplus(key, keep)
            for unwanted in surplus:
                unwanted.close()

    def _take_surplus(self, just_used: Hashable, keep: bool) -> list[Server]:
        surplus = []
        is_tight = self._capacity.memory().is_tight
        for key, server in list(self._kept.items()):
            is_unwanted = not keep if key == just_used else is_tight
            if not server.users and (is_unwanted or len(self._kept) > _MOST_KEPT):
                surplus.append(self._kept.pop(key))
        return surplus

    def close(self) -> None:
        with self._lock:
            servers = list(self._kept.values())
        for server in servers:
            server.hang_up()
        for server in servers:
            server.close()
