"""What makes two failures of a test the same one: the subtest, the statement that failed, and the innermost error.

It is read from a result's text alone, so it also works for stored runs and for imported JUnit. Waivers hold these
values, so a change to how they are read turns known failures into news.
"""

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, takewhile

from npumatrix.store.events import Result
from npumatrix.verdict.causes import masking, tracebacks
from npumatrix.verdict.causes.tracebacks import EXCEPTION, Relation, StackFrame, Traceback

NO_MESSAGE = "(no message)"
FURTHER_FAILURES = "further failures: "

# A message holds every failure of its test. Most of those after the first begin like this.
_FURTHER_FAILURE = re.compile(r"\n\n(?=subtest [\[(]|in teardown: |further failures: \d+$)")
_SUBTEST = re.compile(r"subtest ([\[(].*?[\])]): ", re.DOTALL)
# A process that died has no traceback of its own, only faulthandler's stacks and its last output.
_DEATH = re.compile(r"^(?:Current thread|Thread|Stack) .*most recent call first|^Last output:$", re.MULTILINE)
_CRASH_SITE = re.compile(r"^Current thread .*\n +File .* (in \S+)$", re.MULTILINE)
_ABORT_REASON = re.compile(r"^ *what\(\): .*", re.MULTILINE)
# torch_npu's first line names only the operator. CANN's reason follows in its log, behind a code such as EZ1001.
_CANN_LOG = re.compile(r"\[ERROR\] .*\bERR\d{5} ")
_CANN_REASON = re.compile(r"\b(E[A-Z0-9]\d{4})\)?: +(?:\[PID.*?\] [\d:.-]+ +)?(?!Inner Error)(\S.*)")
_ASSERTION = re.compile(r"\bassert|\.fail\(")
_MOST_LINES = 3


@dataclass(frozen=True)
class Failure:
    """One failure of a test. Two that are equal are the same failure."""

    # Such as "(dtype='float64')". Empty outside a subtest.
    subtest: str
    # The test's own statements that were running, from the outermost in. Empty if the text does not show them.
    statement: str
    error: str
    # The error as it was written, for people.
    summary: str = field(compare=False)
    # Another error stands around it, so that the first line of the message does not show it.
    is_wrapped: bool = field(default=False, compare=False)
    # All the frames that led to the error, from the outermost in.
    frames: Sequence[StackFrame] = field(default=(), compare=False)


def failures_of(result: Result) -> tuple[Failure, ...]:
    """Return a result's failures. For a test that did not fail, the one "failure" is its reason."""
    return failures_in(text_of(result))


def text_of(result: Result) -> str:
    """Return a result's message or, for a pass on a retry, that of the attempt that failed."""
    if result.flaky and result.values:
        return result.values.get("earlier", result.message)
    return result.message


# Reports go through a run's failures many times, and with too small a cache each time would read them all again.
@functools.lru_cache(maxsize=1 << 20)
def failures_in(message: str) -> tuple[Failure, ...]:
    """Return the distinct failures in a test's message. There is always at least one."""
    found: list[Failure] = []
    for text in _FURTHER_FAILURE.split(message.strip()):
        subtest = ""
        if named := _SUBTEST.match(text):
            subtest, text = masking.of_subtest(named[1]), text[named.end() :]
        traced = list(_traced_failures(tracebacks.read(text), subtest))
        is_skipped_subtest = found and subtest and not traced and not EXCEPTION.match(text)
        if (not traced or _DEATH.search(text)) and not is_skipped_subtest:
            found.append(_untraced_failure(text, subtest))
        found += _without_echoes(traced)
    return tuple(dict.fromkeys(found))


def _untraced_failure(text: str, subtest: str) -> Failure:
    lines = text.strip().splitlines() or [NO_MESSAGE]
    if text.startswith(FURTHER_FAILURES):  # only their number is known
        return Failure(subtest, "", lines[0], lines[0])
    if not _DEATH.search(text):
        return _failure(subtest, "", _gist(lines))
    site = _CRASH_SITE.search(text)
    return _failure(subtest, site[1] if site else "", " ".join([lines[0], *_ABORT_REASON.findall(text)[:1]]))


def _failure(subtest: str, statement: str, error: str) -> Failure:
    return Failure(subtest, statement, masking.of_error(error) or NO_MESSAGE, " ".join(error.split()))


