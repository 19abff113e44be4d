"""debug.log: every command, lease, probe and process of a run, for debugging it from afar.

Any module writes to it with `logging.getLogger(__name__).debug(...)`.
"""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

from npumatrix.base import stopping
from npumatrix.base.redaction import redactor

NAME = "debug.log"


class DebugLog(logging.Handler):
    """Takes the log records of the current run, and of no other. It keeps them until it is told where they go."""

    def __init__(self, echo: Callable[[str], None] | None = None) -> None:
        """`echo` is also given each line, for `-v`."""
        super().__init__()
        self._echo = echo
        self._run = stopping.flag_of_whole_run()
        self._unwritten: list[str] = []
        self._file: Path | None = None
        formatter = logging.Formatter("%(asctime)s.%(msecs)03dZ %(module)s: %(message)s", "%Y-%m-%dT%H:%M:%S")
        formatter.converter = time.gmtime
        self.setFormatter(formatter)

    def emit(self, record: logging.LogRecord) -> None:
        if stopping.flag_of_whole_run() is not self._run:
            return
        text = redactor().scrub(self.format(record)).rstrip()
        self._unwritten.append(text + "\n")
        self._write()
        if self._echo:
            for line in text.splitlines():
                self._echo(line)

    def write_in(self, folder: Path) -> None:
        """Append the records, those so far and those to come, to the debug.log of a run's folder."""
        with self.lock:  # type: ignore[union-attr]
            self._file = folder / NAME
            self._write()

    def take(self) -> str:
        """Return the records that have not been written, for a machine that has no run folder."""
        with self.lock:  # type: ignore[union-attr]
            lines, self._unwritten = self._unwritten, []
        return "".join(lines)

    def _write(self) -> None:
        if self._file:
            # A full disk is reported by the journal, which matters more.
            with suppress(OSError), self._file.open("a", encoding="utf-8") as stream:
                stream.write(self.take())

    def __enter__(self) -> Self:
        logger = logging.getLogger("npumatrix")
        logger.setLevel(logging.DEBUG)
        # The records have not been through the redactor, so they must not reach a calling program's own log.
        logger.propagate = False
        logger.addHandler(self)
        return self

    def __exit__(self, *_: object) -> None:
        logging.getLogger("npumatrix").removeHandler(self)
