"""Finds the texts to translate in the source. Run as a script, it updates the Chinese catalogue with them."""

import ast
from pathlib import Path

import click
from babel.messages import Catalog
from babel.messages.extract import extract_from_dir
from babel.messages.pofile import read_po, write_po

import npumatrix
from npumatrix.cli import cli, localising

PACKAGE = Path(npumatrix.__file__).parent
CHINESE = PACKAGE / "messages/zh.po"
# The functions that take a wording, and which of their arguments hold it.
KEYWORDS = {
    "tr": (1,),
    "tr_later": (1,),
    "for_reader": (1,),
    "require_known": (1,),
    "_unknown": (2,),
    "Template": (2,),
    "Several": (2,),
    "Count": (2, 3),
    "UsageError": (1,),
    "SetupError": (1,),
}


def in_python(file, keywords, *_, **__):
    """Babel's own reader would also take a piece of a text that is put together, which is never looked up."""
    calls = [node for node in ast.walk(ast.parse(file.read())) if isinstance(node, ast.Call)]
    for call in sorted(calls, key=lambda call: (call.lineno, call.col_offset)):
        function = getattr(call.func, "id", None) or getattr(call.func, "attr", None)
        if function in keywords:
            texts = [argument.value if isinstance(argument, ast.Constant) else None for argument in call.args]
            yield call.lineno, function, tuple(texts), []


def extract():
    found = Catalog()
    for file, _, wording, _, _ in extract_from_dir(
        PACKAGE, [("**.py", in_python), ("**.html", "jinja2")], keywords=KEYWORDS
    ):
        found.add(wording, locations=[(file, None)])
    for command in commands_below(localising.localised(cli)):
        for wording in localising.help_texts(command):
            found.add(wording, locations=[("--help", None)])
    return found


def commands_below(command):
    yield command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands_below(command.get_command(context, name))


def read():
    with CHINESE.open("rb") as file:
        return read_po(file, abort_invalid=True)


if __name__ == "__main__":
    chinese = read()
    chinese.update(extract(), no_fuzzy_matching=True)
    # Babel's own header would name a translator and a date.
    header = CHINESE.read_bytes().partition(b"\n\n")[0]
    with CHINESE.open("wb") as target:
        target.write(header + b"\n\n")
        write_po(target, chinese, width=120, omit_header=True, ignore_obsolete=True, include_lineno=False)
