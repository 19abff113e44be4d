"""What goes into an environment."""

import os
import platform
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion

from npumatrix import devices
from npumatrix.base import files
from npumatrix.base.cache import Fingerprint
from npumatrix.config.models import DEFAULT_IMAGE, Config
from npumatrix.config.names import is_local_package
from npumatrix.config.project import Project
from npumatrix.devices import Cann
from npumatrix.envs import downloads, mirrors
from npumatrix.sources.snapshots import Received
from npumatrix.store.events import Device

CPU_INDEX = "https://download.pytorch.org/whl/cpu"
SUPPORTED_PYTEST = ">=8.1"
# torch_npu and torch's test utilities import these without declaring them.
_UNDECLARED = ("numpy", "pyyaml", "setuptools")
# torchair imports pkg_resources, which later releases lack.
_TORCH_NPU_LIMITS = {"setuptools": "<82"}
# Raise it when environments that are already in a cache must be built again.
_LAYOUT = 3


@dataclass(frozen=True)
class Need:
    """A line of the file in which a source says what its tests need."""

    requirement: str
    # As SOURCE:FILE.
    file: str
    # The indexes that the file names. They are not used, but may explain why a package is not found.
    indexes: tuple[str, ...] = ()


@dataclass(frozen=True)
class WheelSource:
    """Where torch_npu's code is, and how to build its wheel."""

    # A repository with its ref, or a folder with none.
    location: str
    ref: str
    command: str
    # A glob for what the command leaves.
    wheel: str
    timeout: float
    variables: tuple[tuple[str, str], ...]
    # It is left out of a folder that holds it.
    results_folder: Path
    # On a Ray node, it stands for a location that only the driver has.
    received: Received | None = None

    @classmethod
    def of(cls, config: Config, name: str) -> "WheelSource | None":
        env = config.env[name]
        build = env.wheel_build
        if build is None:
            return None
        return cls(
            location=config.location_of(build.source, name),
            ref=config.ref_of(build.source, name) if config.source[build.source].git else "",
            command=build.build,
            wheel=build.wheel,
            timeout=build.timeout,
            variables=tuple(sorted(env.vars.items())),
            results_folder=Project(config.file).results_folder,
        )


@dataclass(frozen=True)
class Recipe:
    """An environment of the matrix, with its device chosen and its paths made absolute."""

    name: str
    device: Device
    isolation: str
    python: str
    # Empty for the default.
    image: str
    torch: str
    # A version, or the absolute path of a wheel.
    torch_npu: str
    # Requirements and absolute paths.
    packages: tuple[str, ...]
    set_env: tuple[str, ...]
    # Where uv looks for the user's settings.
    project: Path
    repairs: tuple[str, ...] = ()
    # Set instead of `torch_npu` until that wheel has been built.
    wheel_source: WheelSource | None = None
    # It is the environment in which such a wheel is built, and no test runs in it.
    is_builder: bool = False
    # What the source of a suite asks for, beyond the matrix.
    needs: tuple[Need, ...] = ()
    pass_env: tuple[str, ...] = ()

    @classmethod
    def of(cls, config: Config, name: str, device: Device, isolation: str = "") -> "Recipe":
        env = config.env[name]

        def absolute(written: str) -> str:
            return str(config.path(written))

        def located(package: str) -> str:
            return absolute(package) if is_local_package(package) else package

        return cls(
            name=name,
            device=device,
            isolation=isolation or env.isolation,
            python=absolute(env.python) if "/" in env.python else env.python,
            image=env.image or "",
            torch=env.torch or "",
            torch_npu=located(env.torch_npu or ""),
            packages=tuple(map(located, env.packages)),
            set_env=tuple(map(absolute, env.set_env)),
            project=config.file.parent,
            repairs=tuple(env.repairs),
            pass_env=tuple(env.pass_env),
            wheel_source=WheelSource.of(config, name),
        )

    @property
    def label(self) -> str:
        """Its name in the cache, where it must not displace the same environment with other needs."""
        return f"{self.name} with {self.needs[0].file}" if self.needs else self.name

    @property
    def backend(self) -> devices.Device:
        """The object that stands for `device`."""
        return devices.named(self.device)

    def base_image(self) -> str:
        """Return the image to build on. Ask on the machine that runs the tests, whose chips decide the default."""
        return self.image or DEFAULT_IMAGE.replace("-910b-", f"-{self.backend.image_family()}-")

    @property
    def on_npu(self) -> bool:
        """Whether tests take the NPU path, on real chips or on the simulator."""
        return self.backend.on_npu

    @property
    def set_env_on_host(self) -> tuple[str, ...]:
        """CANN's scripts, unless they are a container's."""
        return self.set_env if self.isolation == "venv" else ()

    @property
    def local_files(self) -> list[Path]:
        """The wheels and folders of this host that are installed."""
        named = filter(None, map(local_path, (self.torch_npu, *self.packages)))
        needed = filter(None, (local_path(need.requirement) for need in self.needs))
        return [*named, *filter(Path.exists, needed)]

    @property
    def wheels_in_folders(self) -> list[Path]:
        """The files that `find-links` has for this version of torch_npu. Unlike an index, a folder gets rebuilds."""
        if not self.torch_npu or local_path(self.torch_npu):
            return []
        # A request for a version takes its local builds too, such as 2.7.1+git1a2b3c.
        names = f"torch_npu-{self.torch_npu}[-+]*.whl"
        return sorted(wheel for folder in mirrors.wheel_folders(self.project) for wheel in folder.glob(names))

    @property
    def unwanted(self) -> list[str]:
        """The packages that are left out, although another asks for them."""
        # The ordinary build of torch brings NVIDIA's triton, which breaks torch_npu's inductor, and would overwrite
        # the files of triton-ascend.
        return ["triton"] if self.torch and "triton" not in map(package_name, self.packages) else []

    def with_copies(self, copies: Mapping[Path, Path]) -> "Recipe":
        """Return the recipe with each of its `local_files` replaced by its copy."""

        def moved(requirement: str) -> str:
            path = local_path(requirement)
            if path is None or path not in copies:
                return requirement
            if requirement.startswith("/"):
                return str(copies[path])
            url, _, _hash = downloads.url_in(requirement).partition("#")
            return requirement.replace(url, copies[path].as_uri())

        needs = tuple(replace(need, requirement=moved(need.requirement)) for need in self.needs)
        return replace(self, torch_npu=moved(self.torch_npu), packages=tuple(map(moved, self.packages)), needs=needs)

    def limits(self, cann: Cann | None) -> dict[str, str]:
        """Return the packages of which torch_npu or CANN takes only some versions, each with its specifier."""
        limits: dict[str, str] = {}
        if self.torch_npu:
            limits |= _TORCH_NPU_LIMITS
        if cann:
            limits |= cann.python_limits
        return limits

    def requirements(self, cann: Cann | None) -> list[str]:
        """Return everything to install but torch and the needs."""
        wanted = list(self.packages)
        if local_path(self.torch_npu):
            wanted.append(self.torch_npu)
        elif self.torch_npu:
            wanted.append(f"torch_npu=={self.torch_npu}")
        named = {package_name(requirement): requirement for requirement in wanted}

        implied = [f"pytest{SUPPORTED_PYTEST}"]
        if self.torch:
            implied += _UNDECLARED
        if cann:
            implied += cann.python_needs
        for requirement in implied:
            if package_name(requirement) not in named:
                wanted.append(requirement)

        # A limit adds to what the user asks for, and gives way only to a request that contradicts it.
        for package, specifier in self.limits(cann).items():
            if not _contradicts(named.get(package, package), specifier):
                wanted.append(package + specifier)
        return list(dict.fromkeys(wanted))

    def open_needs(self) -> list[Need]:
        """Return the needs that the matrix leaves open. Its pair, and any version that it asks for, come first."""
        settled = {package_name(package) for package in self.packages if not _is_bare_name(package)}
        settled.update(self.unwanted)
        if self.torch:
            settled.update(("torch", "torch-npu"))
        return [need for need in self.needs if package_name(need.requirement) not in settled]

    def fingerprint(self, cann: Cann | None, interpreter: str) -> Fingerprint:
        """Return everything that decides what a build of this recipe holds."""
        requirements = self.requirements(cann)
        in_folders = [portable(str(wheel)) for wheel in self.wheels_in_folders]
        return {
            "requirements": sorted(map(portable, requirements)),
            "needs": [portable(need.requirement) for need in self.open_needs()],
            "downloads": downloads.versions_behind(requirements) + in_folders,
            "torch": self.torch,
            "torch index": files.digest(torch_index())[:8] if self.torch else "",
            "repairs": sorted(self.repairs),
            "interpreter": interpreter,
            "architecture": platform.machine(),
            "CANN": cann.version if cann else "",
            "layout": _LAYOUT,
        }


