"""A run reads the same from its database as from its journal, and a database that may be wrong is not used."""

import re
import shutil
import sqlite3
import tempfile
from contextlib import closing
from dataclasses import replace as replace_fields
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

import npumatrix
from npumatrix import cli
from npumatrix.base.errors import UsageError
from npumatrix.report import data, explanation, folder, markdown, page, terminal
from npumatrix.store import database, findings
from npumatrix.store.events import Collected, Comparison, Process, Result
from npumatrix.store.findings import Finding
from npumatrix.store.run import Run
from npumatrix.store.stored_run import StoredRun, open_run
from npumatrix.verdict.causes.listing import causes_of
from npumatrix.verdict.cells.stored import table_of
from npumatrix.verdict.cells.table import Table
from npumatrix.verdict.changes import diff
from npumatrix.verdict.changes.history import History
from npumatrix.verdict.release import signoff
from npumatrix.verdict.waivers import shortfalls
from support.nights import Nights, waiver
from support.project import ROOT
from support.tables import FILE, call, result

ENVS, APIS = ("one", "two"), ("torch.sin", "torch.cos", "torch.tan")
TRACEBACK = "ValueError: {0}\n\ntest_a.py:3: in test_x\n    check(x)\nE   ValueError: {0}"
CALLS = st.sampled_from([call("device"), call("cpu"), call(raised="device"), call("device", fallbacks=("aten::sin",))])
ENDINGS = st.fixed_dictionaries(
    {
        "outcome": st.sampled_from(["passed", "passed", "failed", "skipped", "xfailed", "crashed", "error"]),
        "message": st.sampled_from(["", "不支持", *map(TRACEBACK.format, ["pid 1", "pid 2", "other"])]),
        "calls": st.none() | st.dictionaries(st.sampled_from(APIS), CALLS),
        "marks": st.lists(st.sampled_from(APIS), unique=True).map(tuple),
        "dtype": st.sampled_from(["", "float16"]),
        "seconds": st.sampled_from([0.0, 0.1234]),
        "phase": st.sampled_from(["call", "call", "setup", "collection"]),
        "used_device": st.none() | st.booleans(),
        "comparison": st.none() | st.just(Comparison("forward", "value", inputs={"nan": "right"})),
        "process": st.sampled_from([Process(), Process("host", (1,), "forked", "a.log")]),
    }
)
PLACES = st.tuples(
    st.sampled_from(ENVS), st.sampled_from([FILE, "b.py"]), st.sampled_from(["x", "T::y[a::b]", "z", ""])
)
NIGHTS = st.dictionaries(PLACES, ENDINGS, min_size=1, max_size=10)


def conclude(results, night, **options):
    tests = [result(name, env=env, file=file, **ending) for (env, file, name), ending in night.items()]
    never_ended = Collected("one", "main", FILE, [f"{FILE}::unfinished"], 1, {f"{FILE}::unfinished": ["torch.sin"]})
    more = [never_ended] if len(tests) % 2 else []
    return Nights(Path(results))(tests, envs=ENVS, more=more, **options).folder


def every_report(table):
    reports = [terminal.render(table), markdown.render(table), data.report_csv(table), data.report_json(table)]
    reports += [b"".join(data.tests_jsonl(table)), "".join(page.render(table, History.before(table.run)))]
    return reports + [explanation.render(table, api, table.envs) for api in table.rows]


@pytest.mark.slow
@settings(max_examples=30, deadline=None)
@given(NIGHTS, NIGHTS, st.booleans())
def test_reports_and_diffs_are_the_same_from_the_database(night, changes, has_waivers):
    waivers = [waiver(api="torch.sin"), waiver(test="*::x")] if has_waivers else []
    with tempfile.TemporaryDirectory() as results:
        folders = conclude(results, night), conclude(results, night | changes, waivers=waivers)
        stored = [table_of(open_run(run)) for run in folders]
        journaled = [Table(Run.load(run)) for run in folders]
        assert isinstance(stored[1].run, StoredRun)
        for pairs in ([("one", "one"), ("two", "two")], [("one", "two")]):
            assert diff.compare(*stored, pairs).by_key == diff.compare(*journaled, pairs).by_key
        assert every_report(stored[1]) == every_report(journaled[1])
        assert signoff.preview(stored[1]) == signoff.preview(journaled[1])
        assert stored[1].run.tests == journaled[1].run.tests
        assert every_report(Table(stored[1].run.only(["one"]))) == every_report(Table(journaled[1].run.only(["one"])))


@pytest.mark.slow
@settings(max_examples=100, deadline=None)
@given(NIGHTS)
def test_a_cell_that_is_proven_but_for_its_troubles_is_so_when_judged_without_them(night):
    with tempfile.TemporaryDirectory() as results:
        for cell in Table(Run.load(conclude(results, night))).cells:
            in_full = replace_fields(cell, is_proven_but_for_troubles=False)
            quick, full = (shortfalls._shortfalls_without(each, cell.troubled) for each in (cell, in_full))
            assert quick == full or not cell.troubled


