"""The word that a cell's evidence earns, and what follows from it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from npumatrix.messages.translation import speaking, tr
from npumatrix.report.wording import LEGEND, label, legend
from npumatrix.store.events import Claim, Comparison
from npumatrix.verdict.cells import words
from npumatrix.verdict.cells.cell import Cell, Circumstances
from npumatrix.verdict.cells.judging import judge
from npumatrix.verdict.cells.words import Word
from support.tables import FILE, call, result, table_of

API = "torch.sin"
EVERY_WORD = [word for word in vars(words).values() if isinstance(word, Word)]
REFUSED = {"dtype": "int8", "comparison": Comparison("forward", "unsupported")}
DECLARED = {"unsupported": (API,)}


def about(outcome="passed", seen=None, **facts):
    return result(f"test_{outcome}", outcome, {API: seen} if seen else {}, marks=(API,), **facts)


WORKED = about(seen=call("device"))


@pytest.mark.parametrize(
    ("tests", "suite", "word", "blocks"),
    [
        ([WORKED], {}, words.PROVEN, False),
        ([WORKED, about("skipped")], {}, words.PROVEN, False),
        ([WORKED], DECLARED, words.PROVEN, False),
        ([WORKED], {"observe": False}, words.UNPROVEN, True),
        ([about()], {}, words.UNPROVEN, True),
        ([about(seen=call("cpu"))], {}, words.CPU_ONLY, True),
        ([about(seen=call("device", fallbacks=("aten::sin",)))], {}, words.FALLBACK, True),
        ([about(seen=call(raised="device"))], {}, words.RAISES, True),
        ([about(seen=call(raised="device"))], DECLARED, words.UNSUPPORTED, False),
        ([WORKED, about("not-run"), about("failed", call("device"))], {}, words.FAILED, True),
        ([WORKED, about("failed")], {}, words.NOT_REACHED, True),
        ([about(seen=call("device"), checks={API: "unnoticed"})], {}, words.UNCHECKED, True),
        ([about(seen=call(raised="device")), about("crashed", call())], DECLARED, words.FAILED, True),
        ([WORKED, about("not-run")], {}, words.COULD_NOT_RUN, True),
        ([about("xfailed")], {}, words.SKIPPED, True),
        ([about("skipped")], DECLARED, words.SKIPPED, True),
        ([about("skipped", **REFUSED)], {}, words.SKIPPED, True),
        ([about("skipped", **REFUSED)], DECLARED, words.NO_DTYPE_AS_DECLARED, False),
        ([], {}, words.LISTED_BUT_UNTESTED, True),
        ([], {"apis": (), "surface": {"one": {API: Claim(True)}}}, words.UNTESTED, False),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_the_word_of_an_api(tests, suite, word, blocks):
    cell = table_of(tests, **{"apis": (API,)} | suite).rows[API]["one"]
    assert (cell.word, cell.word.blocks_signoff) == (word, blocks)


@pytest.mark.parametrize(
    ("facts", "word", "blocks"),
    [
        ({}, words.FILE_PASSED, False),
        ({"used_device": True}, words.FILE_USED_NPU, False),
        ({"used_device": False}, words.FILE_IGNORED_NPU, False),
        ({"used_device": True, "fallbacks": ("aten::sin",)}, words.FILE_FELL_BACK, True),
    ],
)
def test_the_word_of_a_file(facts, word, blocks):
    cell = table_of([result("test_x", **facts)]).rows[FILE]["one"]
    assert (cell.word, cell.word.blocks_signoff) == (word, blocks)


@pytest.mark.parametrize(
    ("circumstances", "status", "grade", "reason"),
    [
        (Circumstances(exercised=True, unplanned=True), "n/a", "none", ""),
        (Circumstances(expected=True), "untested", "none", "no test is about it"),
        (Circumstances(expected=True, exercised=True), "untested", "exercised", "on the way"),
        (Circumstances(expected=True, out_of_time=True), "untested", "none", "budget"),
        (Circumstances(expected=True, unplanned=True), "error", "none", "before it had found its tests"),
    ],
)
def test_a_cell_with_no_test_says_why(circumstances, status, grade, reason):
    cell = Cell(API, "one", "npu", circumstances=circumstances)
    judge(cell)
    assert (cell.status, cell.grade, reason in cell.reason) == (status, grade, True)


PLACES = st.lists(st.sampled_from(["device", "cpu", "named", "nowhere", "meta", "stub", "unknown"]), max_size=2)
# In the first release's runs, a call with no place at all had returned with no tensor involved.
CALLS = st.builds(
    call, PLACES.map(" ".join), PLACES.map(" ".join), fallbacks=st.sampled_from([(), (), ("aten::sin",)])
).filter(lambda seen: seen.returned_on or seen.raised_on)
OUTCOMES = st.sampled_from(["passed"] * 5 + ["failed", "error", "skipped", "xfailed", "crashed", "timeout", "not-run"])


@given(st.lists(st.builds(about, OUTCOMES, st.none() | CALLS), max_size=3), st.booleans())
def test_green_takes_a_pass_that_returned_and_nothing_against_it(tests, watched):
    cell = Cell(API, "one", "npu", tests=tests, circumstances=Circumstances(["main"] * watched, expected=True))
    judge(cell)
    assert cell.word.is_red == any(test.troubled for test in tests)
    if cell.word.is_green:
        calls = [test.calls[API] for test in tests if test.outcome == "passed" and test.calls]
        assert watched
        assert any({"device", "named", "nowhere"}.intersection(seen.returned_on) for seen in calls)
        assert not any(seen.fallbacks for seen in calls)


def test_only_a_proven_api_is_green_and_only_it_has_the_word_pass():
    assert [word for word in EVERY_WORD if word.is_green] == [words.PROVEN]
    cells = [Cell(API, "one", "npu", is_file=word.name.startswith("file"), word=word) for word in EVERY_WORD]
    assert [cell.word for cell in cells if "pass" in label(cell) + cell.status] == [words.PROVEN]
    with speaking("zh"):
        assert [cell.word for cell in cells if tr("pass") in label(cell)] == [words.PROVEN]


@pytest.mark.parametrize("word", EVERY_WORD, ids=lambda word: word.name)
def test_the_legend_explains_every_mark_and_every_unproven_word(word):
    assert not word.mark or legend(word.mark)
    assert word.status != "unproven" or word.name.startswith("file") or word.text in LEGEND
