"""After `waive`, sign-off has no refusal left that a waiver could cover, and what it wrote hides nothing new."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from npumatrix.api.signing import signoff
from npumatrix.api.waiving import waive
from npumatrix.base.errors import UsageError
from npumatrix.verdict import status
from npumatrix.verdict.cells.table import Table
from npumatrix.verdict.waivers import review, shortfalls, waivers_file
from support.nights import FAR_OFF, Nights, waiver, waiver_text
from support.tables import call, result, run_of

NEG, ABS = "torch.neg", "torch.abs"


def about(api, name, outcome="passed", seen=None, **facts):
    return result(name, outcome, {api: seen or call("device")}, marks=(api,), **facts)


PROVEN = about(NEG, "test_neg")
ENDINGS = [
    {},
    {"seen": call("cpu")},
    {"seen": call("cpu", raised="device")},
    {"seen": call("device", fallbacks=("aten::abs",))},
    {"outcome": "failed", "message": "KeyError: 1"},
    {"outcome": "crashed"},
    {"outcome": "error", "phase": "setup"},
    {"checks": {}},
    {"checks": {ABS: "unnoticed"}},
    {"checks": {ABS: "noticed"}},
    {"outcome": "skipped", "message": "needs two chips"},
    {"outcome": "skipped", "code": "disabled"},
    {"outcome": "xfailed"},
    {"flaky": True, "earlier": ("crashed",)},
]


@pytest.fixture
def night(tmp_path):
    return Nights(tmp_path / "results")


@pytest.fixture
def file(tmp_path):
    return tmp_path / "waivers.toml"


def unneeded(decision):
    return [note for note in decision.notes if "no longer needed" in note]


def in_subtests(*errors):
    return result("test_x", "failed", message="\n\n".join(f"subtest (n={n}): {error}" for n, error in errors))


@given(st.lists(st.tuples(st.sampled_from([ABS, "torch.cos"]), st.sampled_from(ENDINGS)), max_size=6))
def test_no_cell_is_left_to_block_and_no_waiver_is_called_unneeded(tmp_path_factory, endings):
    file = tmp_path_factory.mktemp("waive") / "waivers.toml"
    tests = [about(api, f"test_{number}", **ending) for number, (api, ending) in enumerate(endings)]
    run = run_of([PROVEN, *tests], apis=(NEG, ABS))
    waive(run, file, "me", FAR_OFF)

    known, table = status.known(run, waivers_file.read(file)), Table(run)
    assert [short.left for short in shortfalls.short_cells(table, ["one"], known) if short.left] == []
    assert review.review(table, known) == []
    assert waive(run, file, "me", FAR_OFF).added == []


def test_a_waived_shortfall_hides_no_failure_and_no_other_shortfall(night, file):
    first = night([PROVEN, about(ABS, "test_x", seen=call("cpu")), about("torch.cos", "test_y", "skipped")])
    assert waive(first.stored, file, "me", FAR_OFF).cells_accepted == 2
    decision = signoff(first, waivers=file)
    assert (decision.granted, unneeded(decision)) == (True, [])

    for worse in (about(ABS, "test_x", "failed"), about("torch.cos", "test_y", "failed")):
        assert status.exit_status(run_of([PROVEN, worse]), waivers_file.read(file)) == 1
    falls_back = about(ABS, "test_x", seen=call("device", fallbacks=("aten::abs",)))
    skipped_anew = about("torch.cos", "test_y", "skipped", message="another reason")
    assert len(signoff(night([PROVEN, falls_back, skipped_anew]), waivers=file).refusals) == 2


def test_a_cpu_run_gets_waivers_only_for_its_failures(file):
    assert waive(run_of([PROVEN, about(ABS, "test_x", "skipped")], device="cpu"), file, "me", FAR_OFF).added == []


def test_with_since_what_has_regressed_is_waived_too(night, file):
    kept = [about(NEG, name) for name in ("test_neg", "test_2")]
    used, unused = (about(NEG, "test_idle", used_device=device) for device in (True, False))
    before = [*kept, used, about(ABS, "test_gone"), about(NEG, "test_skips"), result("test_old", env="old")]
    release = night(before, envs=("one", "old"))
    report = night([*kept, unused, about(NEG, "test_skips", "skipped")])
    assert len(signoff(report, since=release).refusals) == 5

    waive(report.stored, file, "me", FAR_OFF, since=release.table)
    decision = signoff(report, since=release, waivers=file)
    assert (decision.refusals, unneeded(decision)) == ([], [])
    assert unneeded(signoff(report, waivers=file)) == []
    assert review.review(report.table, status.known(report.stored, waivers_file.read(file))) == []


def test_a_refusal_names_what_its_waivers_leave_and_calls_none_of_them_unneeded(night, file):
    file.write_text(waiver_text('test = "*::test_x"'))
    report = night([PROVEN, about(ABS, "test_x", "failed"), about(ABS, "test_y", "skipped", message="two chips")])
    decision = signoff(report, waivers=file)
    assert (decision.refusals, unneeded(decision)) == ([f"{ABS} on one: skip: two chips"], [])


def test_a_waiver_that_another_environment_needs_is_not_called_unneeded(night, file):
    file.write_text(waiver_text('test = "*::test_x"'))
    report = night([PROVEN, about(NEG, "test_x", "failed", env="two")], envs=("one", "two"))
    assert unneeded(signoff(report, envs=["one"], waivers=file)) == []


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        ([(1, "KeyError: 7"), (2, "OSError")], 0),
        ([(2, "OSError")], 0),
        ([(1, "KeyError: 1"), (2, "OSError"), (3, "OSError")], 1),
        ([(1, "OSError"), (2, "KeyError: 1")], 1),
    ],
)
def test_each_failure_of_a_test_needs_its_own_waiver(file, errors, expected):
    waive(run_of([PROVEN, in_subtests((1, "KeyError: 1"), (2, "OSError"))]), file, "me", FAR_OFF)
    assert status.exit_status(run_of([PROVEN, in_subtests(*errors)]), waivers_file.read(file)) == expected


def test_only_the_new_failure_of_a_known_test_is_added(file):
    waive(run_of([in_subtests((1, "OSError"))]), file, "me", FAR_OFF)
    (added,) = waive(run_of([in_subtests((1, "OSError"), (2, "OSError"))]), file, "me", FAR_OFF).added
    assert added.subtests == ("(n=2)",)


def test_a_failure_with_no_message_is_no_waiver_for_one_that_has(file):
    waive(run_of([result("test_x", "failed")]), file, "me", FAR_OFF)
    assert status.exit_status(run_of([result("test_x", "failed", message="OSError")]), waivers_file.read(file)) == 1


def test_an_error_may_be_pasted_as_it_is():
    run = run_of([result("test_x", "failed", message="OSError: 3 bytes at 0x7f01")])
    assert status.exit_status(run, [waiver(test="*::test_x", error="OSError: 9 bytes at 0x1c")]) == 0


@pytest.mark.parametrize("text", ["\x1b[31mred\x1b[0m", "a \x7f b", 'a """ b \\', "中文 '''"])
def test_any_text_is_written_so_that_it_reads_back(file, text):
    file.write_bytes("\ufeff# 我的\r\n".encode())
    run = run_of([result(f"test_x[{text}]", "failed", message=f"subtest (a={text}): OSError: {text}")])
    waive(run, file, "me", FAR_OFF)
    assert file.read_bytes().startswith("\ufeff# 我的\r\n".encode())
    assert status.exit_status(run, waivers_file.read(file)) == 0


@pytest.mark.parametrize(
    ("keys", "mistake"),
    [
        ('test = "x"\nstatement = "f()"', "narrow an error"),
        ('test = "x"\nerror = "E"\nmessage = "E"', "either error or message"),
        ('test = "x"\nshortfall = "fallback"', "api or apis"),
        ('api = "a.b"\nshortfall = "fallbak"', 'Did you mean "fallback"'),
    ],
)
def test_waive_leaves_a_file_with_a_mistake_as_it_is(file, keys, mistake):
    file.write_text(waiver_text(keys))
    with pytest.raises(UsageError, match=mistake):
        waive(run_of([result("test_x", "failed")]), file, "me", FAR_OFF)
    assert file.read_text() == waiver_text(keys)
