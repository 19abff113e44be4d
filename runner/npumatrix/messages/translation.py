"""Translates our own texts with gettext. The catalogue is zh.po, beside this file.

Everything is worded in English, except inside a `speaking` block. So the journal, JSON, JUnit and CSV need no care:
only the code that shows a text to a person opens such a block, through `npumatrix.language`.
"""

import functools
import gettext
import io
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

ENGLISH = "en"
LANGUAGES = (ENGLISH, "zh")

_current = ContextVar("language", default=ENGLISH)


@contextmanager
def speaking(language: str) -> Iterator[None]:
    """Word texts in this language, in this thread, until the block ends."""
    token = _current.set(language)
    try:
        yield
    finally:
        _current.reset(token)


def current() -> str:
    return _current.get()


def tr(wording: str, /, **values: object) -> str:
    """Translate a wording, and put the values in its {fields}. The values are not translated."""
    language = _current.get()
    translated = wording if language == ENGLISH else _catalogue(language).gettext(wording)
    return translated.format_map(values) if values else translated


def tr_plural(singular: str, plural: str, count: int) -> str:
    """Return the translation of the wording that fits a count."""
    return _catalogue(current()).ngettext(singular, plural, count)


def tr_later(wording: str) -> str:
    """Return a wording unchanged. This enters it in the catalogue, for a call of `tr` elsewhere."""
    return wording


@functools.cache
def _catalogue(language: str) -> gettext.NullTranslations:
    if language == ENGLISH:
        return gettext.NullTranslations()
    # Compiling takes a few milliseconds, and saves a checkout and a wheel from needing a build step.
    from babel.messages.mofile import write_mo
    from babel.messages.pofile import read_po

    compiled = io.BytesIO()
    with Path(__file__).with_name(f"{language}.po").open("rb") as source:
        write_mo(compiled, read_po(source))
    compiled.seek(0)
    return gettext.GNUTranslations(compiled)
