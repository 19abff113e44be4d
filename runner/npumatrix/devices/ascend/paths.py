"""Where Ascend's software is looked for."""

import os
from pathlib import Path


def host_path(path: str) -> Path:
    """Return an absolute path of CANN, the driver or a device node, moved below NPUMATRIX_SYSROOT if that is set."""
    return Path(os.environ.get("NPUMATRIX_SYSROOT") or "/", path.lstrip("/"))
