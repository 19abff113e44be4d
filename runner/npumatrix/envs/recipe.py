"""What goes into an environment."""

import os
import platform
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from npumatrix import files
from npumatrix.ascend.cann import Cann
from npumatrix.config.load import is_local_package
from npumatrix.config.models import Config
from npumatrix.store.events import Device

CPU_INDEX = "https://download.pytorch.org/whl/cpu"
SUPPORTED_PYTEST = ">=8.1"
# torch_npu and torch's test utilities import these without declaring them.
_UNDECLARED = ("numpy", "pyyaml", "setuptools")


@dataclass(frozen=True)
class Recipe:
    name: str
    device: Device
    isolation: str
    python: str
    image: str
    torch: str
    # A version, or the absolute path of a wheel.
    torch_npu: str
    # Requirements and absolute paths.
    packages: tuple[str, ...]
    set_env: tuple[str, ...]
    # Where uv looks for the user's settings.
    project: Path

    @classmethod
    def of(cls, config: Config, name: str, device: Device, isolation: str = "") -> "Recipe":
        env = config.env[name]

        def located(written: str) -> str:
            return str(config.path(written)) if is_local_package(written) else written

        return cls(
            name=name,
            device=device,
            isolation=isolation or env.isolation,
            python=str(config.path(env.python)) if "/" in env.python else env.python,
            image=env.image,
            torch=env.torch or "",
            torch_npu=located(env.torch_npu or ""),
            packages=tuple(map(located, env.packages)),
            set_env=tuple(str(config.path(script)) for script in env.set_env),
            project=config.file.parent,
        )

    @property
    def local_files(self) -> list[Path]:
        return [Path(package) for package in (self.torch_npu, *self.packages) if package.startswith("/")]

    def requirements(self, cann: Cann | None) -> list[str]:
        """Everything but torch."""
        wanted = list(self.packages)
        if self.torch_npu:
            wanted.append(self.torch_npu if self.torch_npu.startswith("/") else f"torch_npu=={self.torch_npu}")
        named = set(map(package_name, wanted))
        implied = [
            f"pytest{SUPPORTED_PYTEST}",
            *(_UNDECLARED if self.torch else ()),
            *(cann.python_needs if cann else ()),
        ]
        return list(dict.fromkeys([*wanted, *(extra for extra in implied if package_name(extra) not in named)]))

    def fingerprint(self, cann: Cann | None, interpreter: str) -> dict[str, Any]:
        return {
            "requirements": sorted(map(portable, self.requirements(cann))),
            "torch": self.torch,
            "torch index": files.digest(torch_index())[:8] if self.torch else "",
            "interpreter": interpreter,
            "architecture": platform.machine(),
            "CANN": cann.version if cann else "",
        }


def torch_index() -> str:
    return os.environ.get("NPUMATRIX_TORCH_INDEX") or CPU_INDEX


def package_name(requirement: str) -> str:
    if requirement.startswith("/"):
        return canonicalize_name(Path(requirement).name.partition("-")[0])
    return canonicalize_name(re.split(r"[^\w.-]", requirement.strip())[0])


def portable(requirement: str) -> str:
    """The same on every host, and free of credentials: a file stands for its content, a URL for its hash."""
    path = Path(requirement)
    if "://" in requirement:
        return f"{package_name(requirement)}@{files.digest(requirement)[:16]}"
    if not path.is_absolute():
        return requirement
    if path.is_file():
        return f"{path.name}@{files.file_digest(path)[:16]}"
    inside = files.walk(path, lambda folder: folder.name == "build" or folder.suffix == ".egg-info")
    return (
        f"{path.name}@{files.digest([(n, files.file_digest(path / n)) for n in inside if (path / n).is_file()])[:16]}"
    )
