"""Reading JUnit, and writing our own."""

import io
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.sax.saxutils import quoteattr

import pytest
from hypothesis import given
from hypothesis import strategies as st
from lxml import etree

from npumatrix.base.errors import Exit, UsageError
from npumatrix.base.text import printable
from npumatrix.junit.importing import import_junit
from npumatrix.junit.properties import COPIED_FIELDS
from npumatrix.junit.writer import write_junit
from npumatrix.store.events import Claim, Column, Comparison, Ended, Missing, Notice, Planned, Result, SuitePlan, Unit
from npumatrix.store.recorder import Recorder
from npumatrix.store.results import Results
from npumatrix.verdict import status
from npumatrix.verdict.cells.table import Table
from support.nights import prepared
from support.tables import call, result, run_of

OUTCOMES = st.sampled_from(["passed", "failed", "error", "skipped", "xfailed", "crashed", "timeout"])


def imported(folder, **documents):
    for env, xml in documents.items():
        Path(folder, env).write_bytes(xml if isinstance(xml, bytes) else xml.encode())
    return import_junit({env: [Path(folder, env)] for env in documents}, None, Results(Path(folder)), "")


def suite_of(*classnames, name="pytest"):
    cases = "".join(f'<testcase classname={quoteattr(classname)} name="test_x"/>' for classname in classnames)
    return f'<testsuite name="{name}">{cases}</testsuite>'


@pytest.fixture
def varied_run():
    """Every kind of result, and every fact that a cell is judged by."""
    fell_back = {"torch.abs": call("device", fallbacks=("aten::abs",), downcast=True)}
    tests = [
        result("TestOps::test_neg", calls=["torch.neg"], used_device=True, checks={"torch.neg": "noticed"}),
        result("test_cosh", calls=["torch.cosh"], marks=("torch.cosh",), checks={"torch.cosh": "unnoticed"}),
        result("test_sinh", calls=["torch.sinh"], marks=("torch.sinh",), checks={}),
        result("test_log", "error", marks=("torch.log",), phase="setup"),
        result("test_half", "failed", ["torch.neg"], message="AssertionError"),
        result("test_neg[cpu]", "failed", {"torch.neg": call("cpu")}),
        result("test_abs", calls=fell_back, fallbacks=("aten::abs",), downcast=True),
        result("test_cos", calls={}, used_device=False),
        result("test_sin", calls={"torch.sin": call(raised="device")}, blind_spot="a profiler"),
        result("test_op", calls=["torch.tan"], entry=("torch.tan",), dtype="float16"),
        result("test_wrong", "failed", marks=("torch.exp",), dtype="int8", comparison=Comparison("forward", "wrong")),
        result('test_ids[a::b <&">]', "xfailed", message="known\n\x1b[31m<&"),
        result("test_off", "skipped", message="off", marks=("torch.neg",), code="disabled", values={"list": "\ufffe"}),
        result("test_neg_again", "crashed", message="SIGSEGV"),
        result("test_neg_again", calls=["torch.neg"], attempt=2),
        result("test_bare"),
        result("", "error", file="a.b/test_b.py", phase="collection", message="ImportError"),
    ]
    more = [Missing("one", {"torch.nope": ""}), prepared(torch_npu_commit="b" * 40)]
    subjects = {f"test_{name}": f"torch.{name}" for name in ("neg", "abs", "cos", "sin", "nope")}
    surface = {"one": {"torch.flip": Claim(True)}}
    keys = {"infers_apis": True, "unsupported": ("torch.sin",)}
    return run_of(tests, device="sim", subjects=subjects, surface=surface, more=more, **keys)


@pytest.fixture(scope="module")
def schema(tmp_path_factory):
    """Jenkins's junit-10.xsd. pytest's source distribution has a copy, which uv unpacks in its cache."""
    folder = tmp_path_factory.mktemp("schema")
    options = ["--quiet", "--no-deps", "--no-binary=pytest", f"--cache-dir={folder}/cache", f"--target={folder}/site"]
    install = [sys.executable, "-m", "uv", "pip", "install", f"--python={sys.executable}"]
    subprocess.run([*install, *options, "pytest==8.3.2"], check=True)
    return etree.XMLSchema(file=next(folder.rglob("junit-10.xsd")))


def written(run):
    stream = io.BytesIO()
    write_junit(stream, run, "one", "a banner")
    return stream.getvalue().decode()


@pytest.mark.slow
def test_our_junit_is_valid_against_jenkins_schema(schema, varied_run):
    incomplete = run_of([result("test_a")], more=[Notice("a shard is missing", problem=True)])
    for run in (varied_run, incomplete):
        assert schema.validate(etree.fromstring(written(run).encode())), schema.error_log


def test_our_junit_imports_back_to_the_same_table(tmp_path, varied_run):
    def cells(run):
        names = ("api", "status", "proof", "grade", "dtypes", "counts", "disabled", "recovered_crashes", "word")
        return [[getattr(cell, name) for name in names] for cell in Table(run).cells]

    assert cells(imported(tmp_path, one=written(varied_run))) == cells(varied_run)


