"""Options and steps that several verbs share."""

import shlex
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from npumatrix.base import language
from npumatrix.base.errors import NpumatrixError
from npumatrix.base.layout import Screen
from npumatrix.base.redaction import redactor
from npumatrix.base.text import printable
from npumatrix.config.project import Project
from npumatrix.store.results import LATEST, Results

if TYPE_CHECKING:
    from npumatrix.api.reading import RunReport
    from npumatrix.config.models import Config
    from npumatrix.store.run import Run

FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)
Completer = Callable[[click.Context, click.Parameter, str], list[str]]
Command = TypeVar("Command", bound=Callable[..., Any])


def completing(names: "Callable[[Config], Any]") -> Completer:
    def complete(context: click.Context, _: click.Parameter, start: str) -> list[str]:
        with suppress(NpumatrixError):
            return [name for name in names(load_config(context.params.get("config_file"))) if name.startswith(start)]
        return []

    return complete


def only_option(flag: str, noun: str, complete: Completer) -> Callable[[Command], Command]:
    """Return an option that limits a command to some names. Its parameter is the flag's plural."""
    return click.option(
        flag,
        f"{flag[2:]}s",
        multiple=True,
        metavar="NAME",
        shell_complete=complete,
        help=f"Use only this {noun}. Can be repeated.",
    )


def complete_run(context: click.Context, _: click.Parameter, start: str) -> list[str]:
    runs = results_at(context.params.get("results_folder"), context.params.get("config_file")).runs()
    return [name for name in (LATEST, *(run.name for run in runs)) if name.startswith(start)]


complete_env = completing(lambda config: config.env)
complete_suite = completing(lambda config: config.suite)
complete_api = completing(lambda config: {api: None for suite in config.suite.values() for api in suite.apis})

config_option = click.option(
    "-c", "--config", "config_file", type=FILE, help="The matrix file.  [default: matrix.toml]"
)
results_option = click.option(
    "--results",
    "results_folder",
    type=FOLDER,
    help="The folder in which runs are stored.  [default: results, next to the matrix file]",
)
envs_option = only_option("--env", "environment", complete_env)
keyword_option = click.option(
    "-k",
    "keyword",
    default="",
    metavar="EXPR",
    help="Run only the tests that match this expression, as pytest -k does.",
)
waivers_option = click.option(
    "--waivers",
    "waivers_file",
    type=FILE,
    help="Accept the known problems that this TOML file lists. `npumatrix waive` writes such a file.",
)
run_argument = click.argument("run_name", metavar="[RUN]", default=LATEST, shell_complete=complete_run)


def load_config(file: Path | None, *, or_default: bool = False) -> "Config":
    return Project(file).load_matrix(or_default=or_default)


def results_at(folder: Path | None, config_file: Path | None = None) -> Results:
    return Results.of(Project(config_file, folder))


def load_run(name: str, folder: Path | None, config_file: Path | None = None) -> "Run":
    from npumatrix.report.opening import open_for_reading

    return open_for_reading(results_at(folder, config_file).find(name))


def command_line() -> str:
    return str(redactor().scrub(shlex.join(["npumatrix", *click.get_current_context().obj])))


def say(text: str) -> None:
    click.echo(redactor().scrub(text), err=True)


def show(text: str) -> None:
    click.echo(printable(text))


def conclude(run: "Run") -> int:
    """Write a new run's reports, show its table, and return its exit status."""
    from npumatrix.api import reading

    return show_run(reading.conclude(run))


def show_run(report: "RunReport") -> int:
    """Show a run's table and where its reports are, and return its exit status."""
    from npumatrix.report import terminal

    if show_outline(report.folder) is None:
        with language.of_reader():
            click.echo(terminal.render(report.table, screen=Screen.of_terminal()))
    return report.exit_status


def show_outline(folder: Path) -> int | None:
    """Show a run's table from its stored outline, and return its exit status. None if it has no outline."""
    from npumatrix.report import terminal
    from npumatrix.report.terminal import outline
    from npumatrix.store.database import Database

    database = Database.open_if_current(folder)
    stored = outline.stored(database, language.chosen()) if database else None
    if stored is None:
        return None
    with language.of_reader():
        click.echo(terminal.lay_out(stored, Screen.of_terminal(), folder))
    return stored.exit_status
