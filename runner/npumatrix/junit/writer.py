"""A column of a run as JUnit that is valid against Jenkins's junit-10.xsd, and that imports back to the same table.

lxml writes all of it, a test case at a time, so that a million results never sit in one tree.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import TYPE_CHECKING

import msgspec
from lxml import etree
from msgspec.structs import replace

from npumatrix.base.text import headline, printable
from npumatrix.junit.properties import ABOUT, COPIED_FIELDS, ELEMENTS, EXTRAS, About, Extras, dotted, home_of
from npumatrix.report import wording
from npumatrix.store.events import Result
from npumatrix.store.run import Run
from npumatrix.verdict import status
from npumatrix.verdict.cells import proof

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

_DECLARATION = '<?xml version="1.0" encoding="utf-8"?>\n'
# Marks where a serialised element is cut, for other text to go between the pieces.
_GAP = "\ufdd0"
_NEEDS_NO_ESCAPING = re.compile(r"[\w.\[\]-]+").fullmatch
_SHOWN_BY_ELEMENT = ("passed", "failed", "skipped", "error")

_copied_fields = attrgetter(*COPIED_FIELDS)
_NOTHING_TO_COPY = _copied_fields(Extras())


def junit(run: Run, env: str, banner: str) -> Iterator[str]:
    """Yield the text of one environment's file. `banner` says what the run is evidence of."""
    tests = [test for test in run.tests if test.env == env]
    opening, closing = _tags(_element("testsuites", name=f"{env}: {banner}"))
    yield _DECLARATION + opening
    yield _serialise(_about(run, env))
    # Most viewers show the names of suites, and nothing above them.
    column = f"{env} (simulated)" if proof.device_of(run, env) == "sim" else env
    for (suite, file), of_file in groupby(tests, attrgetter("suite", "file")):
        yield _testsuite(column, suite, file, list(of_file))
    yield closing


def _about(run: Run, env: str) -> "Element":
    """Return the first <testsuite>: what the column ran on, and an error for each reason why it is incomplete."""
    header = run.header
    about = About(
        column=replace(header.columns[env], device=proof.device_of(run, env)),
        suites={name: suite for name, suite in header.suites.items() if env in suite.envs},
        missing=run.missing[env],
        problems=_problems_that_no_test_shows(run, env),
        wanted_apis=header.selection.apis,
        units=[replace(state.unit, selectors=()) for state in run.files.values() if state.unit.env == env],
        surface=run.plan.surface.get(env, {}) if run.plan else {},
    )
    count = str(len(about.problems))
    suite = _element("testsuite", name=ABOUT, tests=count, failures="0", errors=count)
    properties = etree.SubElement(suite, "properties")
    properties.append(_element("property", name="device", value=about.column.device))
    for name, value in _commits(run, env).items():
        properties.append(_element("property", name=name, value=value))
    properties.append(_element("property", name=ABOUT, value=_as_json(about)))
    # Other readers of this file must not see an incomplete run as green.
    for number, problem in enumerate(about.problems, 1):
        case = etree.SubElement(suite, "testcase", classname=ABOUT, name=f"complete run {number}")
        case.append(_element("error", message=problem))
    return suite


def _problems_that_no_test_shows(run: Run, env: str) -> list[str]:
    if any(result.env == env and result.could_not_run for result in status.news(run)):
        return []
    return [problem.text for problem in status.problems(run) if problem.env in ("", env)]


def _commits(run: Run, env: str) -> dict[str, str]:
    found = {"tested": wording.what_was_tested(run, env)}
    for build in run.prepared[env]:
        found["torch_npu_commit"] = build.torch_npu_commit
        found["torch_npu_sha256"] = build.torch_npu_sha256
    for source in run.sources_of(env):
        found[f"source {source.name}"] = source.commit if source.committed else "uncommitted"
    return {name: value for name, value in found.items() if value}


def _testsuite(column: str, suite: str, file: str, tests: Sequence[Result]) -> str:
    counts = Counter(map(ELEMENTS.get, map(attrgetter("outcome"), tests)))
    opening, closing = _tags(
        _element(
            "testsuite",
            name=f"{column} {file}",
            package=suite,
            file=file,
            tests=str(len(tests)),
            failures=str(counts["failure"]),
            errors=str(counts["error"]),
            skipped=str(counts["skipped"]),
        )
    )
    lines = [opening]
    writers: dict[str, _CaseWriter] = {}
    for test in tests:
        # A test's parameters may hold "::" too.
        head, bracket, parameters = test.id.partition("[")
        home, _, name = head.rpartition("::")
        if home not in writers:
            writers[home] = _CaseWriter(file, home)
        lines.append(writers[home].write(test, name + bracket + parameters))
    return "".join([*lines, closing])


class _CaseWriter:
    """Writes the test cases of one class or module. `home` is their id up to the name."""

    def __init__(self, file: str, home: str) -> None:
        self._classname = dotted(file) + home[len(file) :].replace("::", ".")
        self._shows_id = home_of(file, self._classname) == home
        # An element costs ten times as much as a string, so bare passes are filled into one that is written once.
        bare_pass = _element("testcase", classname=self._classname, name=_GAP, time=_GAP)
        self._before_name, self._before_time, self._after_time = _serialise(bare_pass).rsplit(_GAP, 2)

    def write(self, test: Result, name: str) -> str:
        is_bare_pass = test.outcome == "passed" and not test.flaky and _copied_fields(test) == _NOTHING_TO_COPY
        if is_bare_pass and self._shows_id and _NEEDS_NO_ESCAPING(name):
            return f"{self._before_name}{name}{self._before_time}{test.seconds:.3f}{self._after_time}"

        case = _element("testcase", classname=self._classname, name=name, time=f"{test.seconds:.3f}")
        if test.outcome != "passed" or test.flaky:
            detail = _element(
                ELEMENTS.get(test.outcome, "flakyFailure"), type=test.outcome, message=headline(test.message)
            )
            detail.text = printable(test.message)
            case.append(detail)
        extras = Extras("", None, *_copied_fields(test))
        if not self._shows_id:
            extras.id = test.id
        if test.outcome not in _SHOWN_BY_ELEMENT:
            extras.outcome = test.outcome
        if extras != Extras():
            etree.SubElement(case, "system-out").text = EXTRAS + _as_json(extras)
        return _serialise(case)


def _element(tag: str, /, **attributes: str) -> "Element":
    return etree.Element(tag, {name: printable(value) for name, value in attributes.items()})


def _serialise(element: "Element") -> str:
    return etree.tostring(element, encoding="unicode") + "\n"


def _tags(element: "Element") -> tuple[str, str]:
    """Return the start tag and the end tag of an element, for its children to be written between them."""
    element.text = f"\n{_GAP}"
    opening, _, closing = _serialise(element).rpartition(_GAP)
    return opening, closing


def _as_json(value: About | Extras) -> str:
    """Return JSON that XML can hold, as it is ASCII wherever it would not be printable."""
    text = msgspec.json.encode(value).decode()
    if text.isprintable():
        return text
    return json.dumps(json.loads(text))
