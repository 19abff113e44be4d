"""Reading the tracebacks in a failure's text, whether Python or pytest wrote them."""

import functools
import re
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import pairwise

_as_test_file = functools.lru_cache(1 << 14)(re.compile(r"(?:^|/)(?:test_[^/]*|[^/]*_tests?|conftest)\.py$").search)


class Relation(Enum):
    """How a traceback stands to the one before it."""

    UNRELATED = auto()
    # It was raised `from` that one, or while that one was being handled.
    CAUSED_BY = auto()
    WHILE_HANDLING = auto()
    # That one's message holds it, as when a child process has failed.
    QUOTED_BY = auto()


@dataclass(slots=True)
class StackFrame:
    file: str = ""
    function: str = ""
    code: str = ""

    @property
    def is_in_tests(self) -> bool:
        return bool(_as_test_file(self.file))


@dataclass
class Traceback:
    relation: Relation
    # The outermost comes first.
    frames: list[StackFrame] = field(default_factory=list)
    # The lines of its exception, the first of which has the type.
    error: list[str] = field(default_factory=list)


# The first line of an error.
EXCEPTION = re.compile(r"\s*[\w.]*(?:Error|Exception)(?::\s|:?$)")
_CHAINING = {
    "The above exception was the direct cause of the following exception:": Relation.CAUSED_BY,
    "During handling of the above exception, another exception occurred:": Relation.WHILE_HANDLING,
}
_ERROR_MARK = re.compile(r"E(?: {3}|\s*$)")
# What torch.distributed, and an exception group, put before each line.
_MARGIN = re.compile(r" *\[rank\d+\]: ?| +[|+] ")
_GROUP_RULE = re.compile(r" +\+-[-+]+(?: \d+ -+)?$")
_HEADER = "Traceback (most recent call last):"
_PYTHON_FRAME = re.compile(r'( *)File "(.+)", line \d+(?:, in (.+))?$')
_SHORT_FRAME = re.compile(r"(\S.*?):\d+: in (\S+)$")
_PLAIN_FRAME = re.compile(r"([\w./-]+):\d+: in (\S+)\n    (?!def |async )([a-z_].*)")
# In pytest's long style, ">" marks the statement, and its place follows the code and the error.
_LONG_PLACE = re.compile(r"(\S+\.py):\d+: ?\w*$")
_DEFINITION = re.compile(r" *(?:async )?def (\w+)")
_NOT_CODE = re.compile(r"[\s~^]*$|\s*\.\.\.<\d+ lines>\.\.\.|\s*\[Previous line repeated")


def read(text: str) -> list[Traceback]:
    """Return a text's tracebacks, in the order in which they are written."""
    reader = _TracebackReader()
    pairs = pairwise([*text.splitlines(), ""])
    for line, following in pairs:
        if frame := _plain_frame(line, following):
            reader.take_plain_frame(StackFrame(*frame))
            next(pairs)
        else:
            reader.take(line)
    found = [traceback for traceback in reader.found if traceback.error]
    for traceback in found:
        traceback.frames = [_shared_frame(frame.file, frame.function, frame.code) for frame in traceback.frames]
    return found


@functools.lru_cache(maxsize=1 << 14)
def _plain_frame(place: str, code: str) -> tuple[str, ...] | None:
    """Read two lines that can be nothing but a frame in pytest's short style. Most lines of most tracebacks are."""
    found = _PLAIN_FRAME.fullmatch(f"{place}\n{code.rstrip()}")
    return found.groups() if found and not found[3].endswith(":") else None


# Thousands of tracebacks are kept at once, and most of their frames are the same.
_shared_frame = functools.lru_cache(maxsize=1 << 14)(StackFrame)


