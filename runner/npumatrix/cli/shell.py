import os
import signal
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import click

from npumatrix.cache import Cache
from npumatrix.cli import common
from npumatrix.config.models import SITE_PACKAGES, Suite
from npumatrix.contribute.workspace import Workspace
from npumatrix.errors import SetupError, require_known
from npumatrix.execute.hosts import LocalHost
from npumatrix.execute.pipeline import choose_devices
from npumatrix.plan.checkouts import Checkouts
from npumatrix.plan.jobs import JobSetting
from npumatrix.plan.scope import Scope
from npumatrix.report.wording import CPU_RUN
from npumatrix.store.events import Selection


@click.command("shell")
@click.argument("env", shell_complete=common.complete_env)
@click.argument("words", nargs=-1, metavar="[-- COMMAND...]")
@common.config_option
@click.option(
    "--suite",
    metavar="NAME",
    shell_complete=common.complete_suite,
    help="Start in an editable copy of this suite's patched source.",
)
@click.option("--device", type=click.Choice(["auto", "npu", "cpu"]), help="Instead of the environment's device.")
@click.option("--reset", is_flag=True, help="Throw away the edits in that copy first.")
def command(
    env: str, words: tuple[str, ...], config_file: Path | None, suite: str | None, device: str | None, reset: bool
) -> int:
    """Open a shell, or run a command, in the tests' environment: CANN, patches and a leased chip."""
    config = common.load_config(config_file, or_default=True)
    scope = Scope.of(config, Selection(envs=(env,), suites=(suite,) if suite else (), device=device or ""))
    with Cache(common.say) as cache, closing(LocalHost(cache, config.chips)) as host:
        recipes, refusals = choose_devices(scope, host)
        if refusals:
            raise SetupError(refusals[env])
        setting = JobSetting(recipes[env], config.env[env], Suite(source="-", tests=["."]), Path.cwd())
        if suite:
            require_known("environment of that suite", [env], config.envs_of(config.suite[suite]), "ENV")
            materials = Checkouts.for_contributor(config, cache)
            workspace = Workspace(materials, cache, env, suite)
            workspace.open(reset=reset)
            patches = tuple(materials.patches(config.suite[suite].patches, SITE_PACKAGES, env))
            setting = replace(setting, suite=config.suite[suite], root=workspace.root, site_patches=patches)
        with host.station.allocate(setting, lambda events: None) as seat, seat.folder() as folder:
            chips = ", ".join(str(chip.physical) for chip in seat.chips)
            common.say(f"{env} in {setting.root}, " + (f"holding chip {chips}" if chips else f"as in a {CPU_RUN}"))
            # From a checkout's root, Python would otherwise import the unbuilt torch or torch_npu there.
            variables = {**seat.launch.variables, **seat.job_variables(folder), "PYTHONSAFEPATH": "1"}
            launch = replace(seat.launch, variables=variables, cwd=setting.root, folders=[seat.scratch, setting.root])
            shell = "bash" if seat.environment.confined else os.environ.get("SHELL", "bash")
            signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the command
            return seat.environment.interact(words or [shell], launch)
