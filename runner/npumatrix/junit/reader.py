"""Reading JUnit, ours or another tool's, into one result per test.

The file is streamed, and outcomes are taken from its test cases, never from the counts in its headers.
"""

import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgspec
from lxml import etree
from msgspec.structs import replace

from npumatrix.base.errors import UsageError
from npumatrix.base.language import for_reader
from npumatrix.inside.channel import MESSAGE_LIMIT, shorten
from npumatrix.junit.properties import ABOUT, COPIED_FIELDS, EXTRAS, About, Extras
from npumatrix.messages import Message
from npumatrix.messages import results as messages
from npumatrix.store.events import Outcome, Phase, Result
from npumatrix.store.run import combine

# How many pieces of an element's text are kept before it is shortened.
_MOST_PIECES = 64
_TIMESTAMP = re.compile(r"-\d{14}(?=\.|$)")
_SUBTEST = re.compile(r"(test\w*) [\[(].*", re.DOTALL)
_FIXTURE = re.compile(r"((?:setUp|tearDown)(?:Class|Module)) \((.+)\)")
_NOT_RUN = {"notrun", "disabled", "skipped", "suppressed", "ignored", "pending"}
_OUTCOMES: dict[str, Outcome] = {"failure": "failed", "error": "error", "skipped": "skipped"}
_STATED: dict[str, Outcome] = {"fail": "failed", "failed": "failed", "failure": "failed", "error": "error"}
# How pytest begins the summary of an error outside a test's body.
_PHASES: dict[str, Phase] = {"failed on setup": "setup", "failed on teardown": "teardown"}
# A failed attempt: Surefire's of a test that then passed, and the one that PyTorch's conftest.py writes for any.
_ATTEMPTS = ("flakyFailure", "flakyError", "rerun")

Attributes = Mapping[str, str]


class Home(NamedTuple):
    """Where a test lives, in its producer's words."""

    suites: tuple[str, ...]
    classname: str
    file: str = ""
    # Set in our own files only.
    suite: str = ""


@dataclass
class Cases:
    """One environment's tests, by home and name. The name of a file that was not collected is empty."""

    homes: dict[Home, dict[str, Result]] = field(default_factory=dict)
    problems: list[Message] = field(default_factory=list)
    # What our own files say of the column. Their problems are among those above.
    about: About | None = None


def read_into(cases: Cases, path: Path, clean: Callable[[str], str]) -> None:
    """Add a file's tests to `cases`. `clean` is applied to every message."""
    reader = _JUnitReader(cases, path, clean)
    # A message may be longer than the parser's usual limit of 10 MB. The stubs ask for handlers that are optional.
    parser = etree.XMLParser(target=reader, huge_tree=True)  # type: ignore[call-overload]
    try:
        with path.open("rb") as stream:
            if not stream.peek().strip():
                raise UsageError("{path}: the file is empty. Its test run probably died before writing it.", path=path)
            etree.parse(stream, parser)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror or error}.") from None
    except msgspec.DecodeError as error:
        raise UsageError("{path}: its npumatrix details are damaged: {error}.", path=path, error=error) from None
    except etree.XMLSyntaxError as error:
        raise UsageError(
            "{path}: truncated, or not well-formed XML ({error}). Write it again with the tool that made it.",
            path=path,
            error=error.msg,
        ) from None
    reader.finish()


