"""Proposes the APIs that some test files are about, and checks that they exist."""

import json
import logging
import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from npumatrix.base import files, tools
from npumatrix.base.cache import Cache
from npumatrix.base.errors import UsageError
from npumatrix.contribute import usage
from npumatrix.envs import venv
from npumatrix.inside import look_up
from npumatrix.plan.choosing.entries import is_test_file
from npumatrix.subjects import plumbing, syntax

log = logging.getLogger(__name__)

_LONGEST_LOOK_UP = 300


@dataclass(frozen=True)
class Proposal:
    file: Path
    # Each subject, with why it seems to be one.
    subjects: dict[str, str]
    # Other APIs that the file uses, apart from plumbing.
    others: list[str]


def propose(paths: Sequence[Path], say: tools.Say) -> Iterator[Proposal]:
    """Yield a proposal for each file, and for each test file below each folder."""
    for path in paths:
        for file in _test_files(path) if path.is_dir() else [path]:
            tree = syntax.parse(file.read_bytes())
            if tree is None and file == path:
                raise UsageError("{file} is not valid Python. Fix its syntax, or name another file.", file=file)
            if tree is None:
                say(f"{file} is not valid Python, and was left out.")
                continue
            subjects, others = usage.propose(tree, file.name)
            yield Proposal(file, subjects, [api for api in others if not plumbing.is_everyday(api)])


def _test_files(folder: Path) -> list[Path]:
    found = [folder / name for name in filter(is_test_file, files.walk(folder)) if (folder / name).is_file()]
    if not found:
        raise UsageError(
            "{folder} holds no test file. A test file must be named test_*.py or *_test.py.", folder=folder
        )
    return found


def absent_from_torch(apis: Collection[str], cache: Cache) -> set[str] | None:
    """Return the APIs that the cached builds of torch lack, or None if there is no such build to ask."""
    # What torch_npu adds cannot be imported without CANN.
    absent = {api for api in apis if api.startswith("torch.") and "npu" not in api and "hccl" not in api.lower()}
    was_asked = False
    for python in _pythons_with_torch(cache):
        if not absent:
            break
        variables = {**os.environ, "TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}
        command: list[str | Path] = [python, "-I", "-B", look_up.__file__, *sorted(absent)]
        output = tools.run(command, variables=variables, timeout=_LONGEST_LOOK_UP)
        if output.status != 0:
            log.debug("%s could not look names up: %s", python, output.stderr)
            continue
        absent, was_asked = set(json.loads(output.stdout.splitlines()[-1])), True
    return absent if was_asked or not absent else None


def _pythons_with_torch(cache: Cache) -> list[Path]:
    """Return the interpreters of the newest and the oldest torch in the cache. Each costs an import of torch."""
    by_version = {}
    for entry in cache.entries(venv.KIND):
        for metadata in entry.glob("venv/lib/python*/site-packages/torch-*.dist-info"):
            by_version[Version(metadata.stem.removeprefix("torch-"))] = entry / "venv/bin/python"
    if not by_version:
        return []
    return list(dict.fromkeys([by_version[max(by_version)], by_version[min(by_version)]]))
