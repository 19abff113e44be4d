"""Reading torch_npu's support docs, and comparing a table with them."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from npumatrix.support_docs import folders
from npumatrix.support_docs.entries import ANY_HARDWARE
from npumatrix.support_docs.hardware import hardware_of
from npumatrix.support_docs.reading import read_docs
from npumatrix.verdict.table import Cell

FOLDERS = folders.FOLDERS
# API -> hardware -> whether it is supported there.
Support = dict[str, dict[str, bool]]


class Finding(NamedTuple):
    env: str
    api: str
    problem: str


def folder_for(root: Path, torch: str) -> Path | None:
    return folders.version_folder(root, torch)


def read(folder: Path) -> Support:
    support: Support = {}
    for api, entries in read_docs(folder).apis.items():
        for entry in entries:
            for name in (api, entry.name):
                support.setdefault(name, {}).update({mark.hardware: mark.supported for mark in entry.marks})
    return support


def is_exempt(api: str) -> bool:
    private = any(part.startswith("_") and not part.endswith("__") for part in api.split("."))
    return private or not api.startswith("torch.")


def compare(cell: Cell, support: Support, chips: str) -> Finding | None:
    """`chips` is empty unless the cell comes from a run on the NPU."""
    if cell.api not in support:
        return Finding(cell.env, cell.api, "no entry")
    supported = _supported_on(support[cell.api], chips) if chips else None
    works = cell.status == "pass" and cell.proven and not cell.only_raises
    if supported and cell.status == "fail":
        return Finding(cell.env, cell.api, "listed as supported, but its tests fail")
    if supported and cell.status == "pass" and cell.proven and cell.only_raises:
        return Finding(cell.env, cell.api, "listed as supported, but its tests only show it raising")
    if supported is False and works:
        return Finding(cell.env, cell.api, "listed as unsupported, but its tests pass")
    return None


def _supported_on(entry: Mapping[str, bool], chips: str) -> bool | None:
    family = hardware_of(chips)
    for hardware, supported in entry.items():
        if family and family.is_named_in(hardware):
            return supported
    return entry.get(ANY_HARDWARE)
