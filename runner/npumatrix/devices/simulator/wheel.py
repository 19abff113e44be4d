"""Reads from an installed torch and torch_npu what the simulator must be built against."""

import re
from dataclasses import dataclass
from pathlib import Path

from npumatrix.base import files, tools

# The parts of site-packages that building the simulator reads.
NEEDED_FOLDERS = ("torch/include", "torch_npu", "torchgen/packaged/ATen/native")

_CANN_SYMBOL = re.compile(r"acl|rt[A-Z]|Msprof|Hccl|_ZN2ge|_ZNK2ge")


@dataclass(frozen=True)
class Wheel:
    """A torch_npu and its torch, as they lie in site-packages."""

    site_packages: Path

    @property
    def main_library(self) -> Path:
        return self.site_packages / "torch_npu/lib/libtorch_npu.so"

    @property
    def headers(self) -> Path:
        return self.site_packages / "torch/include"

    def libraries(self) -> list[Path]:
        return sorted(self.site_packages.glob("torch_npu/**/*.so"))

    def identity(self) -> str:
        """Return a name for the native code. Wheels that differ only in their Python share one simulator."""
        sizes = [(library.name, library.stat().st_size) for library in self.libraries()]
        torch_version = self.site_packages / "torch/version.py"
        return files.digest([sizes, torch_version.exists() and files.file_digest(torch_version)])[:16]

    def cann_functions(self) -> list[str]:
        """Return the functions of CANN that the wheel links against."""
        wanted = symbols_of(self.libraries(), "--undefined-only")
        return sorted(filter(_CANN_SYMBOL.match, wanted))

    def uses_new_string_abi(self) -> bool:
        return any("__cxx11" in symbol for symbol in symbols_of([self.main_library], "--undefined-only"))

    def operator_names(self) -> list[str]:
        """Return the names of torch's aten operators, without their overloads."""
        declarations = self.site_packages / "torchgen/packaged/ATen/native/native_functions.yaml"
        return sorted(set(re.findall(r"^- func: (\w+)", declarations.read_text(), re.MULTILINE)))


def symbols_of(libraries: list[Path], which: str) -> set[str]:
    """Return the dynamic symbols that this option of nm selects."""
    listing = tools.run(["nm", "--dynamic", which, *libraries], timeout=120).checked("nm")
    return set(re.findall(r" [A-Za-z] (\w+)", listing))
