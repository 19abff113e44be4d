"""Filling a venv with uv, on the host or in a container."""

import platform
import shutil
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from npumatrix.base import tools
from npumatrix.base.errors import SetupError
from npumatrix.base.language import for_reader
from npumatrix.base.text import headline
from npumatrix.config.models import version_of
from npumatrix.devices import Cann
from npumatrix.envs import downloads, mirrors, needs
from npumatrix.envs.facts import EnvironmentFacts, UnmetNeed
from npumatrix.envs.pip import Pip
from npumatrix.envs.recipe import CPU_INDEX, SUPPORTED_PYTEST, Recipe, package_name, torch_index
from npumatrix.messages import devices as messages

GB = 1 << 30
ORDINARY_BUILD_SIZE = 7 * GB
# Before this, the ordinary index has the CPU build for aarch64.
_FIRST_CUDA_BUILD_FOR_ARM = Version("2.11.0.dev0")


@dataclass(frozen=True)
class _Torch:
    """The torch that was installed."""

    # Which build it is, and why.
    build: str = ""
    requirement: str = ""
    # The options with which its CPU build was found.
    options: Sequence[str] = ()


def install(recipe: Recipe, cann: Cann | None, pip: Pip, scratch: Path, say: tools.Say) -> EnvironmentFacts:
    """Install a recipe's packages. `scratch` is a folder that has the same path wherever uv runs."""
    requirements = recipe.requirements(cann)
    arguments = [*_excluding(recipe.unwanted, scratch), *requirements]
    for requirement in filter(downloads.is_replaceable, requirements):
        arguments.append(f"--refresh-package={package_name(requirement)}")
    if recipe.wheels_in_folders:
        arguments.append("--refresh-package=torch-npu")  # uv takes the same version for the same wheel

    # uv would keep an unpacked copy of every night's wheel for good. It does not unpack one that is installed already.
    local_wheels = [path for path in requirements if path.startswith("/") and path.endswith(".whl")]
    if local_wheels:
        pip.install("--no-deps", "--no-cache", *local_wheels).checked("installing packages")

    torch = _Torch()
    if recipe.torch:
        torch = _install_with_torch(recipe, arguments, pip, scratch, say)
    else:
        pip.install(*arguments).checked("installing packages")
    unmet = _install_needs(recipe, cann, torch, pip, scratch, say)
    facts = EnvironmentFacts(packages=pip.installed(), torch_build=torch.build, unmet=tuple(unmet))
    _require_versions(recipe, facts)
    return facts


def _excluding(packages: Sequence[str], scratch: Path) -> list[str]:
    """Return the options that keep uv from touching these packages, whatever asks for them."""
    if not packages:
        return []
    listing = scratch / f"without-{'-'.join(packages)}.txt"
    listing.write_text("\n".join(packages))
    return ["--excludes", listing.as_uri()]


def _install_with_torch(recipe: Recipe, arguments: Sequence[str], pip: Pip, scratch: Path, say: tools.Say) -> _Torch:
    ordinary = f"torch=={Version(recipe.torch).public}"
    cpu_build = f"{ordinary}+cpu"
    obstacle = "NPUMATRIX_TORCH_INDEX is none"
    for options in _places_of_cpu_build(recipe.project):
        # Only torch is taken from there.
        output = pip.install("--no-deps", *options, cpu_build)
        if output.status == 0:
            pip.install(cpu_build, *arguments).checked("installing packages")
            return _Torch("CPU build", cpu_build, options)
        if torch_index() != "none":
            obstacle = f"the CPU index failed ({headline(' '.join(output.stderr.split()))})"

    build = f"ordinary build, with an override, because {obstacle}"
    if platform.machine() == "aarch64" and Version(recipe.torch) < _FIRST_CUDA_BUILD_FOR_ARM:
        size = GB
        say(
            for_reader(
                "{name}: torch is the {build}. On this host it is a CPU build too", name=recipe.name, build=build
            )
        )
    elif recipe.torch_npu and recipe.backend.needs_cpu_build(version_of(recipe.torch_npu)):
        raise SetupError(messages.CPU_BUILD_NEEDED(torch_npu=version_of(recipe.torch_npu), obstacle=obstacle))
    else:
        size = ORDINARY_BUILD_SIZE
        say(
            for_reader(
                "{name}: torch is the {build}. It includes CUDA's libraries, which take 5-7 GB for each pair",
                name=recipe.name,
                build=build,
            )
        )
    # torch_npu asks for torch==X+cpu, which the ordinary index does not have.
    override = scratch / "override.txt"
    override.write_text(ordinary)
    with _disk.room_for(size, scratch):
        pip.install("--override", override.as_uri(), ordinary, *arguments).checked("installing packages")
    return _Torch(build, ordinary)


def _places_of_cpu_build(project: Path) -> Iterator[list[str]]:
    """Yield uv's options for each place that may have torch's CPU build."""
    index = torch_index()
    if mirrors.has_extra_sources(project):
        yield []
    if index not in ("none", CPU_INDEX):
        # Many mirrors of these wheels are a flat folder rather than an index.
        yield ["--find-links", index]
    if index != "none":
        yield ["--index", index]


def _install_needs(
    recipe: Recipe, cann: Cann | None, torch: _Torch, pip: Pip, scratch: Path, say: tools.Say
) -> list[UnmetNeed]:
    wanted = recipe.open_needs()
    if not wanted:
        return []
    for file, indexes in dict.fromkeys((need.file, need.indexes) for need in wanted):
        unused = for_reader(", but not from {indexes}, which it names", indexes=", ".join(indexes)) if indexes else ""
        say(
            for_reader(
                "{name}: installing the packages of {file} from this host's indexes{unused}",
                name=recipe.name,
                file=file,
                unused=unused,
            )
        )
    # Without torch_npu, torch needs no override, so a package that was built for another torch is refused.
    fixed = [*_excluding([*recipe.unwanted, "torch-npu"], scratch), *recipe.requirements(cann)]
    if torch.requirement:
        fixed.append(torch.requirement)
    return needs.install(wanted, pip, fixed, torch.options)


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
