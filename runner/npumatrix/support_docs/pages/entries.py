"""What the docs say, and where in their text they say it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from npumatrix.store.events import Claim
from npumatrix.support_docs.pages.hardware import Hardware
from npumatrix.support_docs.pages.names import npu_name

# The docs' word for each dtype, in the order in which they list them.
DTYPE_WORDS = {
    "bfloat16": "bf16",
    "float16": "fp16",
    "float32": "fp32",
    "float64": "fp64",
    "uint8": "uint8",
    "int8": "int8",
    "uint16": "uint16",
    "int16": "int16",
    "uint32": "uint32",
    "int32": "int32",
    "uint64": "uint64",
    "int64": "int64",
    "bool": "bool",
    "complex32": "complex32",
    "complex64": "complex64",
    "complex128": "complex128",
}
ANY_HARDWARE = ""


class Span(NamedTuple):
    """A stretch of a page's text."""

    start: int
    end: int


@dataclass(frozen=True)
class Mark:
    """A ✔ or ✘, or a 是 or 否."""

    hardware: str
    supported: bool
    # None for an exception that is written as prose.
    span: Span | None


@dataclass(frozen=True)
class DtypeList:
    """The dtypes of a note such as "`input`仅支持fp16，fp32"."""

    hardware: str
    # The list gives all the dtypes that work, or some hardware's additions to or exceptions from that.
    kind: Literal["only", "also", "not"]
    argument: str
    dtypes: tuple[str, ...]
    span: Span
    # Its note goes on about dtypes, as with a condition or a dtype that is not known here.
    is_qualified: bool = False


@dataclass
class DocsEntry:
    """One API's section, or its row of a table."""

    # Its dotted name in PyTorch, and the one that the docs say to use in its place.
    name: str
    npu_form: str = ""
    has_npu_form_cell: bool = False
    # A section has a heading of its own, or is a member within its class's section.
    layout: Literal["heading", "member", "row"] = "heading"
    # Its page in PyTorch's documentation.
    link: str = ""
    marks: list[Mark] = field(default_factory=list)
    # The first cell of each row of its tables that has no plain mark.
    unread_rows: list[str] = field(default_factory=list)
    dtype_lists: list[DtypeList] = field(default_factory=list)
    falls_back: bool = False
    # The kinds of input that its notes speak of.
    mentioned_inputs: set[str] = field(default_factory=set)
    # Its notes name a dtype outside any list.
    has_dtype_prose: bool = False
    # Where its last mark's line ends, and where the text of its notes lies.
    marks_end: int = 0
    notes: Span | None = None
    # Where its last line ends. A class's section includes those of its members.
    end: int = 0

    def mark_for(self, hardware: Hardware | None) -> Mark | None:
        """Return the mark that names this hardware, or else the one for all hardware."""
        general = None
        for mark in self.marks:
            if mark.hardware == ANY_HARDWARE:
                general = mark
            elif hardware and hardware.is_named_in(mark.hardware):
                return mark
        return general

    def lists_for(self, hardware: Hardware | None) -> list[DtypeList]:
        """Return the main list of dtypes for this hardware, followed by its additions and exceptions."""
        general, own, changes = [], [], []
        for found in self.dtype_lists:
            is_own = hardware is not None and hardware.is_named_in(found.hardware)
            if found.kind == "only" and is_own:
                own.append(found)
            elif found.kind == "only" and found.hardware == ANY_HARDWARE:
                general.append(found)
            elif is_own:
                changes.append(found)
        # Later lists are about further arguments, such as indices.
        main = (own + general)[:1]
        return main + changes if main else []

    def claim(self, hardware: Hardware | None) -> Claim:
        dtypes: set[str] = set()
        for found in self.lists_for(hardware):
            if found.kind == "not":
                dtypes.difference_update(found.dtypes)
            else:
                dtypes.update(found.dtypes)
        mark = self.mark_for(hardware)
        return Claim(mark.supported if mark else None, in_docs_order(dtypes), self.falls_back)


@dataclass
class Page:
    path: Path
    text: str
    entries: list[DocsEntry]
    # The APIs that have a row with no plain mark, and so no entry.
    unread: list[str] = field(default_factory=list)


def decode(content: bytes) -> str:
    """Return a page's text. `encode` gives back the same bytes, whatever they were."""
    return content.decode(errors="surrogateescape")


def encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


class Docs:
    """The pages of one torch version."""

    def __init__(self, pages: list[Page]) -> None:
        self.pages = pages
        entries = [entry for page in pages for entry in page.entries]
        self._npu_forms = {entry.name: entry.npu_form for entry in entries if entry.npu_form}
        # A few APIs have an entry on more than one page.
        self.apis: dict[str, list[DocsEntry]] = {}
        for entry in entries:
            self.apis.setdefault(self.npu_name(entry.name), []).append(entry)

    def npu_name(self, api: str) -> str:
        return npu_name(api, self._npu_forms)

    def entries_of(self, api: str) -> list[DocsEntry]:
        """Return an API's entries, by either of its names."""
        return self.apis.get(self.npu_name(api), [])

    def mentioned_inputs(self, api: str) -> set[str]:
        return {kind for entry in self.entries_of(api) for kind in entry.mentioned_inputs}

    def claim(self, api: str, hardware: Hardware | None) -> Claim:
        """Return all that an API's entries claim. Where they disagree, the first one counts."""
        merged = Claim()
        for entry in self.entries_of(api):
            claim = entry.claim(hardware)
            supported = claim.supported if merged.supported is None else merged.supported
            merged = Claim(supported, merged.dtypes or claim.dtypes, merged.falls_back or claim.falls_back)
        return merged


def in_docs_order(dtypes: set[str]) -> tuple[str, ...]:
    return tuple(dtype for dtype in DTYPE_WORDS if dtype in dtypes)
