from pathlib import Path

import click

from npumatrix.cache import Cache
from npumatrix.cli import common
from npumatrix.config.models import Source
from npumatrix.contribute import support_docs
from npumatrix.errors import Exit, UsageError, require_known
from npumatrix.plan.checkouts import Checkouts
from npumatrix.report import terminal
from npumatrix.store.results import LATEST
from npumatrix.store.run import Run
from npumatrix.text import counted
from npumatrix.verdict.table import Cell, Table


@click.group("docs")
def command() -> None:
    """Work with torch_npu's support docs."""


@command.command()
@common.run_argument
@common.config_option
@common.results_option
@click.option(
    "--docs",
    "folder",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A checkout that holds the docs, instead of the source.",
)
@click.option("--source", default="torch_npu", show_default=True, help="The source that holds the docs.")
@click.option("--ref", default="master", show_default=True, help="The branch of that source.")
def check(
    run_name: str, config_file: Path | None, results_folder: Path | None, folder: Path | None, source: str, ref: str
) -> int:
    """Report public APIs with no entry in the docs, and entries that an NPU run contradicts.

    With no run yet, the matrix's APIs are checked for entries only.
    """
    config, results = common.load_config(config_file, or_default=True), common.results_at(results_folder, config_file)
    run = Run.load(results.find(run_name)) if run_name != LATEST or results.runs() else None
    if run:
        versions = {
            env: c.torch or (config.env[env].torch if env in config.env else "")
            for env, c in run.header.columns.items()
        }
        cells = [cell for cell in Table(run).cells if not cell.is_file and cell.status != "n/a"]
    else:
        versions = {name: env.torch for name, env in config.env.items()}
        planned = ((api, env) for suite in config.suite.values() for env in config.envs_of(suite) for api in suite.apis)
        cells = [Cell(api, env, "cpu") for api, env in dict.fromkeys(planned)]
    if not folder:
        require_known("source", [source], config.source, "--source")
        if location := config.source[source].git:
            config.source[source] = Source(git=location, ref=ref)
    findings: list[support_docs.Finding] = []
    with Cache(common.say) as cache:
        materials = Checkouts(config, cache)
        for env, version in versions.items():
            root = folder or materials.source(source, env).root
            if not any((root / parent).is_dir() for parent in support_docs.FOLDERS) and not any(root.glob("pytorch_*")):
                raise UsageError(f"found no {' or '.join(support_docs.FOLDERS)} there. Check --docs or --ref.")
            if pages := support_docs.folder_for(root, version or env):
                findings += _compare(run, env, [cell for cell in cells if cell.env == env], support_docs.read(pages))
            else:
                common.show(f"{env}: exempt, as this version has no docs folder")
    common.show(
        "\n" + (terminal.grid(findings, ("Environment", "API", "Problem")) if findings else "Nothing to report.")
    )
    return Exit.FAILED if findings else Exit.GOOD


def _compare(run: Run | None, env: str, cells: list[Cell], support: support_docs.Support) -> list[support_docs.Finding]:
    public = [cell for cell in cells if not support_docs.is_exempt(cell.api)]
    chips = " ".join(build.host.chips for build in run.prepared[env]).strip() if run else ""
    listed = sum(cell.api in support for cell in public)
    caveat = "" if chips else "; not an NPU run, so no entry is contradicted"
    common.show(
        f"{env}: the docs list {len(support)} APIs, among them {listed} of {counted(len(public), 'public row')}{caveat}"
    )
    return list(filter(None, (support_docs.compare(cell, support, chips) for cell in public)))
