"""What is known about an environment once it has been built."""

from collections.abc import ItemsView, Iterator, Mapping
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
        """Read stored facts, also in the released form, where each patch's report is a list."""
        reports = []
        for report in msgspec.convert(stored.get("patches", ()), list[object]):
            reports.append(Report.from_list(report) if isinstance(report, list) else report)
        return msgspec.convert({**stored, "patches": reports}, cls)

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

    def items(self) -> ItemsView[str, object]:
        return self._as_dict().items()

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __getitem__(self, name: str) -> object:
        return self._as_dict()[name]

    def get(self, name: str, default: object = None) -> object:
        return self._as_dict().get(name, default)

    def _as_dict(self) -> dict[str, object]:
        patches = [report.as_list() for report in self.patches]
        return self.to_json() | {"packages": list(self.packages), "patches": patches}
