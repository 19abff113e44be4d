from pathlib import Path

import click

from npumatrix.cli import common
from npumatrix.report import folder, terminal, wording
from npumatrix.verdict import causes
from npumatrix.verdict.table import Table


@click.command("history")
@common.run_argument
@common.config_option
@common.results_option
@click.option("--runs", type=click.IntRange(min=1), default=100, show_default=True, help="How many runs to look back.")
def command(run_name: str, config_file: Path | None, results_folder: Path | None, runs: int) -> None:
    """Show since when each failing cell has failed, the causes, and which tests are flaky."""
    run = common.load_run(run_name, results_folder, config_file)
    history = folder.history_of(run, runs)
    history.flaky.update((test.env, test.id) for test in run.tests if test.flaky)
    failing = [cell for cell in Table(run).cells if cell.status in ("fail", "error")]
    common.show(f"Up to {run.header.id}. {wording.banner(run)}.")
    for nothing, headers, rows in (
        (
            "No cell is failing.",
            ("Failing", "Environment", "Since", "Before, oldest first"),
            [
                (
                    c.api,
                    c.env,
                    history.failing_since(c) or run.header.id,
                    " ".join(p.status for p in history.of(c)[-8:]),
                )
                for c in failing
            ],
        ),
        (
            "No test is failing.",
            ("Cause", "Results", "Environments"),
            [(cause.summary, str(len(cause.tests)), ", ".join(cause.envs)) for cause in causes.group(run.troubled)],
        ),
        (
            "No test has been flaky.",
            ("Flaky", "Environment", "Runs"),
            [(test, env, str(count)) for (env, test), count in history.flaky.most_common()],
        ),
    ):
        common.show(f"\n{terminal.grid(rows, headers) if rows else nothing}")
