"""What is known about an environment once it has been built."""

from collections.abc import Mapping
from typing import Self

import msgspec

from npumatrix.sources.patching import Report


class EnvironmentFacts(msgspec.Struct, frozen=True):
    """Stored with the venv or image, so a new field needs a default."""

    # Each as name==version.
    packages: tuple[str, ...] = ()
    python: str = ""
    # Which build of torch it is, and why.
    torch_build: str = ""
    image: str = ""
    patches: tuple[Report, ...] = ()
    torch_npu_commit: str = ""
    torch_npu_sha256: str = ""
    repairs: tuple[str, ...] = ()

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

    # The released API gave the facts as a dict, so they can still be read like one.

    def keys(self) -> tuple[str, ...]:
        return self.__struct_fields__

    def __contains__(self, name: object) -> bool:
        return name in self.__struct_fields__

    def __getitem__(self, name: str) -> object:
        return self._as_dict()[name]

    def get(self, name: str, default: object = None) -> object:
        return self._as_dict().get(name, default)

    def _as_dict(self) -> dict[str, object]:
        patches = [report.as_list() for report in self.patches]
        return self.to_json() | {"packages": list(self.packages), "patches": patches}
