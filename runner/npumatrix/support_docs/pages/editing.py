"""Changes the docs to say what was measured, by replacing small stretches of their text."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from npumatrix.store.events import Claim
from npumatrix.support_docs.pages import markup
from npumatrix.support_docs.pages.entries import ANY_HARDWARE, Docs, DocsEntry, Page, Span
from npumatrix.support_docs.pages.hardware import A2, Hardware
from npumatrix.support_docs.pages.measurements import Measurement

_UNUSUAL_MARK = "its mark is more than a plain yes or no"


class DocsChange(NamedTuple):
    api: str
    description: str
    # Why it has to be made by hand, if it has.
    obstacle: str = ""


class Revision(NamedTuple):
    # The new text of each page that changes.
    texts: dict[Path, str]
    changes: list[DocsChange]


class _NeedsAPersonError(Exception):
    """The evidence is incomplete, or the docs have no place for a change, or say the thing in their own words."""


def revise(docs: Docs, measurements: Mapping[str, Measurement], hardware: Hardware) -> Revision:
    """Return the pages as they should be after a run on some hardware. No file is written."""
    editor = _Editor(docs, hardware)
    # A test may use either name of an API such as torch.cuda.Stream, and its entry must be edited only once.
    by_npu_name = {docs.npu_name(api): api for api in sorted(measurements, reverse=True)}
    for api in sorted(by_npu_name.values()):
        for entry in docs.entries_of(api):
            editor.update(api, entry, measurements[api])
        if not docs.entries_of(api):
            editor.add(api, measurements[api])
    return Revision(editor.texts(), editor.changes)


class _Editor:
    """Collects edits, and applies them all at the end, so that the entries' positions stay true meanwhile.

    What the docs say without naming any hardware is edited only for the A2, their main hardware.
    """

    def __init__(self, docs: Docs, hardware: Hardware) -> None:
        self.changes: list[DocsChange] = []
        self._docs = docs
        self._hardware = hardware
        self._page_of = {id(entry): page for page in docs.pages for entry in page.entries}
        self._edits: dict[Path, list[tuple[Span, str]]] = defaultdict(list)

    def texts(self) -> dict[Path, str]:
        texts = {}
        for page in self._docs.pages:
            if edits := self._edits[page.path]:
                texts[page.path] = _apply(page, edits)
        return texts

    def update(self, api: str, entry: DocsEntry, measurement: Measurement) -> None:
        old = entry.claim(self._hardware)
        new = measurement.revise(old)
        if new == old:
            return
        try:
            _require_complete(measurement)
            edits = self._edits_for(entry, old, new)
        except _NeedsAPersonError as obstacle:
            self.changes.append(DocsChange(api, _describe(old, new), str(obstacle)))
        else:
            self._edits[self._page_of[id(entry)].path] += edits
            self.changes.append(DocsChange(api, _describe(old, new)))

    def add(self, api: str, measurement: Measurement) -> None:
        claim = measurement.revise(Claim())
        if claim.supported is None:
            return
        description = f"new entry: {_describe(Claim(), claim)}"
        try:
            _require_complete(measurement)
            self._require_no_unread_entry(api)
            neighbour = self._neighbour_of(api)
            text = self._new_entry(api, claim, neighbour)
        except _NeedsAPersonError as obstacle:
            self.changes.append(DocsChange(api, description, str(obstacle)))
        else:
            self._edits[self._page_of[id(neighbour)].path].append((Span(neighbour.end, neighbour.end), text))
            self.changes.append(DocsChange(api, description))

    def _edits_for(self, entry: DocsEntry, old: Claim, new: Claim) -> list[tuple[Span, str]]:
        edits, notes = [], []
        if new.supported != old.supported:
            edits.append(self._mark_edit(entry, bool(new.supported)))
        if new.dtypes != old.dtypes:
            if span := self._list_to_replace(entry):
                edits.append((span, markup.dtype_words(new.dtypes)))
            else:
                only_for = None if self._hardware == A2 else self._hardware
                notes.append(markup.dtype_note(entry.name, new.dtypes, in_row=entry.layout == "row", only_for=only_for))
        if new.falls_back != old.falls_back:
            notes.append(markup.FALLBACK_NOTE)
        if notes:
            edits.append(self._notes_edit(entry, notes))
        return edits

    def _mark_edit(self, entry: DocsEntry, supported: bool) -> tuple[Span, str]:
        mark = entry.mark_for(self._hardware)
        if mark is None and self._hardware.is_named_in(" ".join(entry.unread_rows)):
            raise _NeedsAPersonError(_UNUSUAL_MARK)
        if mark is None and entry.marks:
            return Span(entry.marks_end, entry.marks_end), "\n" + markup.hardware_row(self._hardware, supported)
        if mark is None or mark.span is None or (mark.hardware == ANY_HARDWARE and self._hardware != A2):
            raise _NeedsAPersonError(f"the entry has no mark for {self._hardware.title} alone")
        if not markup.is_mark(self._text(entry, mark.span)):
            raise _NeedsAPersonError(_UNUSUAL_MARK)
        return mark.span, markup.mark(supported, like=self._text(entry, mark.span))

    def _list_to_replace(self, entry: DocsEntry) -> Span | None:
        """Return where this hardware's dtypes are listed, or None if it needs a new list."""
        lists = entry.lists_for(self._hardware)
        if len(lists) > 1 or (lists[0].is_qualified if lists else entry.has_dtype_prose):
            raise _NeedsAPersonError("its notes describe the dtypes in prose")
        if lists and (self._hardware == A2 or lists[0].hardware == f"<term>{self._hardware.title}</term>"):
            return lists[0].span
        return None

    def _notes_edit(self, entry: DocsEntry, notes: Sequence[str]) -> tuple[Span, str]:
        """Put new notes in front of an entry's own."""
        if entry.notes is None:
            if entry.layout == "row":
                raise _NeedsAPersonError("its row has no cell for notes")
            return Span(entry.marks_end, entry.marks_end), "\n\n" + markup.notes_paragraph(notes)
        start, existing = entry.notes.start, self._text(entry, entry.notes)
        if entry.layout == "row":
            if existing == "-":
                return entry.notes, "<br>".join(notes)
            return Span(start, start), "<br>".join([*notes, ""])
        gap = Span(start, entry.notes.end - len(existing.lstrip()))
        if not existing.strip():
            return gap, "\n\n" + markup.bullets(notes).rstrip()
        # A single note stands beside the label, and now becomes an item of a list.
        bullet = "" if existing.lstrip().startswith("- ") else "- "
        return gap, "\n\n" + markup.bullets(notes) + bullet

    def _require_no_unread_entry(self, api: str) -> None:
        if any(
            self._docs.npu_name(name) == self._docs.npu_name(api) for page in self._docs.pages for name in page.unread
        ):
            raise _NeedsAPersonError(_UNUSUAL_MARK)

    def _neighbour_of(self, api: str) -> DocsEntry:
        """Return the entry after which a new one belongs: the one with the most similar name in its class or module."""
        scope = api.rpartition(".")[0]
        entries = [entry for page in self._docs.pages for entry in page.entries]
        siblings = [entry for entry in entries if entry.name.rpartition(".")[0] == scope]
        while not siblings and scope.count(".") > 0:
            siblings = [entry for entry in entries if entry.layout != "member" and _is_within(entry.name, scope)]
            scope = scope.rpartition(".")[0]
        if not siblings:
            raise _NeedsAPersonError("no page covers its module")
        return max(siblings, key=lambda entry: _shared_length(entry.name, api))

    def _new_entry(self, api: str, claim: Claim, neighbour: DocsEntry) -> str:
        in_row, supported = neighbour.layout == "row", bool(claim.supported)
        notes = []
        if claim.dtypes:
            notes.append(markup.dtype_note(api, claim.dtypes, in_row=in_row))
        if claim.falls_back:
            notes.append(markup.FALLBACK_NOTE)
        if not in_row:
            hardware_line = markup.hardware_row(self._hardware, supported)
            link = _link_like(neighbour, api)
            return "\n\n" + markup.section(api, link, hardware_line, notes, is_member=neighbour.layout == "member")
        if self._hardware != A2:
            raise _NeedsAPersonError(f"the table has no column for {self._hardware.title}")
        return "\n" + markup.row(api, supported, notes, has_npu_form=neighbour.has_npu_form_cell)

    def _text(self, entry: DocsEntry, span: Span) -> str:
        return self._page_of[id(entry)].text[span.start : span.end]


