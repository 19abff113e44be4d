import os
import platform
import sys
from contextlib import closing, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

import click

from npumatrix import __version__, devices, stopping
from npumatrix.cache import Cache
from npumatrix.cli import common, overrides
from npumatrix.config.models import Config
from npumatrix.config.overrides import with_overrides
from npumatrix.contribute.doctor import Check, examine
from npumatrix.errors import Exit
from npumatrix.execute.machine import Machine
from npumatrix.first_run import matrix
from npumatrix.report.progress import Progress
from npumatrix.text import Redactor, counted

if TYPE_CHECKING:
    from npumatrix.first_run.report import Report

_SECONDS_TO_WAIT_FOR_A_CHIP = 5


@click.command("doctor")
@common.config_option
@click.option("--probe", is_flag=True, help="Also build the pairs that are not built yet, to probe them on a chip.")
@click.option("--device", type=click.Choice(devices.CHOICES), help="Check this instead of each environment's device.")
@click.option(
    "--first-run",
    "first_run_file",
    type=common.FILE,
    help="Check the host guide's assumptions on a chip, run the bundled tests, and write this file to send back.",
)
@click.option(
    "--env",
    metavar="NAME",
    shell_complete=common.complete_env,
    help="The pair that --first-run uses.  [default: the matrix's first]",
)
@overrides.source_option
@overrides.ref_option
def command(
    config_file: Path | None,
    probe: bool,
    device: str | None,
    first_run_file: Path | None,
    env: str | None,
    sources: overrides.Pairs,
    refs: overrides.Pairs,
) -> int:
    """Check this host, with a remedy for each fault. The output is fit to paste into a bug report."""
    if env is not None and first_run_file is None:
        raise click.UsageError("--env chooses the pair of --first-run. Give both, or neither.")
    config = common.load_config(config_file, or_default=True)
    if first_run_file is None:
        return _examine(with_overrides(config, sources, refs), probe, device or "")
    return _first_run(matrix.for_first_run(config, env, sources, refs), first_run_file, device or "")


def _examine(config: Config, probe: bool, device: str) -> int:
    policy = config.chips.model_copy(update={"wait": _SECONDS_TO_WAIT_FOR_A_CHIP})
    redact = Redactor([os.environ])
    system = f"{devices.operating_system()} {platform.machine()}"
    common.show(f"```\nnpumatrix {__version__}, Python {platform.python_version()}, {system}")
    faults = 0
    with Cache(common.say) as cache, closing(Machine(cache, policy)) as machine:
        for check in examine(config, cache, machine, probe=probe, device=device):
            common.show(redact(_line(check)))
            if check.level == "FAIL":
                faults += 1
    common.show(f"```\n{counted(faults, 'fault')} found. Paste the block above into a bug report.")
    return Exit.INCOMPLETE if faults else Exit.GOOD


def _line(check: Check) -> str:
    return f"{check.level:5}{check.name:18} {check.finding}".replace("\n", "\n" + " " * 24)


def _first_run(config: Config, file: Path, device: str) -> int:
    from npumatrix.first_run.session import first_run  # it brings the docker SDK, which is slow to import

    with redirect_stdout(sys.stderr), Progress() as progress, stopping.stopping_on_signals():

        def announce(step: str) -> None:
            progress.say(f"checking {step}")

        report = first_run(config, file, progress, announce, device=device, command=common.command_line())
    common.show(_first_run_summary(report, file))
    return report.exit_status


def _first_run_summary(report: "Report", file: Path) -> str:
    lines = [f"{report.verdict(entry):13}{entry.assumption.name}" for entry in report.entries]
    if report.faults:
        lines.append(f"{counted(report.faults, 'fault')} found in the host. The file gives the details.")
    if not report.finished:
        lines.append("The first run was interrupted. The file holds what it had found by then.")
    if report.why_not_hardware:
        lines.append("This run confirmed nothing, because it did not run on a real NPU.")
    lines.append(f"Wrote {file}. Please read it before you send it to the maintainers.")
    return "\n".join(lines)
