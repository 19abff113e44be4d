import os
import platform
from contextlib import closing
from pathlib import Path

import click

from npumatrix import __version__
from npumatrix.ascend.host import operating_system
from npumatrix.cache import Cache
from npumatrix.cli import common
from npumatrix.contribute.doctor import examine
from npumatrix.errors import Exit
from npumatrix.execute.machine import Machine
from npumatrix.text import Redactor, counted


@click.command("doctor")
@common.config_option
@click.option("--probe", is_flag=True, help="Also build the pairs that are not built yet, to probe them on a chip.")
def command(config_file: Path | None, probe: bool) -> int:
    """Check this host, with a remedy for each fault. The output is fit to paste into a bug report."""
    config, redact = common.load_config(config_file, or_default=True), Redactor([os.environ])
    failures = 0
    common.show(
        f"```\nnpumatrix {__version__}, Python {platform.python_version()}, {operating_system()} {platform.machine()}"
    )
    with Cache(common.say) as cache, closing(Machine(cache, config.chips.model_copy(update={"wait": 5}))) as station:
        for check in examine(config, cache, station, probe=probe):
            failures += check.level == "FAIL"
            common.show(redact(f"{check.level:5}{check.name:18} {check.finding}").replace("\n", "\n" + " " * 24))
    common.show(f"```\n{counted(failures, 'fault')} found. Paste the block above into a bug report.")
    return Exit.INCOMPLETE if failures else Exit.GOOD
