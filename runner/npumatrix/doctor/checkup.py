"""Checking a host, with a remedy for each fault."""

import shutil
from collections.abc import Iterator, Sequence
from functools import partial

from npumatrix import devices
from npumatrix.base import tools
from npumatrix.base.cache import Cache
from npumatrix.base.errors import SetupError
from npumatrix.base.text import headline
from npumatrix.config.models import Config, Suite
from npumatrix.devices import Check
from npumatrix.envs import venv
from npumatrix.envs.install import GB, ORDINARY_BUILD_SIZE
from npumatrix.envs.pip import uv_binary
from npumatrix.envs.recipe import Recipe
from npumatrix.execute.machine import Machine
from npumatrix.messages.translation import tr
from npumatrix.plan.jobs import JobSetting
from npumatrix.store.events import Event, Log, Notice


def examine(config: Config, cache: Cache, machine: Machine, *, probe: bool, device: str = "") -> Iterator[Check]:
    """Check what the matrix needs of this host. `device` replaces each environment's own."""
    recipes = []
    for name, env in config.env.items():
        recipes.append(Recipe.of(config, name, devices.choose(device or env.device, devices.NPU.is_present)))
    yield from _check_tools(recipes)
    yield Check.of(tr("disk"), partial(_disk, cache, recipes), "note")
    yield Check.of(tr("leases"), _leases)

    backends = dict.fromkeys(recipe.backend for recipe in recipes if recipe.on_npu)
    if not backends and not devices.NPU.is_present():
        finding = tr(
            "none was found (no npu-smi), so runs here are CPU reference runs, or rehearsals with --device sim"
        )
        yield Check("note", "NPU", finding)
    for backend in backends:
        its_recipes = [recipe for recipe in recipes if recipe.backend is backend]
        yield from _check_device(backend, its_recipes, config, cache, machine, probe)


def _check_tools(recipes: Sequence[Recipe]) -> Iterator[Check]:
    yield Check.of("uv", partial(_version, uv_binary()))
    yield Check.of("git", partial(_version, "git"))
    yield Check.of("patch", _gnu_patch)
    for request in dict.fromkeys(recipe.python for recipe in recipes if recipe.isolation == "venv"):
        yield Check.of(f"Python {request}", partial(_python, request))
    images = [recipe.base_image() for recipe in recipes if recipe.isolation == "container"]
    yield Check.of("Docker", partial(_docker, images), "FAIL" if images else "note")


def _check_device(
    device: devices.Device, recipes: Sequence[Recipe], config: Config, cache: Cache, machine: Machine, probe: bool
) -> Iterator[Check]:
    set_envs = list(dict.fromkeys(recipe.set_env for recipe in recipes if recipe.isolation == "venv"))
    chips = Check.of(tr("chips"), partial(_chips, machine, device, set_envs[0] if set_envs else ()))
    yield chips
    yield from device.checks(cache, set_envs)
    if chips.level != "ok":
        return
    built = cache.names(venv.KIND)
    for recipe in recipes:
        if not recipe.torch:
            continue
        if probe or recipe.name in built:
            yield from _probe(config, recipe, machine, cache)
        else:
            yield Check("note", _probe_of(recipe), tr("not built yet. Pass --probe to build and probe it"))


def _version(program: str) -> str:
    return headline(tools.run([program, "--version"], timeout=30).checked(f"{program} --version"))


def _gnu_patch() -> str:
    version = _version("patch")
    if "GNU" not in version:
        raise SetupError(tr("{program} is not GNU patch. Install the package patch.", program=version))
    return version


def _python(request: str) -> str:
    path, version = venv.find_python(request)
    return f"{version} {path}"


def _docker(images: Sequence[str]) -> str:
    from npumatrix.envs import docker_engine  # the docker SDK is slow to import

    client = docker_engine.connect()
    with docker_engine.explaining("asking Docker"):
        findings = [tr("engine {version}", version=client.version()["Version"])]
        for image in dict.fromkeys(images):
            if not client.images.list(image):
                findings.append(tr("{image} will be pulled", image=image))
    return "; ".join(findings)


def _disk(cache: Cache, recipes: Sequence[Recipe]) -> str:
    cache.root.mkdir(parents=True, exist_ok=True)
    free = shutil.disk_usage(cache.root).free
    pairs_to_build = {recipe.name for recipe in recipes if recipe.torch} - cache.names(venv.KIND)
    finding = tr("{free} GB free in {folder}", free=free // GB, folder=cache.root)
    if free < max(GB, len(pairs_to_build) * ORDINARY_BUILD_SIZE):
        raise SetupError(
            tr("{finding}, and a pair can take 7 GB. Run `npumatrix clean`, or move NPUMATRIX_CACHE.", finding=finding)
        )
    return finding


def _leases() -> str:
    try:
        with devices.lease_ports():
            return str(devices.lock_folder())
    except OSError as error:
        raise SetupError(
            tr("{error}. Give that folder mode 1777, or set NPUMATRIX_LEASES for every user.", error=error)
        ) from None


def _chips(machine: Machine, device: devices.Device, set_env: Sequence[str]) -> str:
    pool = machine.pool_of(device, set_env)
    chips = pool.host.chips
    if device.chips_are_alike:
        return pool.host.describe_chips()
    lines = []
    for chip in chips:
        ids = tr(
            "card {card}, physical {physical}, runtime {runtime}",
            card=chip.card,
            physical=chip.physical,
            runtime=chip.runtime,
        )
        lines.append(f"{ids}: {chip.name}, {pool.state(chip)}")
    if all(map(pool.unfit, chips)):
        raise SetupError("\n".join([tr("no chip is healthy. Ask the host's administrator."), *lines]))
    return "\n".join(lines)


def _probe(config: Config, recipe: Recipe, machine: Machine, cache: Cache) -> Iterator[Check]:
    """Yield the result of a probe, and then the warnings that a run would give."""
    setting = JobSetting(recipe, config.env[recipe.name], Suite(source="-", tests=["."]), cache.scratch() / "none")
    events: list[Event | Log] = []

    def compute() -> str:
        with machine.allocate(setting, events.extend) as allocation:
            chip = allocation.chips[0].physical
            if recipe.backend.is_simulated():
                return tr("simulated chip {chip} computed the right result", chip=chip)
            return tr("chip {chip} computed the right result", chip=chip)

    yield Check.of(_probe_of(recipe), compute)
    for event in events:
        if isinstance(event, Notice):
            yield Check("note", recipe.name, str(event.message))


def _probe_of(recipe: Recipe) -> str:
    return tr("probe {env}", env=recipe.name)
