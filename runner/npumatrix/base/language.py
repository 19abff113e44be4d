"""Finds the language that the reader asked for, with --lang or NPUMATRIX_LANG."""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

from npumatrix.base.errors import UsageError
from npumatrix.messages.translation import ENGLISH, LANGUAGES, speaking, tr

VARIABLE = "NPUMATRIX_LANG"

_option = ContextVar[str | None]("--lang", default=None)


@contextmanager
def asked_for(language: str | None) -> Iterator[None]:
    """Let a command's --lang win over the variable, until the block ends."""
    token = _option.set(language)
    try:
        yield
    finally:
        _option.reset(token)


def chosen(default: str = ENGLISH) -> str:
    """Return the reader's language. Raise UsageError if the variable names one that we lack."""
    written = _option.get() or os.environ.get(VARIABLE, "").strip() or default
    # People copy the value of LANG, such as zh_CN.UTF-8.
    language = re.split(r"[-_.]", written.lower())[0]
    if language not in LANGUAGES:
        raise UsageError('NPUMATRIX_LANG is "{written}". Set it to en or zh, or unset it.', written=written)
    return language


def of_reader() -> AbstractContextManager[None]:
    """Word texts in the reader's language until the block ends. Nothing that a program reads may be made in it."""
    return speaking(chosen())


def for_reader(wording: str, /, **values: object) -> str:
    """Word a text that is shown but never stored, such as a line of progress, in the reader's language."""
    with of_reader():
        return tr(wording, **values)
