"""On which torch / torch_npu versions does this API work on the NPU?

import npumatrix

run = npumatrix.run("matrix.toml", envs=["2.7.1"])
failing = [cell.api for cell in run.cells if cell.status == "fail"]
"""

import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from npumatrix.api.reading import RunReport, diff, load_run
    from npumatrix.api.running import run
    from npumatrix.api.signing import signoff
    from npumatrix.api.triaging import triage
    from npumatrix.base.errors import NpumatrixError

__all__ = ["NpumatrixError", "RunReport", "diff", "load_run", "run", "signoff", "triage"]
__version__ = "0.2.0"

# Each is imported when it is first used, so that `--help` and shell completion stay quick.
_HOMES = {
    "NpumatrixError": "base.errors",
    "RunReport": "api.reading",
    "diff": "api.reading",
    "load_run": "api.reading",
    "run": "api.running",
    "signoff": "api.signing",
    "triage": "api.triaging",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return pkgutil.resolve_name(f"{__name__}.{_HOMES[name]}:{name}")
