"""What is known about an environment once it has been built."""

from collections.abc import Mapping
from typing import Self

import msgspec

from npumatrix.sources.patching import PatchReport


class UnmetNeed(msgspec.Struct, frozen=True):
    """A line of a source's requirements file that was not installed as it is written."""

    requirement: str
    file: str
    reason: str
    # The indexes that the file names, which were not used.
    indexes: tuple[str, ...] = ()
    has_other_version: bool = False


class EnvironmentFacts(msgspec.Struct, frozen=True):
    """Stored with the venv or image, so a new field needs a default."""

    # Each as name==version.
    packages: tuple[str, ...] = ()
    python: str = ""
    # Which build of torch it is, and why.
    torch_build: str = ""
    image: str = ""
    patches: tuple[PatchReport, ...] = ()
    torch_npu_commit: str = ""
    torch_npu_sha256: str = ""
    repairs: tuple[str, ...] = ()
    unmet: tuple[UnmetNeed, ...] = ()

    @classmethod
    def from_json(cls, stored: Mapping[str, object]) -> Self:
        return msgspec.convert(stored, cls)

    def to_json(self) -> dict[str, object]:
        return dict(msgspec.to_builtins(self))

    def version_of(self, package: str) -> str:
        """Return the installed version of the package with this canonical name, or nothing."""
        for installed in self.packages:
            name, _, version = installed.partition("==")
            if name == package:
                return version
        return ""
