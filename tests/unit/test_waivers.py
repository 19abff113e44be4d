"""What a waiver covers, which ones can go, and the ones that `waive` writes."""

import fnmatch
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from npumatrix.api import reading
from npumatrix.api.waiving import waive
from npumatrix.base.errors import UsageError
from npumatrix.messages import translation
from npumatrix.report import markdown
from npumatrix.verdict import status
from npumatrix.verdict.causes import grouping
from npumatrix.verdict.waivers import review, waivers_file
from npumatrix.verdict.waivers.lookup import PatternLookup
from support.nights import FAR_OFF, Nights, waiver, waiver_text
from support.tables import result, run_of

PASS = result("test_ok")
NOT_CLOSE = "AssertionError: 3 of 10 are not close, at 0x7f01 in /tmp/a1/x"


@pytest.fixture
def night(tmp_path):
    return Nights(tmp_path / "results")


@pytest.fixture
def file(tmp_path):
    return tmp_path / "waivers.toml"


def failure(name="test_x", message=NOT_CLOSE, outcome="failed", **facts):
    return result(name, outcome, message=message, **facts)


def exit_status(tests, *accepted, **options):
    return status.exit_status(run_of([PASS, *tests], **options), accepted)


@pytest.mark.parametrize(
    ("glob", "name", "covered"),
    [
        ("*::test_x[float64]", "test_x[float64]", True),
        ("*::test_x[float64]", "test_x[float32]", False),
        ("*::test_x[*-cpu]", "test_x[half-cpu]", True),
        ("*::test_?[float64]", "test_x[float64]", True),
        ("*::test_[xy]", "test_y", True),
        ("*::test_x", "test_xy", False),
    ],
)
def test_brackets_in_a_glob_match_a_tests_parameters(glob, name, covered):
    assert exit_status([failure(name)], waiver(test=glob)) == (0 if covered else 1)


@given(st.lists(st.text("ab_:*?", min_size=1, max_size=6), max_size=8), st.text("ab_:", max_size=6))
def test_the_index_finds_what_trying_each_glob_would(patterns, name):
    found = PatternLookup((glob, glob) for glob in patterns).find(name)
    assert sorted(found) == sorted(glob for glob in patterns if fnmatch.fnmatchcase(name, glob))


@pytest.mark.parametrize("keys", [{"api": "*"}, {"api": "torch.*"}, {"test": "*::test_*"}, {"test": "test/*.py*"}])
def test_a_waiver_for_everything_covers_nothing(keys):
    assert exit_status([failure(file="test/test_a.py", marks=("torch.neg",))], waiver(**keys)) == 1


@pytest.mark.parametrize("keys", [{"api": "torch.npu.*"}, {"test": "test/test_torch.py*"}])
def test_a_waiver_for_one_module_or_file_is_not_for_everything(keys):
    assert exit_status([failure(file="test/test_torch.py", marks=("torch.npu.seed",))], waiver(**keys)) == 0


def test_an_expired_waiver_covers_nothing():
    assert exit_status([failure()], waiver(test="*::test_x", expires=date(2020, 1, 1))) == 1


def test_a_waiver_holds_only_in_its_environments():
    tests = [failure(env="two")]
    assert exit_status(tests, waiver(test="*::test_x", envs=["one"]), envs=("one", "two")) == 1


def test_a_test_of_two_apis_needs_a_waiver_for_each():
    tests = [failure(marks=("torch.neg", "torch.abs"))]
    assert exit_status(tests, waiver(api="torch.neg")) == 1
    assert exit_status(tests, waiver(api="torch.neg"), waiver(api="torch.abs")) == 0


def test_a_written_message_ignores_numbers_and_takes_stars():
    assert exit_status([failure()], waiver(test="*", message="AssertionError: 1 of 2 are not close*")) == 0
    assert exit_status([failure()], waiver(test="*", message="AssertionError")) == 1


def test_a_stored_run_keeps_its_waivers(night):
    report = night([PASS, failure()], waivers=[waiver(test="*::test_x")])
    assert reading.load_run(report.folder).exit_status == 0


def test_waivers_that_can_go_are_listed(night):
    accepted = [
        waiver(tests=["test_a.py::test_x", "test_a.py::test_ok"]),
        waiver(test="*::test_gone"),
        waiver(test="*::test_y", message="KeyError"),
        waiver(test="*::test_skipped"),
        waiver(api="torch.old", expires=date(2020, 1, 1)),
    ]
    report = night([PASS, failure(), failure("test_y"), result("test_skipped", "skipped")], waivers=accepted)
    assert {note.values["waiver"].split()[0]: note.code for note in review.review(report.table)} == {
        "test_a.py::test_ok": "waiver-passes",
        "*::test_gone": "waiver-matches-nothing",
        "*::test_y": "waiver-fails-differently",
        "torch.old": "waiver-expired",
    }


@pytest.mark.parametrize(("language", "the_rest"), [("en", "... and 15 more"), ("zh", "……另有 15 项")])
def test_markdown_lists_the_first_stale_waivers_as_text_and_counts_the_rest(night, language, the_rest):
    report = night([PASS], waivers=[waiver(test=f"*::test_gone{number}") for number in range(25)])
    with translation.speaking(language):
        lines = markdown.render(report.table).splitlines()
    listed = [line for line in lines if "\\*::test_gone" in line]
    assert len(listed) == 10
    assert listed[0].isascii() == (language == "en")
    assert f"- {the_rest}" in lines


