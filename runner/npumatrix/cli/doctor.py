"""`npumatrix doctor`."""

import platform
import sys
from contextlib import closing, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

import click
from rich.cells import cell_len

from npumatrix import __version__, devices
from npumatrix.base import language, stopping
from npumatrix.base.cache import Cache
from npumatrix.base.errors import Exit
from npumatrix.base.language import for_reader
from npumatrix.base.redaction import redactor
from npumatrix.cli import common, overrides
from npumatrix.config.models import Config
from npumatrix.config.overrides import with_overrides
from npumatrix.devices import Check
from npumatrix.doctor.checkup import examine
from npumatrix.doctor.first_run import matrix
from npumatrix.execute.machine import Machine
from npumatrix.messages import parts
from npumatrix.messages.translation import tr
from npumatrix.report.progress import Progress

if TYPE_CHECKING:
    from npumatrix.doctor.first_run.report import FirstRunReport

_SECONDS_TO_WAIT_FOR_A_CHIP = 5


@click.command("doctor")
@common.config_option
@click.option("--probe", is_flag=True, help="Also build the pairs that are not built yet, to probe them on a chip.")
@click.option(
    "--device", type=click.Choice(devices.CHOICES), help="Check this device instead of the one that the matrix sets."
)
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
    """Check that this host can run the matrix.

    For each fault, it says what to do. You can paste the output into a bug report.
    """
    if env is not None and first_run_file is None:
        raise click.UsageError(for_reader("--env chooses the pair of --first-run. Give both, or neither."))
    config = common.load_config(config_file, or_default=True)
    if first_run_file is None:
        with language.of_reader():
            return _examine(with_overrides(config, sources, refs), probe, device or "")
    return _first_run(matrix.for_first_run(config, env, sources, refs), first_run_file, device or "")


def _examine(config: Config, probe: bool, device: str) -> int:
    policy = config.chips.model_copy(update={"wait": _SECONDS_TO_WAIT_FOR_A_CHIP})
    redact = redactor()
    system = f"{devices.operating_system()} {platform.machine()}"
    common.show(f"```\nnpumatrix {__version__}, Python {platform.python_version()}, {system}")
    faults = 0
    with Cache(common.say) as cache, closing(Machine(cache, policy)) as machine:
        for check in examine(config, cache, machine, probe=probe, device=device):
            common.show(redact(_line(check)))
            if check.level == "FAIL":
                faults += 1
    common.show("```")
    common.show(tr("{faults} found. Paste the block above into a bug report.", faults=parts.FAULTS.of(faults)))
    return Exit.INCOMPLETE if faults else Exit.GOOD


def _line(check: Check) -> str:
    level = {"ok": tr("ok"), "note": tr("note"), "FAIL": tr("FAIL")}[check.level]
    return f"{_padded(level, 5)}{_padded(check.name, 18)} {check.finding}".replace("\n", "\n" + " " * 24)


def _padded(text: str, columns: int) -> str:
    """Pad a text for a terminal, in which a Chinese character takes two columns."""
    return text + " " * (columns - cell_len(text))


def _first_run(config: Config, file: Path, device: str) -> int:
    from npumatrix.doctor.first_run.session import first_run  # it brings the docker SDK, which is slow to import

    with redirect_stdout(sys.stderr), Progress() as progress, stopping.stopping_on_signals():

        def announce(step: str) -> None:
            with language.of_reader():
                progress.say(tr("checking {step}", step=step))

        report = first_run(config, file, progress, announce, device=device, command=common.command_line())
    with language.of_reader():
        common.show(_first_run_summary(report, file))
    return report.exit_status


def _first_run_summary(report: "FirstRunReport", file: Path) -> str:
    lines = [_padded(tr(report.verdict(entry)), 13) + entry.assumption.name for entry in report.entries]
    if report.faults:
        lines.append(
            tr("{faults} found in the host. The file gives the details.", faults=parts.FAULTS.of(report.faults))
        )
    if not report.finished:
        lines.append(tr("The first run was interrupted. The file holds what it had found by then."))
    if report.why_not_hardware:
        lines.append(tr("This run confirmed nothing, because it did not run on a real NPU."))
    lines.append(tr("Wrote {file}. Please read it before you send it to the maintainers.", file=file))
    return "\n".join(lines)