@pytest.fixture
def night(tmp_path):
    tests = [
        result("test_sin", calls=["torch.sin", "torch.ones"], marks=("torch.sin",), dtype="float16", seconds=1.5),
        result("test_cos", "failed", ["torch.cos"], marks=("torch.cos",), message=TRACEBACK.format("wrong")),
    ]
    return Nights(tmp_path)(tests, suite={"apis": ("torch.sin", "torch.cos", "torch.ones")}).folder


def query(run, text):
    with closing(sqlite3.connect(run / database.NAME)) as connection, connection:
        return connection.execute(text).fetchall()


def test_sql_gives_each_result_whole(night):
    [cause] = causes_of(Table(Run.load(night)))
    assert query(night, "SELECT env, id, outcome, dtype, seconds, message, cause FROM results") == [
        ("one", f"{FILE}::test_sin", "passed", "float16", 1.5, "", None),
        ("one", f"{FILE}::test_cos", "failed", "", 0.0, TRACEBACK.format("wrong"), cause.id),
    ]
    assert query(night, "SELECT * FROM links") == [(0, "torch.sin", "marker"), (1, "torch.cos", "marker")]
    assert query(night, "SELECT status FROM cells WHERE api = 'torch.cos'") == [("fail",)]


def test_the_manual_s_queries_find_something(night):
    queries = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/results.md").read_text(), re.DOTALL)
    statements = [statement for text in queries for statement in text.split(";") if statement.strip()]
    assert statements
    for statement in statements:
        assert query(night, statement), statement


def test_a_repeated_line_of_a_traceback_is_stored_once(tmp_path):
    tests = [result(f"test_{number}", "failed", message=TRACEBACK.format(number)) for number in range(3)]
    assert query(Nights(tmp_path)(tests).folder, "SELECT count(*) FROM lines WHERE text LIKE '%check(x)'") == [(1,)]


def test_an_exercised_api_names_its_callers(night):
    assert f"called by {FILE}::test_sin." in explanation.render(table_of(open_run(night)), "torch.ones", ["one"])


def edit_journal(run, _):
    journal = run / "journal.jsonl"
    journal.write_text(journal.read_text().replace('"outcome":"passed"', '"outcome":"failed"'))


@pytest.mark.parametrize(
    "change",
    [
        edit_journal,
        lambda run, _: findings.write(run, [Finding("cause")]),
        lambda _, monkeypatch: monkeypatch.setattr(database, "code_digest", lambda: "another release"),
        lambda run, _: (run / database.NAME).write_bytes(b"not a database"),
        lambda run, _: (run / database.NAME).write_bytes(b""),
        lambda run, _: (run / database.NAME).unlink(),
        lambda run, _: query(run, "UPDATE judgements SET status = 'pass'"),
    ],
)
def test_a_database_that_may_be_outdated_is_not_used(night, monkeypatch, change):
    assert isinstance(open_run(night), StoredRun)
    change(night, monkeypatch)
    assert not isinstance(open_run(night), StoredRun)
    assert len(npumatrix.load_run(night).tests) == 2


def test_a_copy_of_a_run_keeps_its_database(night, tmp_path):
    assert isinstance(open_run(shutil.copytree(night, tmp_path / "a ?#% copy")), StoredRun)


def test_a_damaged_database_is_named(night):
    [(page_number,)] = query(night, "SELECT rootpage FROM sqlite_master WHERE name = 'endings'")
    with (night / database.NAME).open("r+b") as file:
        file.seek((page_number - 1) * 4096)
        file.write(bytes(4096))
    with pytest.raises(UsageError, match=r"run\.db is damaged .* Remove it"):
        npumatrix.load_run(night).tests  # noqa: B018


def test_sign_off_does_not_believe_an_edited_database(night):
    refusals = npumatrix.signoff(night).refusals
    file = night / database.NAME
    header = file.read_bytes()[:100]
    query(night, "DELETE FROM judgements WHERE status != 'pass'")
    file.write_bytes(header + file.read_bytes()[100:])
    assert isinstance(open_run(night), StoredRun)
    assert any("torch.cos" in refusal for refusal in refusals)
    assert npumatrix.signoff(night).refusals == refusals


def test_a_cell_s_tests_behave_as_a_list(night):
    sin, cos, ones = npumatrix.load_run(night).cells
    assert (ones.tests, [test.outcome for test in sin.tests + cos.tests]) == ([], ["passed", "failed"])
    assert isinstance(sin.tests[-1], Result)


@pytest.mark.parametrize("language", ["en", "zh"])
def test_a_stored_outline_shows_what_the_table_would(tmp_path, monkeypatch, capfd, language):
    monkeypatch.setattr(folder, "_WORTH_AN_OUTLINE", 0)
    monkeypatch.setenv("COLUMNS", "70")
    tests = [result(f"test_{n}", calls=[f"torch.op{n}"], marks=(f"torch.op{n}",)) for n in range(90)]
    tests[::3] = [replace(test, outcome="failed", message=f"KeyError: {test.id}") for test in tests[::3]]
    run = Nights(tmp_path)(tests).folder
    shown = []
    for _ in range(2):
        shown.append((cli.main(["report", str(run), "--lang", language]), capfd.readouterr().out))
        (run / database.NAME).unlink(missing_ok=True)
    assert shown[0] == shown[1]
    assert (shown[0][0], "KeyError" in shown[0][1]) == (1, True)
