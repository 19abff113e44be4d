"""Moved to report.junit. This file goes once its callers have moved."""

import importlib
from collections.abc import Iterator

from npumatrix.store.run import Run


def junit(run: Run, env: str, banner: str) -> Iterator[str]:
    yield from importlib.import_module("npumatrix.report.junit").junit(run, env, banner)
