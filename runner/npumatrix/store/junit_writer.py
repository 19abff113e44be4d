"""JUnit from the journal, valid against Jenkins's schema."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter

import msgspec

from npumatrix.store.events import Result
from npumatrix.store.junit_format import ABOUT, ELEMENTS, EXTRAS, About, Extras, dotted, home_of
from npumatrix.store.run import Run
from npumatrix.text import headline, printable


def junit(run: Run, env: str, banner: str) -> Iterator[str]:
    tests = [test for test in run.tests if test.env == env]
    yield f'<?xml version="1.0" encoding="utf-8"?>\n<testsuites name="{_escape(f"{env}: {banner}")}">\n'
    yield _about(run, env, any(test.could_not_run for test in tests))
    for (suite, file), group in groupby(tests, attrgetter("suite", "file")):
        yield _testsuite(env, suite, file, list(group))
    yield "</testsuites>\n"


def _about(run: Run, env: str, shows_incompleteness: bool) -> str:
    header = run.header
    problems = [problem.text for problem in run.problems if problem.env in ("", env) and not shows_incompleteness]
    suites = {name: suite for name, suite in header.suites.items() if env in suite.envs}
    about = About(header.columns[env], suites, run.missing[env], problems, header.selection.apis)
    # Other readers of this file must not see an incomplete run as green.
    cases = "".join(
        f'<testcase classname="{ABOUT}" name="complete run {number}"><error message="{_escape(text)}"/></testcase>\n'
        for number, text in enumerate(problems, 1)
    )
    return (
        f'<testsuite name="{ABOUT}" tests="{len(problems)}" failures="0" errors="{len(problems)}">\n<properties>'
        f'<property name="device" value="{about.column.device}"/>'
        f'<property name="{ABOUT}" value="{_escape(msgspec.json.encode(about).decode())}"/>'
        f"</properties>\n{cases}</testsuite>\n"
    )


def _testsuite(env: str, suite: str, file: str, tests: list[Result]) -> str:
    outcomes = Counter(map(attrgetter("outcome"), tests))
    counts = Counter(ELEMENTS.get(outcome) for outcome in outcomes.elements())
    lines = [
        f'<testsuite name="{_escape(f"{env} {file}")}" package="{_escape(suite)}" file="{_escape(file)}" '
        f'tests="{len(tests)}" failures="{counts["failure"]}" '
        f'errors="{counts["error"]}" skipped="{counts["skipped"]}">\n'
    ]
    last_home, opening, readable = None, "", True
    for test in tests:
        head, bracket, parameters = test.id.partition("[")
        home, _, name = head.rpartition("::")
        if home != last_home:
            classname = dotted(file) + home[len(file) :].replace("::", ".")
            last_home, opening = home, f'<testcase classname="{_escape(classname)}" name="'
            readable = home_of(file, classname) == home
        name = name if name.isidentifier() and not bracket else _escape(name + bracket + parameters)
        if test.outcome == "passed" and readable and not (test.calls or test.marks or test.message or test.flaky):
            lines.append(f'{opening}{name}" time="{test.seconds:.3f}"/>\n')
        else:
            lines.append(f'{opening}{name}" time="{test.seconds:.3f}">{_details(test, readable)}</testcase>\n')
    return "".join([*lines, "</testsuite>\n"])


def _details(test: Result, readable: bool) -> str:
    xml = ""
    described = f'type="{test.outcome}" message="{_escape(headline(test.message))}">{_escape_text(test.message)}'
    if element := ELEMENTS.get(test.outcome):
        xml = f"<{element} {described}</{element}>"
    elif test.flaky:
        xml = f"<flakyFailure {described}</flakyFailure>"
    extras: Extras = {
        "id": "" if readable else test.id,
        "outcome": "" if test.outcome in ("passed", "failed", "skipped", "error") else test.outcome,
        "phase": "" if test.phase == "call" else test.phase,
        "marks": test.marks,
        "calls": test.calls,
        "blind_spot": test.blind_spot,
    }
    if extras := {name: value for name, value in extras.items() if value}:
        xml += f"<system-out>{EXTRAS}{_escape_text(msgspec.json.encode(extras).decode())}</system-out>"
    return xml


def _escape_text(text: str) -> str:
    return printable(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _escape(text: str) -> str:
    return _escape_text(text).replace('"', "&quot;").replace("\n", "&#10;").replace("\t", "&#9;")
