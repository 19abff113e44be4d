"""A shell, or one command, in the environment that tests get."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from npumatrix.base.cache import Cache
from npumatrix.base.errors import SetupError, require_known
from npumatrix.base.language import for_reader
from npumatrix.config.models import SITE_PACKAGES, Config, Suite
from npumatrix.contribute.own_packages import OwnPackages
from npumatrix.contribute.workspace import Workspace
from npumatrix.envs.base import INSIDE, Environment, Launch
from npumatrix.execute.allocation import Allocation
from npumatrix.execute.hosts import LocalHost
from npumatrix.execute.steps import choose_devices
from npumatrix.messages import parts
from npumatrix.plan.jobs import JobSetting
from npumatrix.plan.scope import Scope
from npumatrix.plan.trees import requirements
from npumatrix.plan.trees.checkouts import Checkouts
from npumatrix.store.events import Event, Log, Notice, Selection


@dataclass(frozen=True)
class PreparedShell:
    """An environment that is ready, with its chips held."""

    environment: Environment
    launch: Launch
    # Where it is and what it holds, for the user.
    description: str

    def run(self, command: Sequence[str]) -> int:
        """Run a command or, if there is none, the user's shell, and return its status."""
        if not command:
            command = ["bash" if self.environment.confined else os.environ.get("SHELL", "bash")]
        return self.environment.interact(command, self.launch)


@contextmanager
def opened(
    config: Config, cache: Cache, env: str, suite: str | None, device: str, reset: bool
) -> Iterator[PreparedShell]:
    """Prepare an environment, in the current folder or in the workspace of `suite`."""
    scope = Scope.of(config, Selection(envs=(env,), suites=(suite,) if suite else (), device=device))

    def say_notices(events: Sequence[Event | Log]) -> None:
        for event in events:
            if isinstance(event, Notice):
                cache.say(f"warning: {event.text}")

    with closing(LocalHost(cache, config.chips)) as host:
        recipes, refusals = choose_devices(scope, host)
        if refusals:
            raise SetupError(refusals[env])
        setting = JobSetting(recipes[env], config.env[env], Suite(source="-", tests=["."]), Path.cwd())
        if suite:
            setting = _in_workspace(setting, config, cache, suite, reset)
        host.require_valid_faults([setting])
        with host.machine.allocate(setting, say_notices) as allocation, allocation.folder() as folder:
            # A container's packages cannot be written to.
            packages = None if allocation.environment.confined else OwnPackages(cache, config.file, setting)
            if packages:
                allocation = replace(allocation, environment=packages.open(allocation.environment, reset=reset))
            yield PreparedShell(allocation.environment, _launch(allocation, folder), _describe(allocation))
            if packages and (edited := packages.edited()):
                cache.say(
                    for_reader(
                        "your edits to {count} in {venv} are kept for `shell` until --reset. `run` does not use them.",
                        count=parts.FILES.of(len(edited)),
                        venv=packages.venv,
                    )
                )


def _in_workspace(setting: JobSetting, config: Config, cache: Cache, suite_name: str, reset: bool) -> JobSetting:
    env, suite = setting.recipe.name, config.suite[suite_name]
    require_known("environment of that suite", [env], config.envs_of(suite), "ENV")
    checkouts = Checkouts.for_contributor(config, cache)
    workspace = Workspace(checkouts, cache, env, suite_name)
    workspace.open(reset=reset)
    site_patches = tuple(checkouts.patches(suite.patches, SITE_PACKAGES, env))
    recipe = requirements.recipe_for(suite, setting.recipe, checkouts)
    return replace(setting, recipe=recipe, suite=suite, root=workspace.root, site_patches=site_patches)


def _launch(allocation: Allocation, folder: Path) -> Launch:
    root = allocation.setting.root
    variables = {**allocation.launch.variables, **allocation.job_variables(folder)}
    # From a checkout's root, Python would otherwise import the unbuilt torch or torch_npu there.
    variables["PYTHONSAFEPATH"] = "1"
    if "NPUMATRIX_SIMULATOR" in variables:
        variables["PYTHONPATH"] = ":".join(filter(None, [variables.get("PYTHONPATH"), str(INSIDE / "in_shell")]))
        variables["NPUMATRIX_SIM_LIMIT_TEXT"] = for_reader("npumatrix: the simulator cannot do this, though a chip may")
    # A container sees this folder itself, and not the one around it as a job's does.
    folders = [root if path == root.parent else path for path in allocation.launch.folders]
    return replace(allocation.launch, variables=variables, cwd=root, folders=folders)


def _describe(allocation: Allocation) -> str:
    setting = allocation.setting
    place = f"{setting.recipe.name} in {setting.root}"
    if not allocation.chips:
        return f"{place}, as in a CPU reference run"
    ids = ", ".join(str(chip.physical) for chip in allocation.chips)
    if setting.recipe.backend.is_simulated():
        return f"{place}, holding chip {ids}, which is simulated: nothing here says anything about hardware"
    return f"{place}, holding chip {ids}"
