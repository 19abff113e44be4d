from pathlib import Path

import click

from npumatrix.cli import common
from npumatrix.errors import Exit, UsageError, require_known
from npumatrix.report import changes, wording
from npumatrix.store import journal
from npumatrix.store.results import LATEST, Results
from npumatrix.store.run import Run
from npumatrix.text import one_line
from npumatrix.verdict import diff
from npumatrix.verdict.table import Table


@click.command("diff")
@click.argument("old", shell_complete=common.complete_run)
@click.argument("new", shell_complete=common.complete_run)
@common.config_option
@common.results_option
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "markdown", "json"]),
    default="table",
    show_default=True,
    help="markdown suits a job summary.",
)
def command(old: str, new: str, config_file: Path | None, results_folder: Path | None, form: str) -> int:
    """Compare two runs, or two environments. Exits 1 on a regression, and pass-to-skip is one.

    OLD and NEW are each a run ("previous" and "latest" will do), RUN:ENV, or an environment of the latest run.
    """
    results = common.results_at(results_folder, config_file)
    (old_folder, old_env), (new_folder, new_env) = _side(old, results), _side(new, results)
    tables = {folder: Table(Run.load(folder)) for folder in {old_folder, new_folder}}
    before, after = tables[old_folder], tables[new_folder]
    pairs: list[tuple[str | None, str | None]]
    if old_env or new_env:
        require_known("environment", [old_env or new_env], before.envs, old)
        require_known("environment", [new_env or old_env], after.envs, new)
        pairs = [(old_env or new_env, new_env or old_env)]
    else:
        envs = dict.fromkeys(before.envs + after.envs)
        pairs = [(env if env in before.envs else None, env if env in after.envs else None) for env in envs]
        if not any(all(pair) for pair in pairs):
            raise UsageError(f"{old} and {new} share no environment. Name two, as in RUN:ENV.")
    found = diff.compare(before, after, pairs)
    sides = (("Old", before.run), ("New", after.run))
    about = [
        one_line(f"{side}: {run.header.id}. {wording.verdict(run)}. {wording.banner(run)}.") for side, run in sides
    ]
    common.show(changes.render(found, form, about))
    if any(problem.env in ("", *(env for _, env in pairs)) for problem in after.run.problems):
        return Exit.INCOMPLETE
    return Exit.FAILED if found.regressed else Exit.GOOD


def _side(written: str, results: Results) -> tuple[Path, str]:
    try:
        return results.find(written), ""
    except UsageError:
        run, _, env = written.rpartition(":")
        if run or (results.runs() and env in journal.read_header(results.find(LATEST)).columns):
            return results.find(run or LATEST), env
        raise
