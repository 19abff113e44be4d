"""Standard streams that outlive their readers.

A run must finish, write its reports and exit as they say, even if its terminal or the pipe behind it has closed.
"""

import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_STDIN, _STDOUT, _STDERR = 0, 1, 2
# The reader has gone: a closed pipe, a closed terminal, a closed socket.
_NOBODY_READS = (errno.EPIPE, errno.EIO, errno.ECONNRESET)


class _ForgivingFile(io.FileIO):
    """Drops what cannot be written. `failure` keeps an error that cost somebody output, such as a full disk."""

    failure: OSError | None = None

    def write(self, data: "ReadableBuffer", /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno not in _NOBODY_READS:
                self.failure = error
            return memoryview(data).nbytes


@contextmanager
def forgiving() -> Iterator[list[OSError]]:
    """Make writes to standard output and error never raise. On leaving, the list says why any output was lost."""
    _fill_closed_descriptors()
    output = _ForgivingFile(_STDOUT, "w", closefd=False)
    failures: list[OSError] = []
    with ExitStack() as stack:
        # A program that has put its own streams in place keeps them.
        if sys.stdout is sys.__stdout__:
            stack.callback(stack.enter_context(redirect_stdout(_as_text(output, sys.stdout))).flush)
        if sys.stderr is sys.__stderr__:
            errors = _ForgivingFile(_STDERR, "w", closefd=False)
            stack.callback(stack.enter_context(redirect_stderr(_as_text(errors, sys.stderr))).flush)
        yield failures
    if output.failure:
        failures.append(output.failure)


def _fill_closed_descriptors() -> None:
    """Otherwise the journal could be opened as descriptor 1, and whatever is printed would land in it."""
    for descriptor in (_STDIN, _STDOUT, _STDERR):
        try:
            os.fstat(descriptor)
        except OSError:
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)  # it takes the lowest free number


def _as_text(file: io.FileIO, original: TextIO | None) -> TextIO:
    encoding = original.encoding if original else "utf-8"
    # A terminal may not be able to show a test's name.
    return io.TextIOWrapper(io.BufferedWriter(file), encoding, errors="backslashreplace", line_buffering=True)
