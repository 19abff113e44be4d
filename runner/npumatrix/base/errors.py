"""Exit statuses, and the errors that a user is meant to read."""

import difflib
from collections.abc import Collection, Iterable
from enum import IntEnum

from npumatrix.messages import Message


class Exit(IntEnum):
    GOOD = 0
    FAILED = 1
    USAGE = 2
    INCOMPLETE = 3


class NpumatrixError(Exception):
    """An error for the user to read: the cause, then the remedy. Raise it with a text, or with a Message."""

    status = Exit.INCOMPLETE


class UsageError(NpumatrixError):
    """A bad argument, configuration or input file."""

    status = Exit.USAGE


class SetupError(NpumatrixError):
    """Something that tests need could not be had: an environment, a source, a patch, a chip."""


class StoppedError(NpumatrixError):
    """The run was told to stop. Work that it cut short has no result, rather than a bad one."""


def message_of(error: BaseException) -> Message:
    """Return what an error says, with its code if it was raised with one."""
    if error.args and isinstance(error.args[0], Message):
        return error.args[0]
    return Message(str(error))


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return a sentence, with a leading space, that leads from a wrong name to a right one."""
    choices = list(known)
    begun = [choice for choice in choices if name and choice.lower().startswith(name.lower())]
    close = begun or difflib.get_close_matches(name, choices, n=1)
    if close:
        return f' Did you mean "{close[0]}"?'
    if 0 < len(choices) <= 20:
        return f" Choose from: {', '.join(choices)}."
    return ""


def require_known(kind: str, names: Iterable[str], known: Collection[str], where: str) -> None:
    """Raise UsageError for the first name that is not known. `where` is the option or key that gave it."""
    for name in names:
        if name not in known:
            raise UsageError(f'{where}: no {kind} "{name}".{suggestion(name, known)}')