def test_our_junit_keeps_every_fact_of_a_result(tmp_path, varied_run):
    def facts(run):
        return [[getattr(test, name) for name in ("id", "outcome", "flaky", *COPIED_FIELDS)] for test in run.tests]

    assert facts(imported(tmp_path, one=written(varied_run))) == facts(varied_run)


@pytest.mark.parametrize("options", [{"device": "sim"}, {"more": [prepared(simulated=True)]}])
def test_our_junit_says_and_keeps_that_it_was_simulated(tmp_path, options):
    xml = written(run_of([result("test_a")], **options))
    assert 'name="one (simulated) test_a.py"' in xml
    assert imported(tmp_path, one=xml).header.columns["one"].device == "sim"


@pytest.mark.parametrize(
    ("column", "shown"),
    [
        (Column("npu", "venv"), "one"),
        (Column("npu", "venv", "2.7.1"), "one (torch 2.7.1)"),
        (Column("sim", "venv", "2.7.1"), "one (torch 2.7.1, simulated)"),
        (Column("cpu", "venv"), "one (CPU)"),
    ],
)
def test_a_classname_tells_the_column_and_is_imported_without_it(tmp_path, column, shown):
    run = run_of([result("T::test_a")])
    run.header.columns["one"] = column
    again = imported(tmp_path, one=written(run))
    assert [test.id for test in again.tests] == ["test_a.py::T::test_a"]
    for xml in (written(run), written(again)):
        assert etree.fromstring(xml.encode()).xpath("//testcase/@classname") == [f"{shown}.test_a.T"]


def test_another_tool_s_results_are_not_said_to_be_the_cpu_s(tmp_path):
    assert 'classname="one (imported).test_a.T"' in written(imported(tmp_path, one=suite_of("test_a.T")))


@pytest.mark.parametrize(
    ("bodies", "phase"),
    [
        (['<error message="failed on setup with &quot;OSError&quot;"/>'], "setup"),
        (['<error message="failed on teardown with &quot;OSError&quot;"/>'], "teardown"),
        (["<failure/>", '<error message="failed on teardown with &quot;OSError&quot;"/>'], "call"),
        (['<error message="OSError"/>'], "call"),
    ],
)
def test_pytest_s_errors_outside_a_test_s_body_keep_their_phase(tmp_path, bodies, phase):
    cases = "".join(case("test_a.T", body=body) for body in bodies)
    assert [test.phase for test in imported(tmp_path, one=f"<testsuite>{cases}</testsuite>").tests] == [phase]


def test_text_stays_text():
    text = '中 <a b="&amp;"> ]]>\t\U0001f600'
    xml = written(run_of([result(f"test_x[{text}]", "failed", message=f"{text}\nmore")]))
    [case] = etree.fromstring(xml.encode()).iter("testcase")
    assert (case.get("name"), case[0].get("message"), case[0].text) == (f"test_x[{text}]", text, f"{text}\nmore")


def test_an_incomplete_run_is_not_green_to_other_readers():
    xml = written(run_of([result("test_a")], more=[Notice("a shard is missing", problem=True)]))
    assert etree.fromstring(xml.encode()).findall(".//error")


@given(st.dictionaries(st.text(max_size=8).map(printable), OUTCOMES, min_size=1), st.text())
def test_any_id_and_message_can_be_written(outcomes, message):
    run = run_of([result(f"T::test_x[{text}]", outcome, message=message) for text, outcome in outcomes.items()])
    with tempfile.TemporaryDirectory() as folder:
        again = imported(folder, one=written(run))
    assert [(test.id, test.outcome) for test in again.tests] == [(test.id, test.outcome) for test in run.tests]


@given(st.integers(len("<testsuite"), len(suite_of("a", "b")) - 1))
def test_junit_cut_anywhere_is_refused(length):
    with tempfile.TemporaryDirectory() as folder, pytest.raises(UsageError, match="truncated"):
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
        ('<!DOCTYPE t [<!ENTITY a SYSTEM "two">]><testsuite>&a;</testsuite>', "entities"),
        ("<testsuite>" * 5000 + "</testsuite>" * 5000, "depth"),
        ('<?xml version="1.0" encoding="utf-8"?><testsuite name="中"/>'.encode("gbk"), "encoding"),
        ('<?xml version="1.0" encoding="no-such"?><testsuite/>', "encoding"),
        (" \n", "empty"),
        ("<html/>", "not JUnit"),
        ("{}", "not well-formed"),
    ],
    ids=lambda value: repr(value[:30]),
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
def test_one_test_has_one_id_and_modules_of_one_name_stay_apart(tmp_path, one, two, files):
    run = imported(tmp_path, one=suite_of(*one), two=suite_of(*two, name="run-20260102130000"))
    assert [test.id for test in run.tests] == [f"{file}::T::test_x" for file in files] * 2