def torch_index() -> str:
    return os.environ.get("NPUMATRIX_TORCH_INDEX") or CPU_INDEX


def package_name(requirement: str) -> str:
    """Return the canonical name of the package that a requirement, a path or a URL stands for."""
    if re.match(r"/|\w+://", requirement):
        file_name = Path(unquote(urlsplit(requirement).path)).name
        with suppress(InvalidWheelFilename, InvalidVersion):
            return parse_wheel_filename(file_name)[0]
        return canonicalize_name(file_name.partition("-")[0])
    return canonicalize_name(re.split(r"[^\w.-]", requirement.strip())[0])


def _is_bare_name(requirement: str) -> bool:
    return canonicalize_name(requirement.strip()) == package_name(requirement)


def local_path(requirement: str) -> Path | None:
    """Return the file or folder that a requirement names, by its absolute path or by a file: URL."""
    if requirement.startswith("/"):
        return Path(requirement)
    url = urlsplit(downloads.url_in(requirement))
    if url.scheme == "file":
        return Path(unquote(url.path))
    return None


def portable(requirement: str) -> str:
    """Return a name for a requirement that is the same on every host, and free of credentials.

    A file or folder stands for its content, and any other URL for its hash.
    """
    path = local_path(requirement)
    if path and path.is_file():
        return f"{path.name}@{files.file_digest(path)[:16]}"
    if path and path.is_dir():
        return f"{path.name}@{_folder_digest(path)[:16]}"
    if "://" in requirement:
        return f"{package_name(requirement)}@{files.digest(requirement)[:16]}"
    return requirement


def _folder_digest(folder: Path) -> str:
    def is_left_by_a_build(inner: Path) -> bool:
        return inner.name == "build" or inner.suffix == ".egg-info"

    digests = []
    for name in files.walk(folder, is_left_by_a_build):
        if (folder / name).is_file():
            digests.append((name, files.file_digest(folder / name)))
    return files.digest(digests)


def _contradicts(requirement: str, upper_limit: str) -> bool:
    """Return whether a requirement leaves no version below the limit. A path or a URL is taken as it is."""
    try:
        parsed = Requirement(requirement)
    except InvalidRequirement:
        return True
    if parsed.url:
        return True
    for clause in parsed.specifier:
        sets_a_minimum = clause.operator in ("==", "===", "~=", ">=", ">")
        if sets_a_minimum and not SpecifierSet(upper_limit).contains(clause.version.removesuffix(".*"), True):
            return True
    return False
