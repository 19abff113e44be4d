"""Hides the suite's own work from npumatrix's observer, which follows calls through Python's profile hook."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def unobserved() -> Iterator[None]:
    """Take the hook off for a block.

    Copying inputs and computing references is no evidence about any API, and watching it would triple its cost.
    """
    hook = sys.getprofile()
    sys.setprofile(None)
    try:
        yield
    finally:
        sys.setprofile(hook)
