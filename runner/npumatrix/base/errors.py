"""Exit statuses, and the errors that a user is meant to read."""

import difflib
from collections.abc import Collection, Iterable
from enum import IntEnum

from npumatrix.messages import Message, choosing
from npumatrix.messages.translation import tr


class Exit(IntEnum):
    GOOD = 0
    FAILED = 1
    USAGE = 2
    INCOMPLETE = 3


class NpumatrixError(Exception):
    """An error for the user to read: the cause, then the remedy.

    Raise it with a wording and the values of its {fields}, as `tr` takes them, or with a Message if a run may store it.
    """

    status = Exit.INCOMPLETE

    def __init__(self, wording: str | Message = "", /, **values: object) -> None:
        super().__init__(wording)
        self.values = values

    def __str__(self) -> str:
        (wording,) = self.args
        return tr(wording, **self.values) if wording and isinstance(wording, str) else str(wording)


class UsageError(NpumatrixError):
    """A bad argument, configuration or input file."""

    status = Exit.USAGE


class SetupError(NpumatrixError):
    """Something that tests need could not be had: an environment, a source, a patch, a chip."""


class StoppedError(NpumatrixError):
    """The run was told to stop. Work that it cut short has no result, rather than a bad one."""


class ChipTakenError(Exception):
    """A job is better off starting again on another chip than waiting for the one that it had chosen."""


def message_of(error: BaseException) -> Message:
    """Return what an error says, with its code if it was raised with one."""
    if error.args and isinstance(error.args[0], Message):
        return error.args[0]
    return Message(str(error))


def suggestion(name: str, known: Iterable[str]) -> Message:
    """Return a sentence, with a leading space, that leads from a wrong name to a right one."""
    choices = list(known)
    begun = [choice for choice in choices if name and choice.lower().startswith(name.lower())]
    close = begun or difflib.get_close_matches(name, choices, n=1)
    if close:
        return choosing.DID_YOU_MEAN(name=close[0])
    if 0 < len(choices) <= 20:
        return choosing.CHOOSE_FROM(names=", ".join(choices))
    return Message("")


def require_known(kind: str, names: Iterable[str], known: Collection[str], where: str) -> None:
    """Raise UsageError for the first name that is not known. `where` is the option or key that gave it."""
    for name in names:
        if name not in known:
            raise UsageError(choosing.UNKNOWN_NAME(where=where, kind=kind, name=name, hint=suggestion(name, known)))
