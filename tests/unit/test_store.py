import tempfile
from pathlib import Path
from xml.sax.saxutils import quoteattr

import pytest
from hypothesis import given
from hypothesis import strategies as st

from npumatrix.errors import Exit, UsageError
from npumatrix.plan.importing import import_junit
from npumatrix.report.junit import junit
from npumatrix.store import journal
from npumatrix.store.events import Collected, Column, Ended, Notice, Planned, Result, SuitePlan, Unit
from npumatrix.store.recorder import Recorder
from npumatrix.store.results import Results
from npumatrix.store.run import Run
from npumatrix.text import printable
from npumatrix.verdict import causes

KEY = ("one", "s", "test_a.py")
OUTCOMES = st.sampled_from(["passed", "failed", "error", "skipped", "xfailed", "crashed", "timeout"])
CASES = st.dictionaries(
    st.text(max_size=8).map(lambda text: f"test_a.py::T::test_x[{printable(text)}]"), OUTCOMES, min_size=1
)


def record(folder, outcomes, message=""):
    header = {"origin": "run", "columns": {"one": Column("cpu")}, "suites": {"s": SuitePlan(("one",))}}
    with Recorder.start(Results(Path(folder)), **header) as recorder:
        results = [Result(*KEY, test, outcome, message) for test, outcome in outcomes.items()]
        recorder.emit([Planned("", [Unit(*KEY)]), Collected(*KEY, list(outcomes), 1), *results, Ended(*KEY, 1)])
        recorder.finish()
    return recorder.run


def imported(folder, **documents):
    for env, xml in documents.items():
        Path(folder, env).write_bytes(xml if isinstance(xml, bytes) else xml.encode())
    return import_junit({env: [Path(folder, env)] for env in documents}, None, Results(Path(folder)), "")


def suite_of(*classnames, name="pytest"):
    cases = "".join(f'<testcase classname={quoteattr(classname)} name="test_x"/>' for classname in classnames)
    return f'<testsuite name="{name}">{cases}</testsuite>'


@given(CASES, st.floats(0, 1))
def test_a_journal_cut_anywhere_is_incomplete_and_invents_nothing(outcomes, fraction):
    with tempfile.TemporaryDirectory() as folder:
        path = record(folder, outcomes).folder / journal.NAME
        assert {test.id: test.outcome for test in Run.load(path.parent).tests} == outcomes
        header, _, rest = path.read_bytes().partition(b"\n")
        path.write_bytes(header + b"\n" + rest[: int((len(rest) - 1) * fraction)])
        run = Run.load(path.parent)
        assert run.status == Exit.INCOMPLETE
        assert all(test.outcome in ("not-run", outcomes.get(test.id)) for test in run.tests)


@given(st.binary(min_size=1), st.integers(1, 5))
def test_a_damaged_line_is_never_green(garbage, place):
    with tempfile.TemporaryDirectory() as folder:
        path = record(folder, {"test_a.py::a": "passed", "test_a.py::b": "failed"}).folder / journal.NAME
        lines = path.read_bytes().splitlines(keepends=True)
        path.write_bytes(b"".join([*lines[:place], garbage + b"\n", *lines[place + 1 :]]))
        assert Run.load(path.parent).status == Exit.INCOMPLETE


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / journal.NAME).write_text('{"format": 99}\n')
    with pytest.raises(UsageError, match="Upgrade"):
        Run.load(tmp_path)


@given(CASES, st.text())
def test_our_junit_round_trips(outcomes, message):
    with tempfile.TemporaryDirectory() as folder:
        run = imported(folder, one="".join(junit(record(folder, outcomes, message), "one", "")))
        assert {test.id: test.outcome for test in run.tests} == outcomes


@given(st.integers(0, len(suite_of("a", "b")) - 1))
def test_junit_cut_anywhere_is_refused(length):
    with tempfile.TemporaryDirectory() as folder, pytest.raises(UsageError, match=r"truncated|empty"):
        imported(folder, one=suite_of("a", "b")[:length])


