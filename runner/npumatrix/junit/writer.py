"""A column of a run as JUnit that is valid against Jenkins's junit-10.xsd, and that imports back to the same table.

Its test cases are written as text, one at a time, since lxml takes five times as long over a million.
"""

import html
import json
import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby
from operator import attrgetter
from typing import TYPE_CHECKING, BinaryIO

import msgspec
from lxml import etree
from msgspec.structs import replace

from npumatrix.base.text import headline, printable
from npumatrix.inside.node_ids import TestId
from npumatrix.junit.properties import ABOUT, COPIED_FIELDS, ELEMENTS, EXTRAS, About, Extras, dotted, home_of
from npumatrix.store.events import Result
from npumatrix.store.run import Run
from npumatrix.verdict import status
from npumatrix.verdict.cells import proof

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

_SHOWN_BY_ELEMENT = ("passed", "failed", "skipped", "error")
_NOT_AN_NPU = {"sim": "simulated", "cpu": "CPU"}
# An environment may also name a file or a URL.
_VERSION = re.compile(r"\d[\w.+]*")

_copied_fields = attrgetter(*COPIED_FIELDS)
_NOTHING_TO_COPY = _copied_fields(Extras())


def write_junit(stream: BinaryIO, run: Run, env: str, banner: str, tested: str = "") -> None:
    """Write one environment's file. `banner` says what the run is evidence of, and `tested` which code it tested."""
    # Some viewers show the names of suites and nothing above them, and others only a test's class and name.
    column = printable(_name_of_column(run, env))
    # Jenkins takes all up to the last dot for a package.
    class_prefix = f"{column}."
    name = _attribute(f"{env}: {banner}")
    stream.write(f"<?xml version='1.0' encoding='utf-8'?>\n<testsuites name=\"{name}\">\n".encode())
    stream.write(etree.tostring(_about(run, env, tested, class_prefix), encoding="utf-8") + b"\n")
    for (suite, file), grouped in groupby(run.tests_of(env), attrgetter("suite", "file")):
        of_file = list(grouped)
        stream.write(f"<testsuite {_attributes_of_suite(column, suite, file, of_file)}>".encode())
        stream.writelines(_testcase(test, class_prefix).encode() for test in of_file)
        stream.write(b"</testsuite>\n")
    stream.write(b"</testsuites>")


def _name_of_column(run: Run, env: str) -> str:
    """Name a column with its version, and with what it ran on unless that was an NPU."""
    torch = run.header.columns[env].torch
    remarks = [f"torch {torch}"] if _VERSION.fullmatch(torch) and torch not in env else []
    if proof.is_device_unknown(run, env):
        remarks.append("imported")
    elif device := _NOT_AN_NPU.get(proof.device_of(run, env)):
        remarks.append(device)
    return f"{env} ({', '.join(remarks)})" if remarks else env


def _about(run: Run, env: str, tested: str, class_prefix: str) -> "Element":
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
        class_prefix=class_prefix,
    )
    count = str(len(about.problems))
    suite = _element("testsuite", name=ABOUT, tests=count, failures="0", errors=count)
    properties = etree.SubElement(suite, "properties")
    properties.append(_element("property", name="device", value=about.column.device))
    for name, value in _commits(run, env, tested).items():
        properties.append(_element("property", name=name, value=value))
    properties.append(_element("property", name=ABOUT, value=_as_json(about)))
    # Other readers of this file must not see an incomplete run as green.
    for number, problem in enumerate(about.problems, 1):
        case = etree.SubElement(suite, "testcase", classname=class_prefix + ABOUT, name=f"complete run {number}")
        case.append(_element("error", message=problem))
    return suite


def _problems_that_no_test_shows(run: Run, env: str) -> list[str]:
    if any(result.env == env and not status.known(run).covers(result) for result in run.stuck):
        return []
    return [problem.text for problem in status.problems(run) if problem.env in ("", env)]


def _commits(run: Run, env: str, tested: str) -> dict[str, str]:
    found = {"tested": tested}
    for build in run.prepared[env]:
        found["torch_npu_commit"] = build.torch_npu_commit
        found["torch_npu_sha256"] = build.torch_npu_sha256
    for source in run.sources_of(env):
        found[f"source {source.name}"] = source.commit if source.committed else "uncommitted"
    return {name: value for name, value in found.items() if value}


def _attributes_of_suite(column: str, suite: str, file: str, tests: Sequence[Result]) -> str:
    counts = Counter(map(ELEMENTS.get, map(attrgetter("outcome"), tests)))
    names = {"name": f"{column} {file}", "package": suite, "file": file, "tests": len(tests)}
    names |= {"failures": counts["failure"], "errors": counts["error"], "skipped": counts["skipped"]}
    return " ".join(f'{name}="{_attribute(str(value))}"' for name, value in names.items())


def _testcase(test: Result, class_prefix: str) -> str:
    home, name = _home_and_name(test.id)
    classname, shows_id = _classname(class_prefix, test.file, home)
    content = ""
    if test.outcome != "passed" or test.flaky:
        tag = ELEMENTS.get(test.outcome, "flakyFailure")
        summary, text = _summary_and_text(test.message)
        content = f'<{tag} type="{test.outcome}" message="{summary}">{text}</{tag}>'
    outcome = None if test.outcome in _SHOWN_BY_ELEMENT else test.outcome
    copied = _copied_fields(test)
    if outcome or not shows_id or copied != _NOTHING_TO_COPY:
        extras = _as_json(Extras("" if shows_id else test.id, outcome, *copied))
        content += f"<system-out>{EXTRAS}{html.escape(extras, quote=False)}</system-out>"
    return (
        f'\n<testcase classname="{classname}" name="{_attribute(name)}" time="{test.seconds:.3f}">{content}</testcase>'
    )


def _home_and_name(test: str) -> tuple[str, str]:
    """Split an id before its function."""
    home, separator, function = test.rpartition("::")
    if separator and function and "[" not in test:
        return home, function
    parts = TestId.parse(test)
    if parts.is_file:
        return "", parts.file + parts.parameters
    return "::".join([parts.file, *parts.classes]), parts.name + parts.parameters


@lru_cache
def _summary_and_text(message: str) -> tuple[str, str]:
    return _attribute(headline(message)), html.escape(printable(message), quote=False)


@lru_cache
def _classname(prefix: str, file: str, home: str) -> tuple[str, bool]:
    """Return the classname of the tests whose ids start with `home`, and whether a reader gets that start back."""
    classname = dotted(file) + home[len(file) :].replace("::", ".")
    return _attribute(prefix + classname), home_of(file, classname) == home


def _attribute(text: str) -> str:
    """Escape a text for between double quotes, where a reader would take a line break for a space."""
    if text.isidentifier():
        return text
    return html.escape(printable(text), quote=False).replace('"', "&quot;").replace("\n", "&#10;").replace("\t", "&#9;")


def _element(tag: str, /, **attributes: str) -> "Element":
    return etree.Element(tag, {name: printable(value) for name, value in attributes.items()})


def _as_json(value: msgspec.Struct) -> str:
    """Return JSON that XML can hold, as it is ASCII wherever it would not be printable."""
    text = msgspec.json.encode(value).decode()
    if text.isprintable():
        return text
    return json.dumps(json.loads(text))