class _JUnitReader:
    """Follows one file as lxml's parser target, so that no tree is built."""

    def __init__(self, cases: Cases, path: Path, clean: Callable[[str], str]) -> None:
        self._cases = cases
        self._path = path
        self._clean = clean

        # What is known of the whole file.
        self._has_root = False
        self._is_ours = False
        self._class_prefix = ""
        self._cases_seen = 0
        self._claims_failures = False
        self._shows_failures = False
        # Each open <testsuite>'s attributes, with the number of cases before it.
        self._suites: list[tuple[Attributes, int]] = []
        # The classname and file of the last test case, and their tests. The next case's are usually the same.
        self._classname: str | None = None
        self._file = ""
        self._tests: dict[str, Result] = {}
        # The open test case: its result so far, its test's name, and whether it has a <rerun>.
        self._case: Result | None = None
        self._name = ""
        self._was_rerun = False
        # The name as written of the open test case, and of the one before.
        self._written_name = self._previous_name = ""
        # The open element whose text is wanted.
        self._detail: Attributes = {}
        self._text: list[str] | None = None

    def close(self) -> None:
        """lxml calls this after a damaged file too, so the conclusions are left to `finish`."""

    def finish(self) -> None:
        if self._cases.about:
            self._cases.homes.pop(Home((), ABOUT), None)  # its problems again, written for other readers
            if not all(home.suite for home in self._cases.homes):
                raise self._mismatch(
                    for_reader("npumatrix's own JUnit does not mix with another tool's in one environment")
                )
        if self._is_ours:
            return
        if not self._cases_seen:
            self._cases.problems.append(messages.JUNIT_EMPTY(file=self._path.name))
        elif self._claims_failures and not self._shows_failures:
            self._cases.problems.append(messages.JUNIT_UNSEEN_FAILURES(file=self._path.name))

    def _adopt(self, about: About) -> None:
        """Take over what one of our files says of its column. All of an environment's files must agree on it."""
        known = self._cases.about or About(about.column, {}, {}, [], about.wanted_apis)
        same_suites = all(known.suites.get(name, plan) == plan for name, plan in about.suites.items())
        if known.column != about.column or not same_suites:
            raise self._mismatch(for_reader("its device, versions or suites differ from those of an earlier file"))
        self._cases.about = About(
            about.column,
            known.suites | about.suites,
            known.missing | about.missing,
            problems=[],
            wanted_apis=about.wanted_apis if about.wanted_apis == known.wanted_apis else (),
            units=known.units + about.units,
            surface=known.surface | about.surface,
        )
        self._cases.problems += map(Message, about.problems)
        self._is_ours = True
        self._class_prefix = about.class_prefix

    def _mismatch(self, cause: str) -> UsageError:
        return UsageError("{path}: {cause}. Import it as an environment of its own.", path=self._path, cause=cause)

    def doctype(self, *_: object) -> None:
        raise UsageError(
            "{path}: it has a DOCTYPE, which JUnit does not need and whose entities are unsafe to expand. "
            "Remove the DOCTYPE.",
            path=self._path,
        )

    def start(self, tag: str, attributes: Attributes) -> None:
        if tag[0] == "{":
            tag = etree.QName(tag).localname
        if not self._has_root and tag not in ("testsuites", "testsuite"):
            raise UsageError(
                "{path}: not JUnit: its root is <{tag}>, not <testsuites> or <testsuite>.", path=self._path, tag=tag
            )
        self._has_root = True
        if tag == "testcase":
            self._start_case(attributes)
        elif tag == "testsuite":
            self._suites.append((attributes, self._cases_seen))
            self._classname = None
            self._claims_failures |= _count(attributes, "failures") + _count(attributes, "errors") > 0
        elif self._is_detail(tag):
            self._detail, self._text = attributes, []
        elif tag == "property" and attributes.get("name") == ABOUT:
            self._adopt(msgspec.json.decode(attributes.get("value", ""), type=About))

    def _is_detail(self, tag: str) -> bool:
        return tag in _OUTCOMES or tag in _ATTEMPTS or (tag == "system-out" and self._is_ours)

    def data(self, text: str) -> None:
        if self._text is None:
            return
        self._text.append(text)
        # A message may be gigabytes long. Our extras are JSON, which has to stay whole.
        if len(self._text) > _MOST_PIECES and not self._text[0].startswith(EXTRAS):
            self._text = [shorten("".join(self._text), 8 * MESSAGE_LIMIT)]

    def _start_case(self, attributes: Attributes) -> None:
        if self._case is not None:
            raise UsageError(
                "{path}: the test case {written_name} has another inside it.",
                path=self._path,
                written_name=self._written_name,
            )
        self._cases_seen += 1
        try:
            seconds = float(attributes.get("time") or 0)
        except ValueError:
            seconds = 0.0
        self._case = Result("", "", "", "", "passed", seconds=seconds if 0 < seconds < 1e9 else 0.0)
        self._was_rerun = False
        if "status" in attributes or "result" in attributes:
            _apply_stated_outcome(self._case, attributes)

        name, classname = attributes.get("name", ""), attributes.get("classname", "")
        self._previous_name, self._written_name = self._written_name, name
        if " " in name and not self._is_ours:
            if subtest := _SUBTEST.fullmatch(name):
                name = subtest[1]
            elif fixture := _FIXTURE.fullmatch(name):
                name, classname = fixture[1], fixture[2]
                self._case.phase = "setup" if name.startswith("setUp") else "teardown"
        self._name = name
        file = attributes.get("file", "")
        # unittest-xml-reporting may leave the file out of a subtest's case.
        if classname != self._classname or (file and file != self._file):
            self._move_to(classname, file)

    def _move_to(self, classname: str, file: str) -> None:
        self._classname, self._file = classname, file
        self._tests = self._cases.homes.setdefault(self._home(classname, file), {})

    def _home(self, classname: str, file: str) -> Home:
        if self._is_ours:
            innermost = self._suites[-1][0] if self._suites else {}
            classname = classname.removeprefix(self._class_prefix)
            return Home((), classname, innermost.get("file", ""), innermost.get("package", ""))
        suites = []
        for attributes, _ in self._suites:
            # unittest-xml-reporting stamps its suites with the time, and files subtests under suites of their own.
            name = attributes.get("name", "")
            if not _TIMESTAMP.search(name) and not name.startswith("unittest."):
                suites.append(name)
        classname = _TIMESTAMP.sub("", classname)
        # A dotted classname names the module. `file` may then be that of a base class or a decorator.
        if "." in classname and not classname.startswith("__main__"):
            file = ""
        return Home(tuple(suites), classname, file)

    def end(self, tag: str) -> None:
        if tag[0] == "{":
            tag = etree.QName(tag).localname
        if tag == "testcase":
            self._end_case()
        elif tag == "testsuite":
            self._end_suite()
        elif self._text is not None and self._is_detail(tag):
            text, self._text = "".join(self._text).strip(), None
            if tag == "system-out":
                self._end_extras(text)
            else:
                self._end_detail(tag, text)

    def _end_suite(self) -> None:
        attributes, cases_before = self._suites.pop()
        self._classname = None
        # A test that was interrupted during a rerun looks like one that then passed, but pytest has not counted it.
        is_uncounted = "tests" in attributes and self._cases_seen - cases_before > _count(attributes, "tests")
        last = self._tests.get(self._name)
        if self._was_rerun and is_uncounted and last and last.outcome == "passed":
            last.outcome, last.flaky = "failed", False

    def _end_extras(self, text: str) -> None:
        case = self._case
        if case is None or not text.startswith(EXTRAS):
            return
        extras = msgspec.json.decode(text.removeprefix(EXTRAS), type=Extras)
        case.id = extras.id
        case.outcome = extras.outcome or case.outcome
        for name in COPIED_FIELDS:
            setattr(case, name, getattr(extras, name))

    def _end_detail(self, tag: str, text: str) -> None:
        case, summary = self._case, self._detail.get("message", "").strip()
        if not self._is_ours and not text.startswith(summary):
            text = f"{summary}\n\n{text}".strip()
        message = shorten(self._clean(text))
        if tag != "skipped":
            self._shows_failures = True

        if case is None:
            if tag != "skipped":
                self._cases.problems.append(messages.JUNIT_STRAY_ERROR(file=self._path.name, error=message[:200]))
        elif tag in _ATTEMPTS:
            case.flaky, case.message = case.outcome == "passed", case.message or message
            self._was_rerun |= tag == "rerun"
        else:
            self._add_outcome(case, tag, message, summary)
            if summary in ("collection failure", "collection skipped") and not self._is_ours:
                self._give_case_to_its_file()

    def _add_outcome(self, case: Result, tag: str, message: str, summary: str) -> None:
        outcome = _OUTCOMES[tag]
        if tag == "skipped" and "xfail" in self._detail.get("type", "").lower():
            outcome = "xfailed"
        # A test that failed, and then skipped itself on the rerun, has still failed.
        if tag == "skipped" and self._was_rerun and case.outcome == "passed":
            case.outcome, case.flaky = "failed", False
        detail = Result("", "", "", "", outcome, message, case.phase, case.seconds)
        if tag == "error":
            detail.phase = _PHASES.get(summary.partition(" with ")[0], case.phase)
        self._case = detail if case.outcome == "passed" else _combine(case, detail)

    def _give_case_to_its_file(self) -> None:
        """Make the open case its file's result. pytest writes a file that it cannot collect as a case of that name."""
        assert self._case is not None
        self._case.phase = "collection"
        self._move_to(f"{self._classname}.{self._name}".lstrip("."), "")
        self._name, self._classname = "", None

    def _end_case(self) -> None:
        case, self._case = self._case, None
        assert case is not None
        name = sys.intern(self._name)
        if not name and case.phase != "collection":
            self._cases.problems.append(messages.JUNIT_NAMELESS(file=self._path.name))
        elif (earlier := self._tests.setdefault(name, case)) is not case:
            merged = self._tests[name] = merge_cases(earlier, case)
            # pytest-rerunfailures writes each failed attempt as a bare test case.
            if merged.outcome == "passed" and self._written_name == self._previous_name:
                merged.flaky = True


def merge_cases(earlier: Result, later: Result) -> Result:
    """Return one result for two cases of the same test. JUnit does not say which came last, so the worse stands."""
    merged = _combine(earlier, replace(later, attempt=earlier.attempt))
    merged.flaky = merged.outcome == "passed" and (earlier.flaky or later.flaky)
    return merged


def _combine(earlier: Result, later: Result) -> Result:
    combined = combine(earlier, later)
    # An error in the teardown is the worse outcome, but must not hide that the test itself failed.
    if any(each.failed and each.phase == "call" for each in (earlier, later)):
        combined.phase = "call"
    return combined


def _apply_stated_outcome(case: Result, attributes: Attributes) -> None:
    """Take a case's outcome from its attributes, where some tools such as GoogleTest write it."""
    for stated in (attributes.get("status", "").lower(), attributes.get("result", "").lower()):
        if stated in _NOT_RUN or stated in _STATED:
            case.outcome, case.message = _STATED.get(stated, "skipped"), stated


def _count(attributes: Attributes, name: str) -> float:
    try:
        return float(attributes.get(name, 0))
    except ValueError:
        return 0
