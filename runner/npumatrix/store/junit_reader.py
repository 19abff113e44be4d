"""Streaming other tools' JUnit into one result per test. Headers' counts are not believed."""

import codecs
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from xml.parsers import expat

import msgspec

from npumatrix.errors import UsageError
from npumatrix.inside.channel import MESSAGE_LIMIT, shorten
from npumatrix.store.events import Outcome, Result
from npumatrix.store.junit_format import ABOUT, EXTRAS, About
from npumatrix.store.run import combine

DEEPEST = 100
_TIMESTAMP = re.compile(r"-\d{14}(?=\.|$)")
_SUBTEST = re.compile(r"(test\w*) [\[(].*", re.DOTALL)
_FIXTURE = re.compile(r"((?:setUp|tearDown)(?:Class|Module)) \((.+)\)")
_NOT_RUN = {"notrun", "disabled", "skipped", "suppressed", "ignored", "pending"}
_OUTCOMES: dict[str, Outcome] = {"failure": "failed", "error": "error", "skipped": "skipped"}
_STATED: dict[str, Outcome] = {"fail": "failed", "failed": "failed", "failure": "failed", "error": "error"}
_CUT_SHORT = {
    expat.errors.codes[message]
    for message in (
        expat.errors.XML_ERROR_NO_ELEMENTS,
        expat.errors.XML_ERROR_UNCLOSED_TOKEN,
        expat.errors.XML_ERROR_PARTIAL_CHAR,
        expat.errors.XML_ERROR_UNCLOSED_CDATA_SECTION,
    )
}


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
    problems: list[str] = field(default_factory=list)
    # What our own files say of the column. Their problems are among those above.
    about: About | None = None


def read_into(cases: Cases, path: Path, clean: Callable[[str], str]) -> None:
    """`clean` is applied to every message."""
    try:
        _Reader(cases, path, clean).read()
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}.") from None
    except (UnicodeError, LookupError) as error:
        raise UsageError(f"{path}: its text cannot be decoded: {error}.") from None
    except (msgspec.DecodeError, TypeError) as error:
        raise UsageError(f"{path}: its npumatrix details are damaged: {error}.") from None
    except expat.ExpatError as error:
        cause = "truncated" if error.code in _CUT_SHORT else "not well-formed XML"
        raise UsageError(f"{path}: {cause} ({error}). Write it again with the tool that made it.") from None


def _chunks(path: Path) -> Iterator[str]:
    """A byte order mark outranks the declaration, which shells leave unchanged when they convert a file."""
    with path.open("rb") as stream:
        start = stream.read(200)
    declared = re.match(rb"\s*<\?xml[^>]*encoding=[\"']([\w-]+)", start)
    encoding = declared[1].decode() if declared and not declared[1].lower().startswith(b"utf") else "utf-8-sig"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif start[:2] in (b"<\0", b"\0<"):
        encoding = "utf-16-le" if start[0] else "utf-16-be"
    with path.open(encoding=encoding) as text:
        first = text.read(1 << 20).lstrip()
        if not first:
            raise UsageError(f"{path}: the file is empty. Its test run probably died before writing it.")
        yield first
        yield from iter(lambda: text.read(1 << 20), "")


