"""The runner's end of the server that lives inside an environment."""

import itertools
import json
import queue
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from npumatrix import stopping
from npumatrix.envs.base import INSIDE, Environment, Launch
from npumatrix.errors import SetupError
from npumatrix.text import last_lines

Message = dict[str, Any]
_LONGEST_PRELOAD = 300
# Each holds an imported torch. This is five environments on eight chips, and some.
_MOST_KEPT = 48


class Server:
    def __init__(self, environment: Environment, launch: Launch, preload: Sequence[str]) -> None:
        command = [environment.python, str(INSIDE / "boot.py"), "serve", *preload]
        self._connection = environment.connect(command, launch)
        self._inboxes: dict[int, queue.SimpleQueue[Message]] = {}
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        self._greeted = threading.Event()
        self._greeting: Message | None = None
        self._last_words: str | None = None
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        self.users = 0

    @property
    def alive(self) -> bool:
        return self._last_words is None

    def preload_failure(self) -> str:
        """Waits until the server is ready."""
        self._greeted.wait(_LONGEST_PRELOAD)
        stopping.check_not_stopping()
        if self._greeting is None:
            self.close()
            return self._last_words or "it gave no answer"
        return str(self._greeting["failure"])

    def perform(self, request: Message) -> Iterator[list[Message]]:
        """Batches of a task's events. The last is its "ended" event, also when the server dies."""
        number, inbox = next(self._numbers), queue.SimpleQueue[Message]()
        with self._lock, suppress(OSError, ValueError):
            self._inboxes[number] = inbox
            if not self.alive:
                inbox.put(self._lost())
            self._connection.send(json.dumps(request | {"number": number}).encode() + b"\n")
        try:
            while (message := inbox.get())["kind"] == "batch":
                yield message["events"]
            if message["status"] != 0:  # whatever stopped the run may have ended this process too
                stopping.check_not_stopping()
            yield [message]
        finally:
            with self._lock:
                del self._inboxes[number]

    def _read(self) -> None:
        for line in self._connection.lines:
            with suppress(ValueError, KeyError, TypeError):  # a torn last line, or a sitecustomize that prints
                message = json.loads(line)
                if message["kind"] == "ready":
                    self._greeting = message
                    self._greeted.set()
                else:
                    self._inboxes[message["request"]].put(message)
        self._connection.hang_up()
        last_words = last_lines(self._connection.wait())
        with self._lock:
            self._last_words = last_words
            for inbox in self._inboxes.values():
                inbox.put(self._lost())
        self._greeted.set()

    def _lost(self) -> Message:
        return {"kind": "ended", "status": None, "cause": "lost", "stacks": "", "output": self._last_words}

    def hang_up(self) -> None:
        self._connection.hang_up()

    def close(self) -> None:
        self.hang_up()
        self._reader.join(30)


class Servers:
    """Keeps servers between jobs, so that torch is imported once."""

    def __init__(self) -> None:
        self._kept: OrderedDict[Hashable, Server] = OrderedDict()
        self._lock = threading.Lock()

    @contextmanager
    def use(self, key: Hashable, start: Callable[[], Server], *, keep: bool) -> Iterator[Server]:
        with self._lock:
            stopping.check_not_stopping()
            server = self._kept.pop(key, None)
            if server is None or not server.alive:
                try:
                    server = start()
                except OSError as error:
                    raise SetupError(f"cannot start the environment's Python: {error}") from None
            self._kept[key] = server
            server.users += 1
        try:
            yield server
        finally:
            with self._lock:
                server.users -= 1
                idle = [name for name, kept in self._kept.items() if not kept.users]
                spare = idle[: max(0, len(self._kept) - _MOST_KEPT)] if keep else {key}.intersection(idle)
                surplus = [self._kept.pop(name) for name in spare]
            for unwanted in surplus:
                unwanted.close()

    def close(self) -> None:
        with self._lock:
            servers = list(self._kept.values())
        for server in servers:
            server.hang_up()
        for server in servers:
            server.close()
