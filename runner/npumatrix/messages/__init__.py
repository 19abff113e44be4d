"""The texts that a run records, each under a stable code.

The journal keeps a message's code and values beside its text. Programs branch on the code, never on the words, and
reports word the message anew from the code. Each module of this package holds the templates of one part of the product:

    CHIP_RETIRED = Template("chip-retired", "chip {chip} left the pool: {fault}")
    Notice.of(CHIP_RETIRED(chip=3, fault=fault), env)
"""

import functools
import importlib
import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Message:
    text: str
    # Empty for a text that is not ours, such as another program's error.
    code: str = ""
    values: dict[str, str] | None = None

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Template:
    # Stored runs hold the code and the names of the values, so neither may ever change.
    code: str
    wording: str

    def __call__(self, **values: object) -> Message:
        as_text = {name: str(value) for name, value in values.items()}
        return Message(self.wording.format_map(as_text), self.code, as_text or None)


def word(code: str, values: Mapping[str, str] | None, stored_text: str) -> str:
    """Return today's wording of a recorded message, or its stored text if the code is not known.

    Further paragraphs of the stored text, such as a traceback, are kept.
    """
    template = catalogue().get(code)
    if template is None:
        return stored_text
    try:
        wording = template.wording.format_map(values or {})
    except KeyError:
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
