"""Reads an entry's notes (限制与说明) for its dtypes and for a fallback to the CPU."""

import re
from typing import Literal

from npumatrix.support_docs.pages.entries import DTYPE_WORDS, DocsEntry, DtypeList, Span

_DTYPE_OF_WORD = {word: dtype for dtype, word in DTYPE_WORDS.items()} | {dtype: dtype for dtype in DTYPE_WORDS}
_WORD = rf"(?:{'|'.join(_DTYPE_OF_WORD)})(?![A-Za-z0-9_])"
_ANY_DTYPE = re.compile(rf"(?<![A-Za-z0-9_]){_WORD}")
# A list counts only at the start of a note. Further on, it is under some condition.
_DTYPE_LIST = re.compile(
    rf"""
    \s*(?:-\s+)?
    (?P<hardware>(?:<term>[^<]*</term>[、/，]?)*)[:：]?\s*
    (?P<argument>`?[A-Za-z_]+`?(?:、`\w+`)*)?
    (?P<verb>仅支持|额外支持|不支持|支持)\s*
    (?P<dtypes>{_WORD}(?:\s*[，,、和]\s*{_WORD})*)
    """,
    re.VERBOSE,
)
# The sentence ends, or a new clause begins. A comma before a Latin word continues the list.
_END_OF_LIST = re.compile(r"\s*(?:数据)?(?:类型)?\s*(?:$|[。；;.]|[，,]\s*(?:$|[`\u4e00-\u9fff]))")
_KINDS: dict[str, Literal["only", "also", "not"]] = {
    "仅支持": "only",
    "支持": "only",
    "额外支持": "also",
    "不支持": "not",
}
_FALLBACK = re.compile(r"(?<!不)(?<!不会)回退[至到]\s*CPU", re.IGNORECASE)
_BREAK = re.compile(r"<br ?/?>|\n|\Z")


def read_notes(entry: DocsEntry, text: str, span: Span) -> None:
    """Add to an entry what the notes in a stretch of its page say."""
    entry.notes = span
    start = span.start
    for note_end in _BREAK.finditer(text, *span):
        _read_note(entry, text, Span(start, note_end.start()))
        start = note_end.end()


def _read_note(entry: DocsEntry, text: str, span: Span) -> None:
    if _FALLBACK.search(text, *span):
        entry.falls_back = True
    found = _DTYPE_LIST.match(text, *span)
    if found is None or (found["verb"] == "不支持" and not found["hardware"]):
        if _ANY_DTYPE.search(text, *span):
            entry.has_dtype_prose = True
        return
    dtypes = tuple(_DTYPE_OF_WORD[word] for word in _ANY_DTYPE.findall(found["dtypes"]))
    kind, where = _KINDS[found["verb"]], Span(*found.span("dtypes"))
    is_qualified = not _END_OF_LIST.match(text, where.end, span.end)
    entry.dtype_lists.append(DtypeList(found["hardware"], kind, found["argument"] or "", dtypes, where, is_qualified))
