"""Checking a host, with a remedy for each fault."""

import re
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal, NamedTuple

from npumatrix import tools
from npumatrix.ascend import host as ascend_host
from npumatrix.ascend.leases import lease_ports, lock_folder
from npumatrix.cache import Cache
from npumatrix.config.models import Config, Suite
from npumatrix.envs import venv
from npumatrix.envs.install import GB, ORDINARY_BUILD_SIZE, uv_binary
from npumatrix.envs.recipe import Recipe
from npumatrix.errors import SetupError
from npumatrix.execute.machine import Machine
from npumatrix.plan.jobs import JobSetting
from npumatrix.text import headline

Level = Literal["ok", "note", "FAIL"]


class Check(NamedTuple):
    level: Level
    name: str
    finding: str


def examine(config: Config, cache: Cache, station: Machine, *, probe: bool) -> Iterator[Check]:
    envs = config.env.values()
    in_containers = [env for env in envs if env.isolation == "container"]
    for name, program in (("uv", uv_binary()), ("git", "git"), ("patch", "patch")):
        yield _check(name, partial(_version, program))
    for request in dict.fromkeys(
        Recipe.of(config, n, "cpu").python for n, e in config.env.items() if e.isolation == "venv"
    ):
        yield _check(f"Python {request}", partial(_python, request))
    yield _check("Docker", partial(_docker, [env.image for env in in_containers]), "FAIL" if in_containers else "note")
    yield _check("disk", partial(_disk, cache, sum(bool(env.torch) for env in envs)), "note")
    yield _check("leases", _leases)
    if not station.host.has_npu and all(env.device != "npu" for env in envs):
        yield Check("note", "NPU", "none was found (no npu-smi), so runs here are CPU reference runs")
        return
    yield (chips := _check("chips", partial(_chips, station)))
    yield _check("driver", _driver, "note")
    yield _check("cache path", partial(_plain_path, cache), "note")
    recipes = [Recipe.of(config, name, "npu") for name, env in config.env.items() if env.device != "cpu"]
    for scripts in dict.fromkeys(recipe.set_env for recipe in recipes if recipe.isolation == "venv"):
        yield _check("CANN", partial(_cann, scripts))
    for recipe in (recipe for recipe in recipes if recipe.torch and chips.level == "ok"):
        if probe or recipe.name in cache.names(venv.KIND):
            yield _check(f"probe {recipe.name}", partial(_probe, config, recipe, station, cache))
        else:
            yield Check("note", f"probe {recipe.name}", "not built yet. Pass --probe to build and probe it")


def _check(name: str, look: Callable[[], str], if_wrong: Level = "FAIL") -> Check:
    try:
        return Check("ok", name, look())
    except (SetupError, OSError) as error:
        return Check(if_wrong, name, str(error))


def _version(program: str) -> str:
    version = headline(tools.run([program, "--version"], timeout=30).checked(f"{program} --version"))
    if program == "patch" and "GNU" not in version:
        raise SetupError(f"{version} is not GNU patch. Install the package patch.")
    return version


def _python(request: str) -> str:
    return " ".join(reversed(venv.find_python(request)))


def _docker(images: list[str]) -> str:
    from npumatrix.envs import docker_engine

    client = docker_engine.connect()
    with docker_engine.explaining("asking Docker"):
        absent = [image for image in dict.fromkeys(images) if not client.images.list(image)]
        return f"engine {client.version()['Version']}" + "".join(f"; {image} will be pulled" for image in absent)


def _disk(cache: Cache, pairs: int) -> str:
    cache.root.mkdir(parents=True, exist_ok=True)
    free = shutil.disk_usage(cache.root).free
    found = f"{free // GB} GB free in {cache.root}"
    if free < max(GB, (pairs - len(cache.names(venv.KIND))) * ORDINARY_BUILD_SIZE):
        raise SetupError(f"{found}, and a pair can take 7 GB. Run `npumatrix clean`, or move NPUMATRIX_CACHE.")
    return found


def _leases() -> str:
    try:
        with lease_ports():
            return str(lock_folder())
    except OSError as error:
        raise SetupError(f"{error}. Give that folder mode 1777, or set NPUMATRIX_LEASES for every user.") from None


def _chips(station: Machine) -> str:
    chips, pool = station.host.chips, station.pool
    lines = [f"card {c.card}, physical {c.physical}, runtime {c.runtime}: {c.name}, {pool.state(c)}" for c in chips]
    if all(map(pool.unfit, chips)):
        raise SetupError("\n".join(["no chip is healthy. Ask the host's administrator.", *lines]))
    return "\n".join(lines)


def _driver() -> str:
    if not (version := ascend_host.driver_version()):
        raise SetupError(f"no version in {ascend_host.driver_folder()}/version.info. In a container, mount that file.")
    return version


def _plain_path(cache: Cache) -> str:
    if not re.fullmatch(r"[\w./-]+", str(cache.root)):
        raise SetupError(f"CANN documents no spaces or signs in its paths, as in {cache.root}. Move NPUMATRIX_CACHE.")
    return "fit for CANN's work folders"


def _cann(scripts: tuple[str, ...]) -> str:
    cann = venv.source_cann(scripts)
    return f"{cann.version}, from {' and '.join(cann.scripts)}"


def _probe(config: Config, recipe: Recipe, station: Machine, cache: Cache) -> str:
    setting = JobSetting(recipe, config.env[recipe.name], Suite(source="-", tests=["."]), cache.scratch() / "none")
    with station.allocate(setting, lambda events: None) as seat:
        return f"chip {seat.chips[0].physical} computed the right result"
