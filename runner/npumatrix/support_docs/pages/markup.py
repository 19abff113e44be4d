"""Writes pieces of the docs in their own format."""

import html
from collections.abc import Sequence

from npumatrix.support_docs.pages.entries import DTYPE_WORDS
from npumatrix.support_docs.pages.hardware import Hardware

FALLBACK_NOTE = "可能回退至CPU执行"
NOTES_LABEL = "**限制与说明**："
# Each way in which the docs write yes and no.
_MARKS = (("✔", "✘"), ("是", "否"), ("&#10004;", "&#10007;"), ("✓", "✗"), ("√", "×"))


def mark(supported: bool, like: str = "✔") -> str:
    """Return a mark in the style of an existing one."""
    yes, no = next((pair for pair in _MARKS if like in pair), _MARKS[0])
    return yes if supported else no


def is_mark(text: str) -> bool:
    """Return whether a text is a mark and nothing else."""
    plain = html.unescape(text).removesuffix("\ufe0f")
    return any(plain in pair for pair in _MARKS)


def hardware_row(hardware: Hardware, supported: bool) -> str:
    return f"| <term>{hardware.title}</term> | {mark(supported)} |"


def dtype_words(dtypes: Sequence[str]) -> str:
    return "，".join(DTYPE_WORDS[dtype] for dtype in dtypes)


def dtype_note(api: str, dtypes: Sequence[str], *, in_row: bool, only_for: Hardware | None = None) -> str:
    note = f"支持{dtype_words(dtypes)}"
    if not in_row:
        note = f"`{_main_argument(api)}`仅{note}"
    if only_for:
        note = f"<term>{only_for.title}</term>：{note}"
    return note


def bullets(notes: Sequence[str]) -> str:
    return "".join(f"- {note}\n" for note in notes)


def notes_paragraph(notes: Sequence[str]) -> str:
    if len(notes) == 1:
        return NOTES_LABEL + notes[0]
    return f"{NOTES_LABEL}\n\n{bullets(notes)}".rstrip()


def section(api: str, link: str, hardware_line: str, notes: Sequence[str], *, is_member: bool) -> str:
    """Return a whole section. Its table names only the hardware that was measured, as the docs' preface promises."""
    paragraphs = [_title(api, is_member), '<div style="margin-left: 2em">']
    if link:
        paragraphs.append(f"**原生文档**：[{_short_name(api)}]({link})")
    paragraphs += ["**支持情况**：", f"| 硬件 | 是否支持 |\n| ---- | :----: |\n{hardware_line}"]
    if notes:
        paragraphs.append(notes_paragraph(notes))
    return "\n\n".join([*paragraphs, "</div>"])


def row(api: str, supported: bool, notes: Sequence[str], *, has_npu_form: bool) -> str:
    cells = [_short_name(api), mark(supported, "是"), "<br>".join(notes) or "-"]
    if has_npu_form:
        cells.insert(1, "-")
    return f"|{'|'.join(cells)}|"


def _title(api: str, is_member: bool) -> str:
    name = api.rpartition(".")[2]
    if is_member:
        return f'> <font size="3">{_escaped(name)}()</font>'
    if name[0].isupper():
        return f"### <code><i>class</i></code> {api}"
    return f"### {_escaped(api)}"


def _short_name(api: str) -> str:
    return _escaped(api.removeprefix("torch.") if api.startswith("torch.Tensor.") else api)


def _escaped(name: str) -> str:
    """Keep Markdown from reading `__add__` as bold."""
    return name.replace("__", r"\_\_")


def _main_argument(api: str) -> str:
    if api.startswith("torch.Tensor."):
        return "self"
    if api.startswith("torch.optim."):
        return "params"
    return "input"
