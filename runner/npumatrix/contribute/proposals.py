"""Proposes the APIs that some test files are about."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from npumatrix.base import files, tools
from npumatrix.base.errors import UsageError
from npumatrix.plan.choosing.entries import is_test_file
from npumatrix.subjects import plumbing, syntax
from npumatrix.subjects.inference import Inference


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
            subjects, others = subjects_and_others(tree, file.name)
            yield Proposal(file, subjects, [api for api in others if not plumbing.is_everyday(api)])


def _test_files(folder: Path) -> list[Path]:
    found = [folder / name for name in filter(is_test_file, files.walk(folder)) if (folder / name).is_file()]
    if not found:
        raise UsageError(
            "{folder} holds no test file. A test file must be named test_*.py or *_test.py.", folder=folder
        )
    return found


def subjects_and_others(tree: ast.Module, file: str) -> tuple[dict[str, str], list[str]]:
    """Return the APIs that a file is about, each with why that seems so, and the others that it uses."""
    inference = Inference(tree, file)
    subjects = inference.subjects()
    reasons = dict.fromkeys(inference.documented, "in the docstring")
    for test, apis in subjects.by_test:
        for api in apis:
            reasons.setdefault(api, f"named by {test}")
    others = [api for api in inference.used() if api not in subjects.apis]
    return {api: reasons[api] for api in subjects.apis}, others
