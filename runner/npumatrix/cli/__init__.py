"""The command line: one module per verb, imported only when it is used."""

import atexit
import importlib
import io
import os
import sys
import traceback
from collections.abc import Sequence
from itertools import pairwise

import click

from npumatrix import __version__
from npumatrix.base import language, redaction, stopping
from npumatrix.base.errors import Exit, NpumatrixError, UsageError
from npumatrix.base.language import for_reader
from npumatrix.cli import localising, streams
from npumatrix.messages.translation import ENGLISH
from npumatrix.store.memory import gc_paused

_VERBS = (
    *("run", "report", "triage", "explain", "gaps", "diff", "history", "waive", "signoff", "import", "merge", "prune"),
    *("find", "apis", "shell", "patches", "port", "docs", "init", "doctor", "clean"),
)
# Empty, these choose every test and the default reason, as their users expect.
_MAY_BE_EMPTY = ("-k", "--reason")


class _Verbs(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_VERBS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _VERBS:
            return None
        with gc_paused():  # Importing makes no garbage, and looking for it takes a tenth of the time.
            module = importlib.import_module(f"{__name__}.{'import_' if cmd_name == 'import' else cmd_name}")
        return localising.localised(module.command)


@click.group(cls=_Verbs, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, help=for_reader("Show the version and exit."))
def cli() -> None:
    """Show on which torch / torch_npu versions each API works on the NPU.

    Start with `npumatrix init` and `npumatrix run`. For a command's options, run `npumatrix COMMAND --help`.

    \b
    Exit status:
      0  Success.
      1  A test failed, there is a regression, or sign-off was refused.
      2  The command line, the configuration or an input file is wrong.
      3  The run or the command is incomplete.
    """


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, by default this process's own, and return its exit status."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    with streams.forgiving() as failures:
        status = _dispatch(words)
    if failures:
        with streams.forgiving():
            status = _fail(f"cannot write to standard output: {failures[0].strerror}.", Exit.INCOMPLETE)
    if stopping.threads_are_stuck.is_set():
        atexit.register(os._exit, status)
    return status


def _dispatch(words: list[str]) -> int:
    with language.asked_for(localising.language_in(words)):
        try:
            if language.chosen() != ENGLISH:
                localising.translate_click()
        except UsageError as error:
            return _fail(str(error), error.status)
        return _carry_out(words)


def _carry_out(words: list[str]) -> int:
    try:
        _refuse_empty(words)
        redaction.learn({"ARGUMENTS": " ".join(word for word in words if "://" in word)})
        colour = False if os.environ.get("NO_COLOR") else None
        command = localising.localised(cli)
        return int(command.main(words, "npumatrix", standalone_mode=False, obj=words, color=colour) or Exit.GOOD)
    except click.ClickException as error:
        shown = io.StringIO()
        error.show(shown)
        return _fail(shown.getvalue().rstrip(), Exit.USAGE)
    except click.Abort:
        return _fail(for_reader("interrupted"), Exit.INCOMPLETE)
    except NpumatrixError as error:
        with language.of_reader():
            return _fail(str(error), error.status)
    except OSError as error:
        return _fail(str(error), Exit.INCOMPLETE)
    except Exception:
        # Python's own status would be 1, which says that a test failed.
        plea = for_reader("This is a fault of npumatrix itself. Please report it.")
        return _fail(traceback.format_exc() + plea, Exit.INCOMPLETE)


def _refuse_empty(words: list[str]) -> None:
    """Refuse an empty argument. It comes from a variable that was not set, and must not mean the default."""
    if words[:1] == ["shell"] and "--" in words:
        words = words[: words.index("--")]
    for before, word in pairwise(["npumatrix", *words]):
        if word.startswith("--") and "=" in word:
            before, _, word = word.partition("=")
        if not word.strip() and before not in _MAY_BE_EMPTY:
            raise UsageError("the argument after {before} is empty. Check that its variable is set.", before=before)


def _fail(message: str, status: Exit) -> int:
    click.echo(redaction.redactor().scrub(message), err=True)
    return status
