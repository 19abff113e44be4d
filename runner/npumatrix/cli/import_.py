"""`npumatrix import`."""

from collections import defaultdict
from pathlib import Path

import click

from npumatrix.base.errors import UsageError
from npumatrix.base.language import for_reader
from npumatrix.cli import common
from npumatrix.config.names import NAME_RULE, is_name
from npumatrix.config.project import Project
from npumatrix.junit.importing import import_junit
from npumatrix.store.memory import gc_paused
from npumatrix.store.results import Results


@click.command("import")
@click.argument("inputs", nargs=-1, required=True, metavar="ENV=JUNIT_FILE_OR_FOLDER...")
@common.config_option
@common.results_option
def command(inputs: tuple[str, ...], config_file: Path | None, results_folder: Path | None) -> int:
    """Create a run from JUnit XML files.

    The files may come from other tools. Each argument gives the name of an environment and a file or folder, as in
    2.7.1=report.xml. If there is a matrix file, its suites provide the API rows of the table.
    """
    paths: dict[str, list[Path]] = defaultdict(list)
    for written in inputs:
        env, _, path = written.partition("=")
        if not path:
            raise UsageError('"{written}" is not ENV=PATH. Write it like 2.7.1=report.xml.', written=written)
        if not is_name(env):
            raise UsageError(
                '"{env}" cannot name an environment: {name_rule}', env=env, name_rule=for_reader(NAME_RULE)
            )
        paths[env].append(Path(path).expanduser())
    project = Project(config_file, results_folder)
    config = project.load_matrix() if project.has_matrix else None
    with gc_paused():
        return common.conclude(import_junit(paths, config, Results.of(project), common.command_line()))
