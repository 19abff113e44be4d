"""The builds of torch that the cache's environments hold, for questions that need no run."""

import json
import logging
import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from npumatrix.base import tools
from npumatrix.base.cache import Cache
from npumatrix.envs import venv
from npumatrix.inside import look_up

log = logging.getLogger(__name__)

_LONGEST_LOOK_UP = 300


@dataclass(frozen=True)
class InstalledTorch:
    python: Path
    packages: Path

    def missing(self, apis: Collection[str]) -> dict[str, str] | None:
        """Return the APIs that it lacks, each with the nearest name. None if it cannot be asked. This imports torch."""
        variables = {**os.environ, "TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}
        command: list[str | Path] = [self.python, "-I", "-B", look_up.__file__, *sorted(apis)]
        output = tools.run(command, variables=variables, timeout=_LONGEST_LOOK_UP)
        if output.status != 0:
            log.debug("%s could not look names up: %s", self.python, output.stderr)
            return None
        return dict(json.loads(output.stdout.splitlines()[-1]))


def can_look_up(api: str) -> bool:
    """What torch_npu adds cannot be imported without CANN."""
    return api.startswith("torch.") and "npu" not in api.replace("input", "") and "hccl" not in api.lower()


def torch_of_version(version: str | None, cache: Cache) -> InstalledTorch | None:
    return _by_version(cache).get(Version(Version(version).public)) if version else None


def absent_from_torch(apis: Collection[str], cache: Cache) -> set[str] | None:
    """Return the APIs that both the newest and the oldest torch lack, or None if there is no torch to ask."""
    absent = set(filter(can_look_up, apis))
    by_version = _by_version(cache)
    was_asked = False
    for version in sorted({max(by_version), min(by_version)} if by_version else (), reverse=True):
        if absent and (missing := by_version[version].missing(absent)) is not None:
            absent, was_asked = set(missing), True
    return absent if was_asked or not absent else None


def _by_version(cache: Cache) -> dict[Version, InstalledTorch]:
    found = {}
    for entry in cache.entries(venv.KIND):
        for metadata in entry.glob("venv/lib/python*/site-packages/torch-*.dist-info"):
            version = Version(metadata.stem.removeprefix("torch-"))
            found[Version(version.public)] = InstalledTorch(entry / "venv/bin/python", metadata.parent)
    return found
