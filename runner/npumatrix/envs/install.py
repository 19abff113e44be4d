"""Filling a venv with uv, on the host or in a container."""

import json
import platform
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from npumatrix.base import tools
from npumatrix.base.errors import SetupError
from npumatrix.base.text import headline
from npumatrix.config.models import version_of
from npumatrix.devices import Cann
from npumatrix.envs import downloads, mirrors
from npumatrix.envs.facts import EnvironmentFacts
from npumatrix.envs.recipe import CPU_INDEX, SUPPORTED_PYTEST, Recipe, package_name, torch_index
from npumatrix.messages import devices as messages

# Runs uv with these arguments, where the venv is.
Uv = Callable[[Sequence[str]], tools.Output]
GB = 1 << 30
ORDINARY_BUILD_SIZE = 7 * GB
# Before this, the ordinary index has the CPU build for aarch64.
_FIRST_CUDA_BUILD_FOR_ARM = Version("2.11.0.dev0")


def uv_binary() -> str:
    from uv import find_uv_bin

    try:
        return find_uv_bin()
    except FileNotFoundError:
        return shutil.which("uv") or "uv"


class Pip:
    """`uv pip`, for one venv, with the user's indexes."""

    def __init__(self, uv: Uv, venv: Path, project: Path) -> None:
        self._uv = uv
        self._python = ["--python", str(venv / "bin/python")]
        self._indexes = mirrors.index_options(project)

    def install(self, *arguments: str) -> tools.Output:
        return self._uv(["pip", "install", *self._python, *self._indexes, *arguments])

    def compile(self, *arguments: str) -> tools.Output:
        return self._uv(["pip", "compile", *self._python, *self._indexes, *arguments])

    def installed(self) -> tuple[str, ...]:
        """Return each package as name==version."""
        listing = self._uv(["pip", "list", *self._python, "--format=json"]).checked("listing packages")
        return tuple(f"{canonicalize_name(package['name'])}=={package['version']}" for package in json.loads(listing))


def install(recipe: Recipe, cann: Cann | None, uv: Uv, venv: Path, scratch: Path, say: tools.Say) -> EnvironmentFacts:
    """Install a recipe's packages. `scratch` is a folder that has the same path wherever `uv` runs."""
    pip = Pip(uv, venv, recipe.project)
    requirements = recipe.requirements(cann)
    arguments = list(requirements)
    for requirement in filter(downloads.is_replaceable, requirements):
        arguments.append(f"--refresh-package={package_name(requirement)}")

    # uv would keep an unpacked copy of every night's wheel for good. It does not unpack one that is installed already.
    local_wheels = [path for path in requirements if path.startswith("/") and path.endswith(".whl")]
    if local_wheels:
        pip.install("--no-deps", "--no-cache", *local_wheels).checked("installing packages")

    torch_build = ""
    if recipe.torch:
        torch_build = _install_with_torch(recipe, arguments, pip, scratch, say)
    else:
        pip.install(*arguments).checked("installing packages")
    facts = EnvironmentFacts(packages=pip.installed(), torch_build=torch_build)
    _require_versions(recipe, facts)
    return facts


def _install_with_torch(recipe: Recipe, arguments: Sequence[str], pip: Pip, scratch: Path, say: tools.Say) -> str:
    """Install torch and the rest, and return which build of torch that is."""
    ordinary = f"torch=={Version(recipe.torch).public}"
    cpu_build = f"{ordinary}+cpu"
    obstacle = _install_cpu_torch(cpu_build, pip, recipe.project)
    if not obstacle:
        pip.install(cpu_build, *arguments).checked("installing packages")
        return "CPU build"

    build = f"ordinary build, with an override, because {obstacle}"
    if platform.machine() == "aarch64" and Version(recipe.torch) < _FIRST_CUDA_BUILD_FOR_ARM:
        size = GB
        say(f"{recipe.name}: torch is the {build}. On this host it is a CPU build too")
    else:
        size = ORDINARY_BUILD_SIZE
        say(f"{recipe.name}: torch is the {build}. It includes CUDA's libraries, which take 5-7 GB for each pair")
    # torch_npu asks for torch==X+cpu, which the ordinary index does not have.
    override = scratch / "override.txt"
    override.write_text(ordinary)
    with _disk.room_for(size, scratch):
        pip.install("--override", override.as_uri(), ordinary, *arguments).checked("installing packages")
    return build


def _install_cpu_torch(cpu_build: str, pip: Pip, project: Path) -> str:
    """Take torch, and only torch, from the first place that has its CPU build. Return why that failed, if it did."""
    index = torch_index()
    attempts: list[list[str]] = []
    if mirrors.has_extra_sources(project):
        attempts.append([])
    if index not in ("none", CPU_INDEX):
        # Many mirrors of these wheels are a flat folder rather than an index.
        attempts.append(["--find-links", index])
    if index != "none":
        attempts.append(["--index", index])

    for options in attempts:
        output = pip.install("--no-deps", *options, cpu_build)
        if output.status == 0:
            return ""
    if index == "none":
        return "NPUMATRIX_TORCH_INDEX is none"
    return f"the CPU index failed ({headline(' '.join(output.stderr.split()))})"


class _Disk:
    """Lets large installs go side by side only while the disk has room for all of them."""

    def __init__(self) -> None:
        self._installs = 0
        self._changed = threading.Condition()

    @contextmanager
    def room_for(self, size: int, folder: Path) -> Iterator[None]:
        with self._changed:
            while (free := shutil.disk_usage(folder).free) < size * (self._installs + 1):
                if self._installs == 0:
                    raise SetupError(messages.DISK_TOO_FULL(needed=size // GB, folder=folder, free=f"{free / GB:.1f}"))
                self._changed.wait()
            self._installs += 1
        try:
            yield
        finally:
            with self._changed:
                self._installs -= 1
                self._changed.notify_all()


_disk = _Disk()


def _require_versions(recipe: Recipe, facts: EnvironmentFacts) -> None:
    wanted = {"pytest": SUPPORTED_PYTEST}
    if recipe.torch:
        wanted["torch"] = f"=={Version(recipe.torch).public}"
    if recipe.torch_npu:
        wanted["torch-npu"] = f"=={version_of(recipe.torch_npu)}"
    for name, specifier in wanted.items():
        installed = facts.version_of(name)
        if not installed or not SpecifierSet(specifier).contains(installed, prereleases=True):
            raise SetupError(messages.WRONG_VERSION(wanted=name + specifier, installed=installed or "none"))
