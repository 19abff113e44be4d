"""report.json and tests.jsonl, as they are written and read back."""

import dataclasses
import json

import msgspec
import pytest

from npumatrix.base.identity import code_digest
from npumatrix.inside.observing.facts import Observation
from npumatrix.report import data, wording
from npumatrix.store.events import Collected, Comparison, LeftOut, Result
from npumatrix.store.reports import CellEntry, ReportJson, ResultLine, read_report
from npumatrix.verdict.cells.table import Table
from support.nights import Nights, prepared
from support.project import ROOT
from support.tables import FILE, call, result, run_of, table_of

STORED_REPORTS = sorted((ROOT / "tests/data").rglob("report.json"))


@pytest.mark.parametrize("file", STORED_REPORTS, ids=lambda file: file.parent.name)
def test_the_reports_of_earlier_releases_are_read(file):
    written, read = json.loads(file.read_text()), read_report(file.parent)
    assert [(cell.api, cell.status) for cell in read.cells] == [(c["api"], c["status"]) for c in written["cells"]]
    assert [entry.seconds for entry in read.files] == [entry["seconds"] for entry in written["files"]]


@pytest.mark.parametrize("content", [None, b"", b"{}", b"\xff", b'{"cells": 1}'])
def test_a_missing_or_damaged_report_is_none(tmp_path, content):
    if content is not None:
        (tmp_path / "report.json").write_bytes(content)
    assert read_report(tmp_path) is None


def test_what_is_written_has_the_declared_types(tmp_path):
    wrong = Comparison("forward", "wrong", ("aten::neg",))
    tests = [result("test_neg", "failed", ["torch.neg"], comparison=wrong, dtype="int8"), result("test_x", flaky=True)]
    folder = Nights(tmp_path)(tests, more=[prepared(cann_ops="9.0.1")], suite={"apis": ("torch.neg",)}).folder
    report = msgspec.json.decode((folder / "report.json").read_bytes(), type=ReportJson[CellEntry])
    assert (report.cells[0].dtypes, report.envs["one"].cann_ops) == ({"int8": "fail"}, "9.0.1")
    assert (report.suspects[0].operator, report.flaky[0].id) == ("aten::neg", f"{FILE}::test_x")


def test_every_observed_fact_has_a_place_in_a_result_and_in_its_line():
    defaults = {field.name: field.default for field in msgspec.structs.fields(Result)}
    for fact in dataclasses.fields(Observation):
        assert defaults[fact.name] == fact.default
        # The line gives the entry as the link of each of its APIs.
        assert fact.name in (*ResultLine.__struct_fields__, "entry")


def test_a_line_has_only_the_fields_that_apply():
    test = result("test_x", calls={"torch.neg": call("device")}, attempt=2, used_device=False)
    line = json.loads(b"".join(data.tests_jsonl(table_of([test]))))
    assert {name: line[name] for name in list(line)[8:]} == {
        "attempts": 2,
        "calls": {"torch.neg": {"direct": True, "returned_on": ["device"]}},
        "used_device": False,
    }


def test_the_report_says_what_the_budget_left_out():
    begun, waiting = ("one", "main", FILE), ("one", "main", "test_b.py")
    collected = Collected(*begun, [f"{FILE}::test_{name}" for name in ("x", "neg", "y")], 3)
    run = run_of([result("test_x")], more=[collected, LeftOut(*begun), LeftOut(*waiting)], apis=("torch.neg",))
    report = json.loads(data.report_json(Table(run)))
    assert [(entry["file"], entry["tests"]) for entry in report["left_out"]] == [(FILE, 2), ("test_b.py", None)]
    assert (report["cells"][0]["status"], "budget" in report["cells"][0]["reason"]) == ("untested", True)
    assert "The budget left out 2 tests" in wording.verdict(run)


def test_the_digest_follows_the_code_and_nothing_else(tmp_path):
    def digest_of(name, files):
        for path, text in files.items():
            (tmp_path / name / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name / path).write_text(text)
        return code_digest(tmp_path / name)

    code = {"a.py": "1", "simulator/a.cpp": "1"}
    installed = code | {"shipped/suites/test_a.py": "", "__pycache__/a.pyc": "", "a.py.orig": ""}
    assert digest_of("checkout", code) == digest_of("installed", installed)
    others = [digest_of(f"other{number}", code | {path: "2"}) for number, path in enumerate(code)]
    assert code_digest(tmp_path / "checkout") not in others