class _TracebackReader:
    def __init__(self) -> None:
        self.found: list[Traceback] = []
        # The latest error that stands before the first traceback. A cause is written so if it has no frames.
        self._bare_error: list[str] = []
        self._after_empty_line = True
        # The latest traceback is in Python's style, where nothing marks the error's lines or their end.
        self._is_pythons = False
        # Lines that are indented further than this are the code of the latest frame.
        self._frame_indent: int | None = None
        # In pytest's long style, the function whose source is being listed.
        self._listed_function = ""

    def take(self, line: str) -> None:
        if is_marked := bool(_ERROR_MARK.match(line)):
            line = line[4:]
        if margin := _MARGIN.match(line):
            line = line[margin.end() :]

        if not self._take_boundary(line, is_marked) and not self._take_frame(line, is_marked):
            self._take_text(line, is_marked)
        self._after_empty_line = not line.strip()

    def take_plain_frame(self, frame: StackFrame) -> None:
        self._add_pytest_frame(frame)
        self._frame_indent, self._after_empty_line = 0, False

    def _take_boundary(self, line: str, is_marked: bool) -> bool:
        if relation := _CHAINING.get(line.strip()):
            if not self.found and self._bare_error:
                self.found.append(Traceback(Relation.UNRELATED, error=self._bare_error))
            self._begin(relation, is_pythons=False)
        elif _GROUP_RULE.match(line):
            self._begin(Relation.UNRELATED, is_pythons=True)
        elif line.rstrip().endswith(_HEADER):
            if not self.found or self.found[-1].error:
                is_quoted = is_marked or (self._is_pythons and not self._after_empty_line)
                self._begin(Relation.QUOTED_BY if is_quoted and self.found else Relation.UNRELATED, is_pythons=True)
            elif self.found[-1].frames:  # it stands on the first line of an error
                self.found[-1].error.append(line)
                self._begin(Relation.QUOTED_BY, is_pythons=True)
            self._is_pythons = True
        else:
            return False
        return True

    def _begin(self, relation: Relation, *, is_pythons: bool) -> None:
        if relation is Relation.UNRELATED and self.found and self._is_pythons:
            _drop_next_summary(self.found[-1].error)
        self.found.append(Traceback(relation))
        self._is_pythons, self._frame_indent = is_pythons, None

    def _take_frame(self, line: str, is_marked: bool) -> bool:
        awaits_error = bool(self.found) and not self.found[-1].error
        if awaits_error and (place := _PYTHON_FRAME.match(line)):
            self.found[-1].frames.append(StackFrame(place[2], place[3] or ""))
            self._frame_indent = len(place[1])
        elif is_marked:
            return False
        elif place := _SHORT_FRAME.match(line):
            self._add_pytest_frame(StackFrame(place[1], place[2]))
            self._frame_indent = 0
        elif line.startswith(">   "):
            self._add_pytest_frame(StackFrame(function=self._listed_function, code=line[1:].strip()))
            self._frame_indent, self._listed_function = None, ""
        elif (place := _LONG_PLACE.match(line)) and self.found and self.found[-1].frames:
            frame = self.found[-1].frames[-1]
            frame.file = frame.file or place[1]
        else:
            return False
        return True

    def _add_pytest_frame(self, frame: StackFrame) -> None:
        if not self.found or self.found[-1].error:
            self._begin(Relation.UNRELATED, is_pythons=False)
        self.found[-1].frames.append(frame)

    def _take_text(self, line: str, is_marked: bool) -> None:
        if not is_marked and (definition := _DEFINITION.match(line)):
            self._listed_function = self._listed_function or definition[1]
        if is_marked and not self.found:
            self._begin(Relation.UNRELATED, is_pythons=False)
        if not self.found:
            if EXCEPTION.match(line):
                self._bare_error = []
            self._bare_error.append(line)
            return

        latest = self.found[-1]
        if not (line or latest.frames or latest.error):
            self._is_pythons = False  # a summary ended with the header, and its traceback is not here
        # pytest's own frames are never marked, so there a marked line is the error however it is indented.
        indent = None if latest.error or (is_marked and self._frame_indent == 0) else self._frame_indent
        if indent is not None and line.startswith(" " * (indent + 1)):
            if not _NOT_CODE.match(line):
                latest.frames[-1].code = f"{latest.frames[-1].code} {line.strip()}".lstrip()
        elif (is_marked or self._is_pythons) and (latest.error or not _NOT_CODE.match(line)):
            latest.error.append(line)


def _drop_next_summary(error: list[str]) -> None:
    """Remove the paragraph that introduces the next failure, which could not be told from the error until now."""
    if len(error) > 3 and not error[-1] and not error[-3]:
        del error[-3:]