def test_a_spot_check_does_not_call_other_tests_waivers_stale(night):
    report = night([PASS], selection={"keyword": "ok"}, waivers=[waiver(test="*::test_x"), waiver(test="test_a.py::*")])
    assert review.review(report.table) == []


@pytest.mark.parametrize(
    ("text", "mistake"),
    [
        (waiver_text('api = "a.b"').replace('owner = "release team"\n', ""), r"waiver\[0\].owner: missing"),
        (waiver_text('api = "a.b"', envs="ome"), 'Did you mean "one"'),
        (waiver_text('api = "a.b"\ntests = ["x"]'), "either api or test"),
        (waiver_text('test = "x"\noutcome = "faild"'), 'Did you mean "failed"'),
    ],
)
def test_mistakes_in_the_file_are_explained(file, text, mistake):
    file.write_text(text)
    with pytest.raises(UsageError, match=mistake):
        waivers_file.load(file, ["one"])


def test_the_file_may_name_an_environment_whose_removal_it_waives(file):
    file.write_text(waiver_text('test = "*"', envs="retired") + waiver_text('api = "a.b"', envs="retired"))
    assert len(waivers_file.load(file, ["one"])) == 2


def test_failures_are_grouped_by_cause():
    messages = [f"RuntimeError: {n - 9} of 0x{n:x}f differ in /tmp/{n}/a (PID:{100_000 + n})" for n in range(398)]
    messages += ["error code 507015", "error code 207001"]
    assert [len(cause.tests) for cause in grouping.group(failure(message=text) for text in messages)] == [398, 1, 1]


def test_waive_folds_failures_with_one_cause_into_one_waiver(night, file):
    tests = [failure(f"test_{n}", f"RuntimeError: {n} is odd", env=env) for n in range(50) for env in ("one", "two")]
    report = night([*tests, failure("test_other")], envs=("one", "two"))
    assert waive(report.stored, file, "me", FAR_OFF).newly_known == 101
    assert [(len(each.tests), each.envs) for each in waivers_file.read(file)] == [(50, ["one", "two"]), (1, ["one"])]


@pytest.mark.parametrize(
    ("next_night", "expected"),
    [
        ([failure(message="AssertionError: 4 of 10 are not close, at 0x9c in /tmp/b2/x\n\nanother traceback")], 0),
        ([failure(), failure("test_new")], 1),
        ([failure(), failure(env="two")], 1),
        ([failure(message="RuntimeError: no kernel")], 1),
        ([failure(outcome="crashed")], 1),
        ([failure(message=f"{NOT_CLOSE}\n\nsubtest (n=2): KeyError: 'k'")], 1),
    ],
    ids=["the same", "another test", "another environment", "another error", "a crash", "one more subtest"],
)
def test_what_waive_writes_hides_no_news(night, file, next_night, expected):
    passes = [PASS, result("test_ok", env="two")]
    waive(night([*passes, failure()], envs=("one", "two")).stored, file, "me", FAR_OFF)
    assert night([*passes, *next_night], envs=("one", "two"), waivers=waivers_file.read(file)).exit_status == expected


@given(st.text(st.characters(exclude_categories=["Cs"])), st.text(st.characters(exclude_categories=["Cs"])))
def test_waive_covers_any_name_and_message(tmp_path_factory, parameter, message):
    file = tmp_path_factory.mktemp("waive") / "waivers.toml"
    run = run_of([PASS, failure(f"test_x[{parameter}]", message)])
    waive(run, file, "me", FAR_OFF)
    assert status.exit_status(run, waivers_file.read(file)) == 0


@pytest.mark.parametrize(
    "own",
    [
        "# 已知问题\n" + waiver_text('api = "a.b"  # mine'),
        ("# mine\n" + waiver_text('api = "a.b"')).replace("\n", "\r\n").rstrip(),
        "# only a comment",
    ],
)
def test_waive_keeps_the_users_entries_and_comments(night, file, own):
    file.write_bytes(own.encode())
    run = night([PASS, failure()]).stored
    waive(run, file, "me", FAR_OFF)
    written = file.read_bytes()
    assert written.startswith(own.encode())
    assert waive(run, file, "me", FAR_OFF).known_before == 1
    assert file.read_bytes() == written


def test_waive_adds_to_an_inline_list(night, file):
    file.write_text("waiver = []  # none yet\n")
    waive(night([PASS, failure()]).stored, file, "me", FAR_OFF)
    assert "# none yet" in file.read_text()
    assert len(waivers_file.read(file)) == 1


def test_waive_leaves_a_broken_environment_unwaived(night, file):
    report = night([PASS, result("", "error", env="two", phase="environment")], envs=("one", "two"))
    written = waive(report.stored, file, "me", FAR_OFF)
    assert (written.added, written.exit_status) == ([], 3)


def test_waive_refuses_a_date_in_the_past(night, file):
    with pytest.raises(UsageError, match="in the past"):
        waive(night([failure()]).stored, file, "me", date(2020, 1, 1))
