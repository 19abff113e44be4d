import os
import platform
from contextlib import closing
from pathlib import Path

import click

from npumatrix import __version__, devices
from npumatrix.cache import Cache
from npumatrix.cli import common, overrides
from npumatrix.config.overrides import with_overrides
from npumatrix.contribute.doctor import Check, examine
from npumatrix.errors import Exit
from npumatrix.execute.machine import Machine
from npumatrix.text import Redactor, counted

_SECONDS_TO_WAIT_FOR_A_CHIP = 5


@click.command("doctor")
@common.config_option
@click.option("--probe", is_flag=True, help="Also build the pairs that are not built yet, to probe them on a chip.")
@click.option("--device", type=click.Choice(devices.CHOICES), help="Check this instead of each environment's device.")
@overrides.source_option
@overrides.ref_option
def command(
    config_file: Path | None, probe: bool, device: str | None, sources: overrides.Pairs, refs: overrides.Pairs
) -> int:
    """Check this host, with a remedy for each fault. The output is fit to paste into a bug report."""
    config = with_overrides(common.load_config(config_file, or_default=True), sources, refs)
    policy = config.chips.model_copy(update={"wait": _SECONDS_TO_WAIT_FOR_A_CHIP})
    redact = Redactor([os.environ])
    system = f"{devices.operating_system()} {platform.machine()}"
    common.show(f"```\nnpumatrix {__version__}, Python {platform.python_version()}, {system}")
    faults = 0
    with Cache(common.say) as cache, closing(Machine(cache, policy)) as machine:
        for check in examine(config, cache, machine, probe=probe, device=device or ""):
            common.show(redact(_line(check)))
            if check.level == "FAIL":
                faults += 1
    common.show(f"```\n{counted(faults, 'fault')} found. Paste the block above into a bug report.")
    return Exit.INCOMPLETE if faults else Exit.GOOD


def _line(check: Check) -> str:
    return f"{check.level:5}{check.name:18} {check.finding}".replace("\n", "\n" + " " * 24)