def _require_complete(measurement: Measurement) -> None:
    if measurement.why_incomplete:
        raise _NeedsAPersonError(measurement.why_incomplete)


def _shared_length(first: str, second: str) -> int:
    """Return how many characters two names have in common at their start."""
    length = 0
    while length < min(len(first), len(second)) and first[length] == second[length]:
        length += 1
    return length


def _is_within(name: str, scope: str) -> bool:
    return name == scope or name.startswith(f"{scope}.")


def _link_like(neighbour: DocsEntry, api: str) -> str:
    """Return an API's link to PyTorch's documentation, if that of an API beside it shows the pattern."""
    if neighbour.name.rpartition(".")[0] != api.rpartition(".")[0] or neighbour.name not in neighbour.link:
        return ""
    return neighbour.link.replace(neighbour.name, api)


def _apply(page: Page, edits: list[tuple[Span, str]]) -> str:
    newline = "\r\n" if "\r\n" in page.text else "\n"
    pieces, position = [], 0
    for span, replacement in sorted(edits, key=lambda edit: edit[0]):
        pieces += [page.text[position : span.start], replacement.replace("\n", newline)]
        position = span.end
    return "".join([*pieces, page.text[position:]])


def _describe(old: Claim, new: Claim) -> str:
    parts = []
    if new.supported != old.supported:
        parts.append("supported" if new.supported else "not supported")
    added = [dtype for dtype in new.dtypes if dtype not in old.dtypes]
    removed = [dtype for dtype in old.dtypes if dtype not in new.dtypes]
    if added:
        parts.append(f"{'also' if old.dtypes else 'only'} {', '.join(added)}")
    if removed:
        parts.append(f"no longer {', '.join(removed)}")
    if new.falls_back != old.falls_back:
        parts.append("may fall back to the CPU")
    return "; ".join(parts)
