"""Reads an entry's notes (限制与说明) for its dtypes, its limits on inputs, and a fallback to the CPU."""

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
# The docs' words for each kind of input. Notes are free prose, so any mention is taken to state the limit.
_INPUT_WORDS = {
    "out": r"\bout\b",
    "resized": r"\bout\b",
    "aliased": r"同一个?\s*`?(tensor|张量)|内存重叠",
    "non-contiguous": r"连续|\bcontiguous\b",
    "offset": r"storage_offset|偏移",
    "expanded": r"\bexpand|(stride|步长)`?为0",
    "channels_last": r"channels_last|memory_format|NHWC",
    "empty": r"空\s*`?(tensor|张量|输入)|为空",
    "0-d": r"(?<!\d)0\s*维|零维|标量|[1-9]-\d维|维及以上",
    "size-1": r"(为|等于)\s*1(?!\d)",
    "over-8-dims": r"[1-9]\s*维|维度[^，。]*(大于|超过)",
    "large": r"元素个?数|shape[^，。]*(过大|超过)",
    "broadcast": r"广播|broadcast",
    "mixed-dtypes": r"(类型|dtype)[^，。]*(一致|相同)|混合",
    "scalar": r"标量|scalar",
    "cpu-scalar": r"标量|scalar",
    "nan": r"\bnan\b",
    "inf": r"\binf\b|无穷",
    "edge-values": r"溢出|取值范围|值域",
}
_MENTIONS = {kind: re.compile(words, re.IGNORECASE | re.ASCII) for kind, words in _INPUT_WORDS.items()}
_BREAK = re.compile(r"<br ?/?>|\n|\Z")


def read_notes(entry: DocsEntry, text: str, span: Span) -> None:
    """Add to an entry what the notes in a stretch of its page say."""
    entry.notes = span
    entry.mentioned_inputs.update(kind for kind, words in _MENTIONS.items() if words.search(text, *span))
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
