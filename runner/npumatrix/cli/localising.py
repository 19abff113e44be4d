"""Gives every command the option --lang, and words its help and click's own messages in that language.

A command is written in English as usual. `nox -s translations` finds its help texts.
"""

import copy
import inspect
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise, takewhile

import click

from npumatrix.base import language, layout
from npumatrix.base.language import for_reader
from npumatrix.messages.translation import ENGLISH, LANGUAGES, tr_later

# click's mark for a paragraph whose lines stay as they are.
_VERBATIM = "\b\n"
_CLICK_MODULES = (click.core, click.decorators, click.exceptions, click.formatting, click.parser, click.types)
_CLICK_TEXTS = (
    *(tr_later("Usage:"), tr_later("Options"), tr_later("Commands"), tr_later("Show this message and exit.")),
    *(tr_later("default: {default}"), tr_later("required"), tr_later("Error: {message}")),
    *(tr_later("Try '{command} {option}' for help."), tr_later("Invalid value for {param_hint}: {message}")),
    *(tr_later("Missing argument"), tr_later("Missing option"), tr_later("Missing command.")),
    *(tr_later("No such option {name!r}."), tr_later("No such command {name!r}.")),
    *(tr_later("Did you mean {possibility}?"), tr_later("(Did you mean one of: {possibilities}?)")),
    *(tr_later("Got unexpected extra argument ({args})"), tr_later("Got unexpected extra arguments ({args})")),
    *(tr_later("Option {name!r} requires an argument."), tr_later("Option {name!r} does not take a value.")),
    *(tr_later("{value!r} is not one of {choices}."), tr_later("{value!r} does not match the format {format}.")),
    *(tr_later("{value!r} is not a valid {number_type}."), tr_later("{value} is not in the range {range}.")),
    *(tr_later("{name} {filename!r} does not exist."), tr_later("{name} {filename!r} is not readable.")),
    *(tr_later("{name} {filename!r} is a file."), tr_later("{name} {filename!r} is a directory.")),
)
_LANG_OPTION = click.Option(
    ["--lang"],
    type=click.Choice(LANGUAGES, case_sensitive=False),
    expose_value=False,
    help="The language of the output. JSON, JUnit and CSV stay in English.  [default: NPUMATRIX_LANG, or en]",
)


def language_in(words: Iterable[str]) -> str | None:
    """Find --lang before the command line is parsed, since the help and the parser's errors need it."""
    asked = None
    for before, word in pairwise(["", *takewhile("--".__ne__, words)]):
        if before == "--lang" or word.startswith("--lang="):
            asked = word.removeprefix("--lang=").lower()
    return asked if asked in LANGUAGES else None


def translate_click() -> None:
    """click asks gettext, which can be told a language only through variables that the tests would inherit."""
    for module in _CLICK_MODULES:
        vars(module).update(_=for_reader, ngettext=_plural_for_reader)


def _plural_for_reader(singular: str, plural: str, count: int) -> str:
    return for_reader(singular if count == 1 else plural)


def localised(original: click.Command) -> click.Command:
    """Return a copy of a command that takes --lang, and whose help is in the reader's language."""
    command = copy.copy(original)
    command.params = list(map(copy.copy, [*original.params, _LANG_OPTION]))
    if isinstance(command, click.Group):
        command.commands = {name: localised(inner) for name, inner in command.commands.items()}
    if language.chosen() == ENGLISH:
        return command

    paragraphs = list(map(_translated, _paragraphs(command)))
    command.help, command.short_help = "\n\n".join(paragraphs), paragraphs[0]
    for option in command.params:
        if isinstance(option, click.Option) and option.help:
            option.help = for_reader(option.help)
    command.context_class = _WideContext
    return command


def help_texts(command: click.Command) -> Iterator[str]:
    """Yield the texts of a command's help, each of which is an entry of the catalogue."""
    for paragraph in _paragraphs(command):
        yield paragraph.removeprefix(_VERBATIM)
    for option in command.params:
        if isinstance(option, click.Option) and option.help:
            yield option.help


def _paragraphs(command: click.Command) -> Iterator[str]:
    for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
        yield paragraph if paragraph.startswith(_VERBATIM) else " ".join(paragraph.split())


def _translated(paragraph: str) -> str:
    if paragraph.startswith(_VERBATIM):
        return _VERBATIM + for_reader(paragraph.removeprefix(_VERBATIM))
    return for_reader(paragraph)


class _WideFormatter(click.HelpFormatter):
    """Breaks lines by their width. click counts characters, and breaks only at spaces."""

    def write_text(self, text: str) -> None:
        width = self.width - self.current_indent
        super().write_text("\n\n".join(_broken(paragraph, width) for paragraph in text.split("\n\n")))

    def write_dl(self, rows: Iterable[tuple[str, str]], col_max: int = 30, col_spacing: int = 2) -> None:
        entries: Sequence[tuple[str, str]] = list(rows)
        first_column = min(col_max, max(len(term) for term, _ in entries)) + col_spacing
        width = self.width - self.current_indent - first_column
        super().write_dl([(term, _broken(text, width)) for term, text in entries], col_max, col_spacing)


class _WideContext(click.Context):
    formatter_class = _WideFormatter


def _broken(paragraph: str, width: int) -> str:
    return paragraph if paragraph.startswith(_VERBATIM) else _VERBATIM + "\n".join(layout.wrapped(paragraph, width))
