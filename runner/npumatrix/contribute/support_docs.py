"""Reading torch_npu's support docs, and comparing a table with them."""

import html
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from npumatrix.verdict.table import Cell

FOLDERS = ("docs/zh/api/native_api", "docs/zh/native_apis")
ANY_HARDWARE = ""
# API -> hardware -> whether it is supported there.
Support = dict[str, dict[str, bool]]

_NAME = r"[A-Za-z_][\w.]*"
_SECTION = re.compile(rf"#{{2,}} (?:class )?({_NAME})(?:\(.*\))?")
_MEMBER = re.compile(r"> (\w+)(?:\(.*\))?")
_ORIGINAL = re.compile(rf"原生文档[:：] ?\[({_NAME})[^]]*\]\((.*?)\)")
_STATEMENT = re.compile(r"是否支持[:：] ?([是否])(.*)")
_ROW = re.compile(r"\| ?(.+?) ?\| ?([是否✔✓√✘✗×])")
_LINKED = re.compile(r"\[(.+?)\]\(.*?\)")
_HARDWARE = {"A2": r"910B", "A3": r"Ascend910\b|910C", "950": r"950", "Atlas 训练": r"910A"}


class Finding(NamedTuple):
    env: str
    api: str
    problem: str


def folder_for(root: Path, torch: str) -> Path | None:
    name = "pytorch_" + torch.partition("+")[0].replace(".", "-")
    return next(filter(Path.is_dir, (root / parent / name for parent in (*FOLDERS, "."))), None)


def read(folder: Path) -> Support:
    support: Support = {}
    for page in sorted(folder.rglob("*.md")):
        for api, hardware, supported in _entries(page.read_text(encoding="utf-8-sig", errors="replace")):
            support.setdefault(api, {}).update({} if supported is None else {hardware: supported})
    return support


def _entries(page: str) -> Iterator[tuple[str, str, bool | None]]:
    section = api = ""
    for line in map(_plain, page.splitlines()):
        if line.startswith("#"):
            section = api = _qualified(found[1]) if (found := _SECTION.fullmatch(line)) and "." in found[1] else ""
        elif section and (found := _MEMBER.fullmatch(line)):
            api = f"{section}.{found[1]}"
        elif found := _ORIGINAL.match(line):
            # Short titles such as Optimizer.step are spelled out in their link.
            in_link = re.findall(rf"torch\.{_NAME}", found[2].replace(".html", ""))
            api = next((name for name in in_link if name.endswith(f".{found[1]}")), _qualified(found[1]))
            yield api, ANY_HARDWARE, None
        elif api and (found := _STATEMENT.match(line)):
            yield api, ANY_HARDWARE, found[1] == "是"
            if "不支持" in found[2]:
                yield api, found[2].partition("不支持")[2], False
        elif found := _ROW.match(line):
            subject, supported = _LINKED.sub(r"\1", found[1]), found[2] in "是✔✓√"
            if re.fullmatch(_NAME, subject):
                yield _qualified(subject), ANY_HARDWARE, supported
            elif api:
                yield api, subject, supported


def _plain(line: str) -> str:
    return " ".join(html.unescape(re.sub(r"</?[a-z][^>]*>|\*\*|\\|_`|`_|`", "", line)).split())


def _qualified(name: str) -> str:
    return f"torch.{name}" if name.startswith("Tensor.") else name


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
    family = next((family for family, pattern in _HARDWARE.items() if re.search(pattern, chips)), None)
    return next((ok for hardware, ok in entry.items() if family and family in hardware), entry.get(ANY_HARDWARE))