class _Reader:
    def __init__(self, cases: Cases, path: Path, clean: Callable[[str], str]) -> None:
        self._cases = cases
        self._path = path
        self._clean = clean
        self._parser = expat.ParserCreate()
        self._parser.buffer_text = True
        self._parser.StartElementHandler = self._start_root
        self._parser.EndElementHandler = self._end
        self._parser.EntityDeclHandler = self._refuse_entities
        self._depth = 0
        self._suites: list[dict[str, str]] = []
        self._own = False
        self._seen = 0
        self._claimed_failures = False
        self._saw_failure = False
        # The tests of the classname seen last, which is usually the next one's too.
        self._classname: str | None = None
        self._tests: dict[str, Result] = {}
        # The written name of the test case before, and of this one.
        self._previous = self._written = ""
        self._name = ""
        self._case: Result | None = None
        self._child: dict[str, str] = {}
        self._text: list[str] = []

    def read(self) -> None:
        for chunk in _chunks(self._path):
            self._parser.Parse(chunk, False)
        self._parser.Parse("", True)
        if self._cases.about:
            self._cases.homes.pop(Home((), ABOUT), None)  # its problems again, written for other readers
            if not all(home.suite for home in self._cases.homes):
                raise self._mismatch("npumatrix's own JUnit does not mix with another tool's")
        if not self._seen and not self._own:
            self._cases.problems.append(f"{self._path.name} holds no test case")
        elif self._claimed_failures and not self._saw_failure and not self._own:
            self._cases.problems.append(f"{self._path.name} counts failures that none of its test cases shows")

    def _adopt(self, about: About) -> None:
        """One column describes all of an environment's files, so they must agree on it."""
        known = self._cases.about or about
        if known.column != about.column or any(known.suites.get(n, plan) != plan for n, plan in about.suites.items()):
            raise self._mismatch("its device, versions or suites differ from those of an earlier file")
        wanted = about.wanted_apis if about.wanted_apis == known.wanted_apis else ()
        self._cases.about = About(about.column, known.suites | about.suites, known.missing | about.missing, [], wanted)
        self._cases.problems += about.problems
        self._own = True

    def _mismatch(self, cause: str) -> UsageError:
        return UsageError(f"{self._path}: {cause}. Import it as an environment of its own.")

    def _refuse_entities(self, *_: object) -> None:
        raise UsageError(f"{self._path}: it declares XML entities, which JUnit has no use for. It was refused.")

    def _start_root(self, tag: str, attributes: dict[str, str]) -> None:
        if tag not in ("testsuites", "testsuite"):
            raise UsageError(f"{self._path}: not JUnit: its root is <{tag}>, not <testsuites> or <testsuite>.")
        self._parser.StartElementHandler = self._start
        self._start(tag, attributes)

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self._depth += 1
        if self._depth > DEEPEST:
            raise UsageError(f"{self._path}: its elements nest deeper than {DEEPEST}. It was refused.")
        if tag == "testcase":
            self._start_case(attributes)
        elif tag == "testsuite":
            self._suites.append(attributes)
            self._classname = None
            self._claimed_failures |= any(attributes.get(n, "0").strip("0. ").isdigit() for n in ("failures", "errors"))
        elif tag in _OUTCOMES or tag.startswith("flaky") or (tag == "system-out" and self._own):
            self._child, self._text = attributes, []
            self._parser.CharacterDataHandler = self._keep_text
        elif tag == "property" and attributes.get("name") == ABOUT:
            self._adopt(msgspec.json.decode(attributes.get("value", ""), type=About))

    def _keep_text(self, text: str) -> None:
        self._text.append(text)
        if len(self._text) > 64:
            self._text = [shorten("".join(self._text), 8 * MESSAGE_LIMIT)]

    def _start_case(self, attributes: dict[str, str]) -> None:
        if self._case is not None:
            raise UsageError(f"{self._path}: line {self._parser.CurrentLineNumber} has a test case inside another.")
        self._seen += 1
        try:
            seconds = float(attributes.get("time") or 0)
        except ValueError:
            seconds = 0.0
        self._case = case = Result("", "", "", "", "passed", seconds=seconds if 0 < seconds < 1e9 else 0.0)
        self._name, classname = attributes.get("name", ""), attributes.get("classname", "")
        self._previous, self._written = self._written, self._name
        if "status" in attributes or "result" in attributes:
            for stated in (attributes.get("status", "").lower(), attributes.get("result", "").lower()):
                if stated in _NOT_RUN or stated in _STATED:
                    case.outcome, case.message = _STATED.get(stated, "skipped"), stated
        if " " in self._name and not self._own:
            if subtest := _SUBTEST.fullmatch(self._name):
                self._name = subtest[1]
            elif fixture := _FIXTURE.fullmatch(self._name):
                self._name, classname = fixture[1], fixture[2]
        if classname != self._classname:
            self._move_to(classname, attributes.get("file", ""))

    def _move_to(self, classname: str, file: str) -> None:
        self._classname = classname
        innermost = self._suites[-1] if self._suites else {}
        if self._own:
            home = Home((), classname, innermost.get("file", ""), innermost.get("package", ""))
        else:
            # unittest-xml-reporting stamps its suites with the time, and files subtests under suites of their own.
            names = (suite.get("name", "") for suite in self._suites)
            suites = tuple(name for name in names if not _TIMESTAMP.search(name) and not name.startswith("unittest."))
            classname = _TIMESTAMP.sub("", classname)
            home = Home(suites, classname, file if classname.startswith("__main__") or "." not in classname else "")
        self._tests = self._cases.homes.setdefault(home, {})

    def _end(self, tag: str) -> None:
        self._depth -= 1
        if tag == "testcase":
            self._end_case()
        elif tag == "testsuite":
            self._suites.pop()
            self._classname = None
        elif self._parser.CharacterDataHandler and tag != "stackTrace" and (self._own or not tag.startswith("system-")):
            self._parser.CharacterDataHandler = None
            self._end_detail(tag, "".join(self._text).strip())

    def _end_detail(self, tag: str, text: str) -> None:
        case, summary = self._case, self._child.get("message", "").strip()
        self._saw_failure |= tag != "skipped"
        if tag == "system-out":
            if case and text.startswith(EXTRAS):
                fields = msgspec.to_builtins(case) | msgspec.json.decode(text[len(EXTRAS) :], type=dict)
                self._case = msgspec.convert(fields, Result)
            return
        message = text if self._own or text.startswith(summary) else f"{summary}\n\n{text}".strip()
        message = shorten(self._clean(message))
        if case is None:
            if tag != "skipped":
                self._cases.problems.append(f"{self._path.name} reports an error outside any test: {message[:200]}")
        elif tag not in _OUTCOMES:
            case.flaky, case.message = case.outcome == "passed", case.message or message
        else:
            expected = tag == "skipped" and "xfail" in self._child.get("type", "").lower()
            detail = Result("", "", "", "", "xfailed" if expected else _OUTCOMES[tag], message, seconds=case.seconds)
            self._case = detail if case.outcome == "passed" else combine(case, detail)
            if summary in ("collection failure", "collection skipped") and not self._own:
                self._case.phase = "collection"
                self._move_to(f"{self._classname}.{self._name}".lstrip("."), "")
                self._name, self._classname = "", None

    def _end_case(self) -> None:
        case, self._case = self._case, None
        assert case is not None
        name = sys.intern(self._name)
        if not name and case.phase != "collection":
            self._cases.problems.append(f"{self._path.name} has a nameless test case: its run was interrupted")
        elif (earlier := self._tests.setdefault(name, case)) is not case:
            merged = self._tests[name] = combine(earlier, case)
            # pytest-rerunfailures writes each failed attempt as a bare test case.
            rerun = self._written == self._previous
            merged.flaky = merged.outcome == "passed" and (earlier.flaky or case.flaky or rerun)