def own_junit(folder, suite="s", device="cpu", apis=(), problem=""):
    key = ("one", suite, "test_a.py")
    header = {"origin": "run", "columns": {"one": Column(device)}, "suites": {suite: SuitePlan(("one",), apis)}}
    with Recorder.start(Results(folder), **header) as recorder:
        recorder.emit([Planned("", [Unit(*key)]), Result(*key, "test_a.py::test_x", "passed"), Ended(*key, 1)])
        recorder.emit([Notice(problem, problem=True)] if problem else [])
        recorder.finish()
    return written(recorder.run)


def imported_together(folder, documents):
    paths = [folder / f"{place}.xml" for place in range(len(documents))]
    for path, xml in zip(paths, documents, strict=True):
        path.write_text(xml)
    return import_junit({"one": paths}, None, Results(folder), "")


@pytest.mark.parametrize("order", [1, -1])
def test_several_of_our_files_in_one_environment_keep_every_suite_and_problem(tmp_path, order):
    documents = [own_junit(tmp_path, problem="a shard is missing"), own_junit(tmp_path), own_junit(tmp_path, "other")]
    run = imported_together(tmp_path, documents[::order])
    assert (status.exit_status(run), [each.text for each in status.problems(run)]) == (
        Exit.INCOMPLETE,
        ["a shard is missing"],
    )
    assert sorted(test.suite for test in run.tests) == ["other", "s"]


@pytest.mark.parametrize("order", [1, -1])
def test_files_that_one_column_would_misdescribe_are_refused(tmp_path, order):
    for other in (own_junit(tmp_path), own_junit(tmp_path, device="npu", apis=("a.b",)), suite_of("test_a")):
        with pytest.raises(UsageError, match="environment of its own"):
            imported_together(tmp_path, [own_junit(tmp_path, device="npu"), other][::order])


def test_a_namespace_hides_no_failure(tmp_path):
    xml = f'<testsuite xmlns="urn:junit">{case("test_a.T", body="<failure/>")}</testsuite>'
    assert [test.outcome for test in imported(tmp_path, one=xml).tests] == ["failed"]


def test_a_huge_message_is_read_and_shortened(tmp_path):
    text = "x" * 11_000_000
    failure = f'<failure message="first {text}"><![CDATA[{text} last]]></failure>'
    [test] = imported(tmp_path, one=f"<testsuite>{case('test_a.T', body=failure)}</testsuite>").tests
    assert (test.message[:5], test.message[-4:], len(test.message) < 100_000) == ("first", "last", True)


def test_a_header_that_counts_unseen_failures_is_not_green(tmp_path):
    run = imported(tmp_path, one=suite_of("a").replace("name=", 'failures="1" name=', 1))
    assert status.exit_status(run) == Exit.INCOMPLETE


def case(classname, file="", body=""):
    return f'<testcase classname="{classname}" name="test_x" file="{file}">{body}</testcase>'


def outcomes_of(folder, *suites):
    run = imported_together(folder, [f'<testsuite name="pytest">{cases}</testsuite>' for cases in suites])
    return {test.id: "flaky" if test.flaky else test.outcome for test in run.tests}


def test_one_class_in_two_files_is_two_classes(tmp_path):
    cases = case("T", "test_dense.py") + case("T", "test_sparse.py", "<failure/>")
    assert outcomes_of(tmp_path, cases) == {"test_dense.py::T::test_x": "passed", "test_sparse.py::T::test_x": "failed"}


@pytest.mark.parametrize(
    ("short", "dotted", "file"),
    [
        ("test_ops.py", "test.test_ops.T", "test/test_ops.py"),
        ("nn/test_ops.py", "test.nn.test_ops.T", "test/nn/test_ops.py"),
        ("/home/ci/pytorch/test/test_ops.py", "test.test_ops.T", "test/test_ops.py"),
        ("test_ops.py", "test_ops.T", "test_ops.py"),
    ],
)
def test_two_spellings_of_a_test_are_one_test(tmp_path, short, dotted, file):
    assert outcomes_of(tmp_path, case("T", short), case(dotted, body="<failure/>")) == {f"{file}::T::test_x": "failed"}


def test_a_module_in_a_subfolder_is_no_spelling_of_the_one_above(tmp_path):
    cases = case("T", "test_ops.py"), case("T", "xpu/test_ops.py"), case("test.xpu.test_ops.T", body="<failure/>")
    assert outcomes_of(tmp_path, *cases) == {
        "test_ops.py::T::test_x": "passed",
        "test/xpu/test_ops.py::T::test_x": "failed",
    }


@pytest.mark.parametrize(
    ("after", "counted", "outcome"),
    [("", 1, "flaky"), ("<failure/>", 1, "failed"), ("<skipped/>", 1, "failed"), ("", 0, "failed")],
    ids=["then passed", "then failed", "then skipped", "then interrupted"],
)
def test_pytorchs_reruns(tmp_path, after, counted, outcome):
    rerun = '<rerun message="assert 0">a traceback</rerun>'
    xml = f'<testsuite tests="{counted}">{case("T", "test_a.py", rerun * 2 + after)}</testsuite>'
    [test] = imported(tmp_path, one=xml).tests
    assert ("flaky" if test.flaky else test.outcome) == outcome
