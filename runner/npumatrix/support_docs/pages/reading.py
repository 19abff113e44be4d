"""Reads the pages of the support docs into entries."""

import html
import re
from pathlib import Path

from npumatrix.base.errors import UsageError
from npumatrix.support_docs.pages.entries import ANY_HARDWARE, Docs, DocsEntry, Mark, Page, Span, decode
from npumatrix.support_docs.pages.names import NAME, full_name
from npumatrix.support_docs.pages.notes import read_notes

YES = "是✔✓√"
NO = "否✘✗×"

# These match a line without its markup.
_HEADING = re.compile(rf"#{{2,}} (?:class )?({NAME}\.{NAME})(?:\(.*\))?")
_MEMBER = re.compile(r"> ([A-Za-z_]\w*)(?:\(.*\))?", re.ASCII)
_LINK_TO_PYTORCH = re.compile(rf"原生文档[:：] ?\[({NAME})[^]]*\]\((.*?)\)")
_NPU_FORM = re.compile(rf"NPU ?形式名称[:：] ?({NAME})")
_API_CELL = re.compile(rf"\[?({NAME})(?:\(\))?(?:\]\((.*)\))?")
# These match a line as it is written.
_STATEMENT = re.compile(r"\W*是否支持\W*([是否])(.*)")
_NOTES_LABEL = re.compile(r"\W*限制与说明\**[:：]\**")
_CELL = re.compile(r"\|[ \t]*((?:\\.|[^|\\\r\n])*?)[ \t]*(?=\||\r?$)")
_LINE = re.compile(r"^\ufeff?(.*?)\r?$", re.MULTILINE)
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")
_MARKUP = re.compile(r"</?[a-z][^>]*>|\*\*|\\|_`|`_|`")


def read_docs(folder: Path) -> Docs:
    """Read the folder of one torch version."""
    pages = []
    for path in sorted(folder.rglob("*.md")):
        page = read_page(path, decode(path.read_bytes()))
        # A stray byte does no harm, but in another encoding none of the Chinese labels can be found.
        if not page.entries and _UNDECODED_BYTE.search(page.text):
            raise UsageError("{path} is not UTF-8, so its entries cannot be read. Save it as UTF-8.", path=path)
        pages.append(page)
    return Docs(pages)


def read_page(path: Path, text: str) -> Page:
    reader = _PageReader(text)
    for line in _LINE.finditer(text):
        if line[1]:
            reader.read_line(Span(*line.span(1)))
    reader.end_entry()
    return Page(path, text, reader.entries, reader.unread)


class _PageReader:
    """Follows a page line by line, and keeps track of which API the lines are about."""

    def __init__(self, text: str) -> None:
        self.entries: list[DocsEntry] = []
        self.unread: list[str] = []
        self._text = text
        self._heading = ""
        # The entry of the current section. A heading that gets neither a link nor a mark is only a title.
        self._entry: DocsEntry | None = None
        # The entry that each open <div> belongs to.
        self._divs: list[DocsEntry | None] = []
        self._notes: Span | None = None
        self._in_code = False

    def read_line(self, span: Span) -> None:
        line = self._text[span.start : span.end]
        if line.lstrip().startswith("```"):
            self._in_code = not self._in_code
        if self._in_code:
            return
        if line.startswith("#"):
            self._read_heading(_plain(line))
        elif line.startswith(">") and self._heading and (member := _MEMBER.fullmatch(_plain(line))):
            self._start_entry(f"{self._heading}.{member[1]}").layout = "member"
        elif line.startswith("<div"):
            self._divs.append(self._entry)
        elif line.startswith("</div"):
            self._close_div(span)
        elif self._notes:
            self._notes = Span(self._notes.start, span.end)
        elif line.lstrip().startswith("|"):
            self._read_row(span)
        else:
            self._read_field(line, span)
        if self._entry:
            self._entry.end = span.end

    def end_entry(self) -> None:
        if self._entry and self._notes:
            read_notes(self._entry, self._text, self._notes)
        if self._entry and (self._entry.link or self._entry.marks):
            self.entries.append(self._entry)
        self._entry = self._notes = None

    def _start_entry(self, name: str) -> DocsEntry:
        self.end_entry()
        self._entry = DocsEntry(name)
        return self._entry

    def _close_div(self, span: Span) -> None:
        self.end_entry()
        if self._divs and (owner := self._divs.pop()):
            owner.end = span.end

    def _read_heading(self, line: str) -> None:
        self.end_entry()
        self._heading = ""
        if heading := _HEADING.fullmatch(line):
            self._heading = full_name(heading[1])
            self._start_entry(self._heading)

    def _read_field(self, line: str, span: Span) -> None:
        """Read a line of the form "**label**：value"."""
        plain, entry = _plain(line), self._entry
        if link := _LINK_TO_PYTORCH.match(plain):
            if entry is None or entry.link:
                entry = self._start_entry("")
            if "." in link[1] or not entry.name:
                entry.name = full_name(link[1], link[2])
            entry.link = link[2]
        elif entry is None:
            return
        elif npu_form := _NPU_FORM.match(plain):
            entry.npu_form = npu_form[1]
        elif statement := _STATEMENT.match(self._text, *span):
            entry.marks.append(Mark(ANY_HARDWARE, statement[1] in YES, Span(*statement.span(1))))
            entry.marks_end = span.end
            if exceptions := statement[2].partition("不支持")[2]:
                entry.marks.append(Mark(_plain(exceptions), False, None))
        elif label := _NOTES_LABEL.match(self._text, *span):
            self._notes = Span(label.end(), span.end)

    def _read_row(self, span: Span) -> None:
        """Read a row of a table: an API and its mark, or some hardware and its mark."""
        spans = [Span(*cell.span(1)) for cell in _CELL.finditer(self._text, *span)]
        cells = [_plain(self._text[start:end]) for start, end in spans]
        column = _column_of_mark(cells)
        if column is None:
            self._note_unread_row(cells)
            return
        supported = cells[column] in YES
        if api := _API_CELL.fullmatch(cells[0]):
            entry = DocsEntry(full_name(api[1], api[2] or ""), layout="row", marks_end=span.end, end=span.end)
            entry.marks.append(Mark(ANY_HARDWARE, supported, spans[column]))
            entry.has_npu_form_cell = column > 1
            if entry.has_npu_form_cell and re.fullmatch(NAME, cells[1]):
                entry.npu_form = cells[1]
            if column + 1 < len(cells) and cells[column + 1]:
                read_notes(entry, self._text, spans[column + 1])
            self.entries.append(entry)
        elif self._entry:
            self._entry.marks.append(Mark(cells[0], supported, spans[column]))
            self._entry.marks_end = span.end

    def _note_unread_row(self, cells: list[str]) -> None:
        if api := cells and _API_CELL.fullmatch(cells[0]):
            self.unread.append(full_name(api[1], api[2] or ""))
        elif self._entry:
            self._entry.unread_rows += cells[:1]


def _column_of_mark(cells: list[str]) -> int | None:
    for column, cell in enumerate(cells):
        if column > 0 and len(cell) == 1 and cell in YES + NO:
            return column
    return None


def _plain(line: str) -> str:
    """Return a line as it reads, without its markup."""
    return " ".join(html.unescape(_MARKUP.sub("", line)).replace("\ufe0f", "").split())
