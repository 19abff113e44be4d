from pathlib import Path

import click

from npumatrix.cli import common
from npumatrix.errors import require_known
from npumatrix.report import terminal, wording
from npumatrix.store.events import Result
from npumatrix.text import headline
from npumatrix.verdict.table import Table


@click.command("explain")
@click.argument("api", shell_complete=common.complete_api)
@common.run_argument
@common.config_option
@common.results_option
@common.envs_option
def command(
    api: str, run_name: str, config_file: Path | None, results_folder: Path | None, envs: tuple[str, ...]
) -> None:
    """List the tests behind an API's cells: how each was linked, and what it was seen to call."""
    table = Table(common.load_run(run_name, results_folder, config_file))
    require_known("row", [api], table.rows, "API")
    require_known("environment", envs, table.envs, "--env")
    hows = {
        id(test): how
        for test, own in zip(table.run.tests, table.links, strict=True)
        for name, how in own
        if name == api
    }
    common.show(wording.banner(table.run))
    for cell in (table.rows[api][env] for env in envs or table.envs):
        common.show(
            f"\n{api} on {wording.heading(table.run, cell.env)}: {wording.label(cell)}; proof: {cell.proof or 'none'}"
        )
        if cell.reason:
            common.show(cell.reason)
        rows = [
            (
                t.id,
                t.suite,
                "flaky" if t.flaky else t.outcome,
                hows.get(id(t), "-"),
                _seen(t, api),
                headline(t.message, 80),
            )
            for t in cell.tests
        ]
        if rows:
            common.show(terminal.grid(rows, ("Test", "Suite", "Outcome", "Link", "Seen", "Message")))


def _seen(test: Result, api: str) -> str:
    if test.calls is None:
        return "-"
    if call := test.calls.get(api):
        remarks = {call.device or "called": True, "indirectly": not call.direct, "raised": call.raised}
        return ", ".join(remark for remark, applies in remarks.items() if applies)
    return f"not-observed: {test.blind_spot}" if test.blind_spot else "not-observed"