@pytest.mark.parametrize(
    ("declared", "encoding"), [("utf-8", "utf-16"), ("UTF-16", "utf-16-be"), ("GBK", "gbk"), ("utf-8", "utf-8-sig")]
)
def test_junit_encodings(tmp_path, declared, encoding):
    xml = f'<?xml version="1.0" encoding="{declared}"?>{suite_of("test_中.T")}'.encode(encoding)
    assert [test.id for test in imported(tmp_path, one=xml).tests] == ["test_中.py::T::test_x"]


@pytest.mark.parametrize(
    ("xml", "cause"),
    [
        ('<!DOCTYPE t [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><testsuite>&b;</testsuite>', "entities"),
        ("<testsuite>" * 101, "deeper than 100"),
        ("<html/>", "not JUnit"),
        ("{}", "not well-formed"),
    ],
)
def test_junit_refusals(tmp_path, xml, cause):
    with pytest.raises(UsageError, match=cause):
        imported(tmp_path, one=xml)


@pytest.mark.parametrize(
    ("one", "two", "files"),
    [
        (["v271.test.jit.test_a.T"], ["ci.py311.test.jit.test_a.T"], ["test/jit/test_a.py"]),
        (["test.jit.test_a.T-20260101120000"], ["test_a.T"], ["test_a.py"]),
        (["x.jit.test_a.T", "x.fx.test_a.T"], ["y.jit.test_a.T", "y.fx.test_a.T"], ["jit/test_a.py", "fx/test_a.py"]),
        (["a.tests.test_a.T", "b.tests.test_a.T"],) * 2 + (["a/tests/test_a.py", "b/tests/test_a.py"],),
    ],
)
def test_one_test_has_one_id_and_namesakes_stay_apart(tmp_path, one, two, files):
    run = imported(tmp_path, one=suite_of(*one), two=suite_of(*two, name="run-20260102130000"))
    assert [test.id for test in run.tests] == [f"{file}::T::test_x" for file in files] * 2


def own_junit(folder, suite="s", device="cpu", apis=(), problem=""):
    key = ("one", suite, "test_a.py")
    header = {"origin": "run", "columns": {"one": Column(device)}, "suites": {suite: SuitePlan(("one",), apis)}}
    with Recorder.start(Results(folder), **header) as recorder:
        recorder.emit([Planned("", [Unit(*key)]), Result(*key, "test_a.py::test_x", "passed"), Ended(*key, 1)])
        recorder.emit([Notice(problem, problem=True)] if problem else [])
        recorder.finish()
    return "".join(junit(recorder.run, "one", ""))


def imported_together(folder, documents):
    paths = [folder / f"{place}.xml" for place in range(len(documents))]
    for path, xml in zip(paths, documents, strict=True):
        path.write_text(xml)
    return import_junit({"one": paths}, None, Results(folder), "")


@pytest.mark.parametrize("order", [1, -1])
def test_several_of_our_files_in_one_environment_keep_every_suite_and_problem(tmp_path, order):
    documents = [own_junit(tmp_path, problem="a shard is missing"), own_junit(tmp_path), own_junit(tmp_path, "other")]
    run = imported_together(tmp_path, documents[::order])
    assert (run.status, [problem.text for problem in run.problems]) == (Exit.INCOMPLETE, ["a shard is missing"])
    assert sorted(test.suite for test in run.tests) == ["other", "s"]


@pytest.mark.parametrize("order", [1, -1])
def test_files_that_one_column_would_misdescribe_are_refused(tmp_path, order):
    for other in (own_junit(tmp_path), own_junit(tmp_path, device="npu", apis=("a.b",)), suite_of("test_a")):
        with pytest.raises(UsageError, match="environment of its own"):
            imported_together(tmp_path, [own_junit(tmp_path, device="npu"), other][::order])


def test_a_header_that_counts_unseen_failures_is_not_green(tmp_path):
    assert imported(tmp_path, one=suite_of("a").replace("name=", 'failures="1" name=', 1)).status == Exit.INCOMPLETE


def test_failures_are_grouped_by_cause():
    messages = [f"RuntimeError: {n} of 0x{n:x}f differ in /tmp/{n}/a" for n in range(398)]
    messages += ["error code 507015", "error code 207001"]
    groups = causes.group(Result(*KEY, str(n), "failed", message) for n, message in enumerate(messages))
    assert [len(cause.tests) for cause in groups] == [398, 1, 1]