def _traced_failures(found: Sequence[Traceback], subtest: str) -> Iterator[Failure]:
    for chain in _chains(found):
        # Python writes a cause before its effect, but a quoted traceback after the error that quotes it.
        quoted = list(takewhile(lambda later: later.relation is Relation.QUOTED_BY, chain[1:]))
        outside_in = [*reversed(chain[1 + len(quoted) :]), chain[0], *quoted]
        *wrappers, innermost = outside_in
        frames = [frame for wrapper in wrappers for frame in wrapper.frames if not frame.code.startswith("raise")]
        frames += innermost.frames
        subtest_of_chain = subtest if _is_part_of_subtest(chain[0], found) else ""
        error = _gist(innermost.error)
        is_wrapped = bool(wrappers) or not error.startswith(innermost.error[0].strip())
        yield replace(_failure(subtest_of_chain, _statement(frames), error), is_wrapped=is_wrapped, frames=frames)


def _is_part_of_subtest(traceback: Traceback, found: Sequence[Traceback]) -> bool:
    """A failure of the test itself has no heading, and may follow that of a subtest."""
    up_to_it = found[1 : found.index(traceback) + 1]
    return all(other.relation is not Relation.UNRELATED for other in up_to_it)


def _chains(found: Sequence[Traceback]) -> list[list[Traceback]]:
    """Split tracebacks into those of each failure."""
    chains: list[list[Traceback]] = []
    for traceback in found:
        if chains and _continues(chains[-1][-1], traceback):
            chains[-1].append(traceback)
        else:
            chains.append([traceback])
    return chains


def _continues(earlier: Traceback, later: Traceback) -> bool:
    if later.relation is not Relation.WHILE_HANDLING:
        return later.relation is not Relation.UNRELATED
    # A handler may pass an error on in other words. But if it goes on with other work and fails, that is another error.
    if not earlier.frames:  # as assertRaisesRegex leaves it
        return True
    last = later.frames[-1] if later.frames else StackFrame()
    if last.function == earlier.frames[0].function and last.code.startswith(("raise", "self.fail(", "pytest.fail(")):
        return True
    message = earlier.error[0].partition(": ")[2].strip()
    return " " in message and message in "\n".join(later.error)


def _without_echoes(failures: Sequence[Failure]) -> Iterator[Failure]:
    """JUnit repeats the error above the traceback, and with it any traceback that the error quotes."""
    for place, failure in enumerate(failures):
        alike = (
            later for later in failures[place + 1 :] if (later.subtest, later.error) == (failure.subtest, failure.error)
        )
        if not any(later.statement.endswith(failure.statement) for later in alike):
            yield failure


def _statement(frames: Sequence[StackFrame]) -> str:
    """Return the code of the test's own frames. Libraries' frames change with their versions, and are left out."""
    own = [frame for frame in frames if frame.is_in_tests]
    own = own or [frame for frame in frames if frame.function.startswith("test")] or list(frames[:1])
    if own and not _ASSERTION.search(own[-1].code):
        # A helper in another file may check several things.
        below = frames[frames.index(own[-1]) + 1 :]
        own += [frame for frame in below if _ASSERTION.search(frame.code)][:1]
    return " -> ".join(code for code, _ in groupby(frame.code for frame in own if frame.code))


def _gist(error: Sequence[str]) -> str:
    """Return the lines of an error that say what went wrong, without those that give values or advice."""
    # An error may quote another with no traceback, as torch.compile's and TorchScript's do.
    start = max((place for place, line in enumerate(error) if EXCEPTION.match(line)), default=0)
    first, *rest = (line.strip() for line in error[start:])
    if any(map(_CANN_LOG.search, rest)):
        reasons = (f"{found[1]}: {found[2]}" for found in map(_CANN_REASON.search, rest) if found)
        return f"{first} {next(reasons, '')}"
    if first.endswith(":"):
        rest = rest[next((place for place, line in enumerate(rest) if line), 0) :]
    if first.startswith(("AssertionError", "assert ", "Failed")) or not EXCEPTION.match(first):
        return " ".join([first, *rest[:1]]) if first.endswith(":") else first
    return " ".join([first, *takewhile(_goes_on, rest[: _MOST_LINES - 1])])


def _goes_on(line: str) -> bool:
    # torch's C++ stack follows the one, and the other ends what a process pool quotes.
    return bool(line) and not line.startswith(("Exception raised from ", '"""'))
