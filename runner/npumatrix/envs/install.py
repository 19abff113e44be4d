"""Filling a venv with uv, on the host or in a container."""

import json
import platform
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from npumatrix import tools
from npumatrix.ascend.cann import Cann
from npumatrix.config.models import version_of
from npumatrix.envs.recipe import SUPPORTED_PYTEST, Recipe, torch_index
from npumatrix.errors import SetupError
from npumatrix.text import headline

Uv = Callable[[Sequence[str]], tools.Output]
GB = 1 << 30
ORDINARY_BUILD_SIZE = 7 * GB

_large_installs = 0
_disk = threading.Condition()


def uv_binary() -> str:
    from uv import find_uv_bin

    try:
        return find_uv_bin()
    except FileNotFoundError:
        return shutil.which("uv") or "uv"


def install(recipe: Recipe, cann: Cann | None, uv: Uv, venv: Path, scratch: Path, say: tools.Say) -> dict[str, Any]:
    """Returns the facts to record. `scratch` has the same path wherever `uv` runs."""

    def pip(command: str, *arguments: str) -> tools.Output:
        return uv(["pip", command, "--python", str(venv / "bin/python"), *arguments])

    requirements, build = recipe.requirements(cann), ""
    if not recipe.torch:
        pip("install", *requirements).checked("installing packages")
    elif not (obstacle := _install_cpu_torch(recipe, pip)):
        build = "CPU build"
        pip("install", f"torch=={Version(recipe.torch).public}+cpu", *requirements).checked("installing packages")
    else:
        # torch_npu asks for torch==X+cpu, which the ordinary index does not have.
        pin = f"torch=={Version(recipe.torch).public}"
        build = f"ordinary build, with an override, because {obstacle}"
        large = platform.machine() != "aarch64" or Version(recipe.torch) >= Version("2.11.0.dev0")
        size = "It brings CUDA's libraries: 5-7 GB a pair" if large else "On this host it is a CPU build too"
        say(f"{recipe.name}: torch is the {build}. {size}")
        (scratch / "override.txt").write_text(pin)
        with _room(ORDINARY_BUILD_SIZE if large else GB, scratch):
            pip("install", "--override", (scratch / "override.txt").as_uri(), pin, *requirements).checked(
                "installing packages"
            )
    listed = json.loads(pip("list", "--format=json").checked("listing packages"))
    installed = {str(canonicalize_name(package["name"])): package["version"] for package in listed}
    _verify(recipe, installed)
    return {"packages": [f"{name}=={version}" for name, version in installed.items()], "torch_build": build}


def _install_cpu_torch(recipe: Recipe, pip: Callable[..., tools.Output]) -> str:
    """Take torch, and only torch, from the CPU index. Returns the obstacle, if there was one."""
    if torch_index() == "none":
        return "NPUMATRIX_TORCH_INDEX is none"
    output = pip("install", "--no-deps", "--index", torch_index(), f"torch=={Version(recipe.torch).public}+cpu")
    return f"the CPU index failed ({headline(' '.join(output.stderr.split()))})" if output.status else ""


@contextmanager
def _room(size: int, folder: Path) -> Iterator[None]:
    """Installs go side by side only while the disk has room for all of them."""
    global _large_installs
    with _disk:
        while (free := shutil.disk_usage(folder).free) < size * (_large_installs + 1):
            if not _large_installs:
                raise SetupError(
                    f"this torch needs up to {size // GB} GB, and {folder} has {free / GB:.1f} GB free. "
                    "Run `npumatrix clean`, move NPUMATRIX_CACHE, or point NPUMATRIX_TORCH_INDEX at a CPU index."
                )
            _disk.wait()
        _large_installs += 1
    try:
        yield
    finally:
        with _disk:
            _large_installs -= 1
            _disk.notify_all()


def _verify(recipe: Recipe, installed: dict[str, str]) -> None:
    wanted = {"pytest": SUPPORTED_PYTEST}
    if recipe.torch:
        wanted["torch"] = f"=={Version(recipe.torch).public}"
    if recipe.torch_npu:
        wanted["torch-npu"] = f"=={version_of(recipe.torch_npu)}"
    for name, specifier in wanted.items():
        if name not in installed or not SpecifierSet(specifier).contains(installed[name], prereleases=True):
            raise SetupError(
                f"{name}{specifier} is needed, but {installed.get(name, 'none')} was installed. Check packages."
            )
