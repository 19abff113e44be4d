"""The texts that a run records, each under a stable code.

The journal keeps a message's code and values beside its English text. Programs branch on the code, never on the words,
and reports word the message anew from the code, in the reader's language. Most modules of this package hold the
templates of one part of the product:

    CHIP_RETIRED = Template("chip-retired", "chip {chip} left the pool: {fault}")
    Notice.of(CHIP_RETIRED(chip=3, fault=fault), env)

A value may be another message. Its code and values are then kept too, as "fault#code" and "fault.NAME".
"""

import functools
import importlib
import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

from npumatrix.messages import translation
from npumatrix.messages.translation import tr, tr_plural


@dataclass(frozen=True)
class Message:
    """A text in English, and what is needed to word it anew. `str` gives it in the language that is being spoken."""

    text: str
    # Empty for a text that is not ours, such as another program's error.
    code: str = ""
    values: dict[str, str] | None = None

    def __str__(self) -> str:
        if translation.current() == translation.ENGLISH:
            return self.text
        return word(self.code, self.values, self.text)


@dataclass(frozen=True)
class Template:
    """Makes the messages of one code."""

    # Stored runs hold the code and the names of the values, so neither may ever change.
    code: str
    wording: str
    _: KW_ONLY
    # The values that are fixed words of ours, such as a status, and so are translated too.
    terms: tuple[str, ...] = ()

    def __call__(self, **values: object) -> Message:
        recorded: dict[str, str] = {}
        for name, value in values.items():
            recorded |= _record(name, value)
        return Message(self.in_english(recorded).format_map(recorded), self.code, recorded or None)

    def in_english(self, values: Mapping[str, str]) -> str:
        return self.wording

    def translated(self, values: Mapping[str, str]) -> str:
        return tr(self.wording)


@dataclass(frozen=True)
class Count(Template):
    """A number with its noun, as in "1 test". `wording` is the singular."""

    plural: str

    def of(self, count: int) -> Message:
        return self(count=count)

    def in_english(self, values: Mapping[str, str]) -> str:
        return self.wording if values["count"] == "1" else self.plural

    def translated(self, values: Mapping[str, str]) -> str:
        return tr_plural(self.wording, self.plural, int(values["count"]))


@dataclass(frozen=True)
class Several(Template):
    """Any number of messages as one. `wording` stands between them."""

    def of(self, items: Sequence[Message]) -> Message:
        return self(count=len(items), **{f"item{number}": item for number, item in enumerate(items)})

    def in_english(self, values: Mapping[str, str]) -> str:
        return self.wording.join(self._fields(values))

    def translated(self, values: Mapping[str, str]) -> str:
        return tr(self.wording).join(self._fields(values))

    def _fields(self, values: Mapping[str, str]) -> list[str]:
        return [f"{{item{number}}}" for number in range(int(values["count"]))]


def word(code: str, values: Mapping[str, str] | None, stored_text: str) -> str:
    """Return today's wording of a recorded message, or its stored text if the code is not known.

    Further paragraphs of the stored text, such as a traceback, are kept.
    """
    template, values = catalogue().get(code), values or {}
    if template is None:
        return _with_opening_translated(stored_text)
    try:
        wording = template.translated(values).format_map(_worded(values, template))
    except (KeyError, ValueError):
        return stored_text
    paragraphs = wording.count("\n\n") + 1
    return "\n\n".join([wording, *stored_text.split("\n\n", paragraphs)[paragraphs:]])


@functools.cache
def catalogue() -> dict[str, Template]:
    """Return every template of this package, by its code."""
    templates = {}
    for found in pkgutil.iter_modules(__path__):
        module = importlib.import_module(f"{__name__}.{found.name}")
        for value in vars(module).values():
            if isinstance(value, Template):
                templates[value.code] = value
    return templates


def _record(name: str, value: object) -> dict[str, str]:
    """Return the entries under which one value is stored."""
    if not isinstance(value, Message):
        return {name: str(value)}
    entries = {name: value.text}
    if value.code:
        entries[f"{name}#code"] = value.code
    for inner_name, inner_value in (value.values or {}).items():
        entries[f"{name}.{inner_name}"] = inner_value
    return entries


def _worded(values: Mapping[str, str], template: Template) -> dict[str, str]:
    """Return the stored values, with the terms and the messages among them worded anew."""
    worded = dict(values)
    for name, text in values.items():
        if name in template.terms and text:
            worded[name] = tr(text)
        elif "." not in name and (code := values.get(f"{name}#code")):
            prefix = f"{name}."
            inner = {key.removeprefix(prefix): value for key, value in values.items() if key.startswith(prefix)}
            worded[name] = word(code, inner, text)
        else:
            worded[name] = _with_opening_translated(text)
    return worded


def _with_opening_translated(text: str) -> str:
    """Translate the sentences of ours that may stand on a line of their own above another program's error."""
    opening, newline, rest = text.partition("\n")
    return tr(opening) + newline + rest if opening.endswith(".") else text
