"""The installed torch_npu: where it came from, and the repair of its known faults."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol
from urllib.parse import unquote

import tomli
from msgspec.structs import replace
from packaging.utils import parse_wheel_filename

from npumatrix.base import files
from npumatrix.envs.facts import EnvironmentFacts
from npumatrix.envs.pip import Pip
from npumatrix.envs.recipe import Recipe, local_path


class SitePackages(Protocol):
    """The installed files of an environment that is being built, by their relative paths."""

    def read(self, path: str) -> bytes | None: ...

    def write(self, path: str, content: bytes) -> None: ...


@dataclass(frozen=True)
class _Repair:
    file: str
    broken: bytes
    fixed: bytes


# The names are those of the key `repairs`.
_REPAIRS = {
    # In 2.12.0rc1, torch_npu._apply_patches is another function than the one that transfer_to_npu means.
    "transfer-to-npu": _Repair(
        "torch_npu/contrib/transfer_to_npu.py",
        broken=b" torch_npu._apply_patches(",
        fixed=b" torch_npu._init.patches.monkey_patches._apply_patches(",
    ),
}
# Only the wheels that have this file have that fault.
_HOME_OF_THE_MEANT_FUNCTION = "torch_npu/_init/patches/monkey_patches.py"


def finish(facts: EnvironmentFacts, recipe: Recipe, site: SitePackages, pip: Pip, scratch: Path) -> EnvironmentFacts:
    """Make the recipe's repairs, and return the facts with those and with the wheel's origin."""
    version = facts.version_of("torch-npu")
    if not version:
        return facts
    _drop_cuda_check_of_torchvision(site)
    return replace(
        facts,
        torch_npu_commit=_commit(site),
        torch_npu_sha256=_sha256(version, site, pip, scratch),
        repairs=tuple(name for name in recipe.repairs if _repair(_REPAIRS[name], site)),
    )


def _repair(repair: _Repair, site: SitePackages) -> bool:
    """Return whether the wheel had the fault. One that does not is left as it is."""
    content = site.read(repair.file)
    if content is None or repair.broken not in content or site.read(_HOME_OF_THE_MEANT_FUNCTION) is None:
        return False
    site.write(repair.file, content.replace(repair.broken, repair.fixed))
    return True


def _drop_cuda_check_of_torchvision(site: SitePackages) -> None:
    """Let torchvision's ordinary build load as its CPU build does. It rejects the CUDA that transfer_to_npu claims."""
    file, check = "torchvision/extension.py", b"if t_major != tv_major:"
    if (content := site.read(file)) and check in content:
        site.write(file, content.replace(check, b"if False:"))


def _commit(site: SitePackages) -> str:
    version_file = site.read("torch_npu/version.py") or b""
    found = re.search(rb"""^git_version\s*=\s*['"]([0-9a-f]{7,64})['"]""", version_file, re.MULTILINE)
    return found[1].decode() if found else ""


def _sha256(version: str, site: SitePackages, pip: Pip, scratch: Path) -> str:
    """Return the digest of the wheel's file, or nothing if it came from somewhere that does not tell."""
    metadata = f"torch_npu-{version}.dist-info"
    if origin := site.read(f"{metadata}/direct_url.json"):
        url = json.loads(origin)["url"]
        if path := local_path(url):
            return files.file_digest(path) if path.is_file() else ""
        requirement = f"torch_npu @ {url}"
    else:
        requirement = f"torch_npu=={version}"

    # uv keeps no wheel's file, but tells the digests that its index gives.
    request = scratch / "torch_npu.in"
    request.write_text(requirement)
    output = pip.compile("--no-deps", "--format=pylock.toml", str(request))
    if output.status:
        return ""
    (package,) = tomli.loads(output.stdout)["packages"]
    if "archive" in package:
        return str(package["archive"].get("hashes", {}).get("sha256", ""))
    installed_tags = re.findall(r"^Tag: (\S+)", (site.read(f"{metadata}/WHEEL") or b"").decode(), re.MULTILINE)
    return _digest_among(package.get("wheels", []), installed_tags)


def _digest_among(wheels: list[dict[str, object]], installed_tags: list[str]) -> str:
    """Return the digest of the wheel that was installed, among those that a lock file lists."""
    for wheel in wheels:
        location = str(wheel.get("url") or wheel.get("path"))
        *_, tags = parse_wheel_filename(unquote(location.rpartition("/")[2]))
        # A wheel may have been renamed for another platform after it was built.
        if len(wheels) > 1 and set(installed_tags).isdisjoint(map(str, tags)):
            continue
        if path := local_path(location):
            return files.file_digest(path)
        hashes = wheel.get("hashes")
        if isinstance(hashes, dict):
            return str(hashes.get("sha256", ""))
    return ""
