"""What `diff` calls a regression, and which run it takes for the previous one."""

import json

import pytest

from npumatrix.api.reading import diff
from npumatrix.report import changes
from npumatrix.store.events import Comparison, LeftOut, Notice
from support.nights import Nights, prepared, waiver_text
from support.tables import call, result

PASS = result("test_ok")
NEG = "torch.neg"
TEST_X = "test_a.py::test_x"


@pytest.fixture
def night(tmp_path):
    return Nights(tmp_path / "results")


@pytest.fixture
def waivers(tmp_path):
    def write(*arguments, **options):
        (tmp_path / "waivers.toml").write_text(waiver_text(*arguments, **options))
        return tmp_path / "waivers.toml"

    return write


def kinds(found):
    return {key: [change.subject for change in each] for key, each in found.by_key.items() if each}


def x(outcome="passed", **facts):
    return [result("test_x", outcome, **facts)]


def neg(seen, name="test_neg", outcome="passed"):
    return result(name, outcome, {NEG: seen}, marks=(NEG,))


@pytest.mark.parametrize(
    ("before", "after", "kind", "exit_status"),
    [
        (x(), x("failed"), "regressions", 1),
        ([], x("failed"), "regressions", 1),
        (x("skipped"), x("failed"), "regressions", 1),
        (x("failed", message="KeyError"), x("failed", message="OSError"), "regressions", 1),
        (x("failed"), x("crashed"), "regressions", 1),
        (x(), x(flaky=True, earlier=("crashed",)), "regressions", 1),
        (x(), x("skipped"), "now_skipped", 1),
        (x(), x("xfailed"), "now_skipped", 1),
        (x(), [], "removed", 1),
        (x("failed"), [], "removed", 1),
        (x(used_device=True), x(used_device=False), "lost_proof", 1),
        (x(used_device=True), x(used_device=True, fallbacks=("aten::neg",)), "lost_proof", 1),
        (x(used_device=True), x(used_device=True, downcast=True), "lost_proof", 1),
        (x(comparison=Comparison("forward", "value")), x(comparison=Comparison("forward", "shape")), "lost_proof", 1),
        (
            x(comparison=Comparison("forward", "value", inputs={"empty": "right"})),
            x(comparison=Comparison("forward", "value", inputs={"empty": "unsupported"})),
            "lost_proof",
            1,
        ),
        (x("failed"), x(), "fixes", 0),
        (x(), x(flaky=True, earlier=("failed",)), "now_flaky", 0),
        (x("skipped"), x("skipped", code="disabled"), "other", 0),
        ([], x(), "added", 0),
    ],
)
def test_each_change_of_a_test_has_its_kind(night, before, after, kind, exit_status):
    found = diff(night([PASS, *before]), night([PASS, *after]))
    assert (kinds(found), found.exit_status) == ({kind: [TEST_X]}, exit_status)


def test_the_same_failure_with_other_numbers_is_no_news(night):
    found = diff(night(x("failed", message="off by 0.1")), night(x("failed", message="off by -2.5")))
    assert (kinds(found), found.exit_status) == ({}, 0)


@pytest.mark.parametrize("code", ["disabled", "deselected"])
def test_a_skip_is_shown_under_its_own_name(night, code):
    [change] = diff(night([PASS, *x()]), night([PASS, *x("skipped", code=code)])).by_key["now_skipped"]
    assert change.after == code


@pytest.mark.parametrize(
    ("seen", "proof"),
    [
        (call("cpu"), "cpu"),
        (call("nowhere"), "called"),
        (call("device", fallbacks=("aten::neg",)), "fallback"),
        (call(raised="device"), "raises"),
        (call("meta"), "not-observed"),
    ],
)
def test_every_weaker_proof_is_a_regression(night, seen, proof):
    found = diff(night([neg(call("device"))]), night([neg(seen)]))
    assert found.by_key["lost_proof"][0] == ("one", NEG, "npu", proof)
    assert found.exit_status == 1


def test_a_test_that_leaves_the_device_shows_though_another_still_proves_its_api(night):
    other = neg(call("device"), "test_neg_2")
    found = diff(night([other, neg(call("device"))]), night([other, neg(call("cpu"))]))
    assert kinds(found) == {"lost_proof": ["test_a.py::test_neg"]}


def test_the_simulator_does_not_stand_in_for_an_npu(night):
    on_npu, simulated = night([neg(call("device"))]), night([neg(call("device"))], device="sim")
    assert ("one", NEG, "npu", "sim") in diff(on_npu, simulated).by_key["lost_proof"]
    assert diff(simulated, night([neg(call("device"))])).exit_status == 0


def test_a_lost_environment_is_a_regression_unless_waived(night, waivers):
    old, new = night([PASS, result("test_ok", env="two")], envs=("one", "two")), night([PASS])
    assert diff(old, new).exit_status == 1
    assert diff(old, new, waivers=waivers('test = "*"')).exit_status == 1
    assert diff(old, new, waivers=waivers('test = "*"', envs="two")).exit_status == 0


def test_an_environment_that_was_not_chosen_is_not_lost(night):
    old = night([PASS, result("test_ok", env="two")], envs=("one", "two"))
    new = night([PASS], selection={"envs": ("one",)}, header={"matrix": ("one", "two")})
    assert diff(old, new).exit_status == 0


@pytest.mark.parametrize("after", [[], [neg(call("device"), outcome="failed")], [neg(call("cpu"))]])
@pytest.mark.parametrize("subject", [f'api = "{NEG}"', 'test = "*::test_neg"'])
def test_a_waiver_excuses_a_test_and_its_cell(night, waivers, subject, after):
    found = diff(night([PASS, neg(call("device"))]), night([PASS, *after]), waivers=waivers(subject))
    assert (list(kinds(found)), found.exit_status, found.notes) == (["waived"], 0, [])


def test_a_waiver_for_a_failure_does_not_excuse_its_removal(night, waivers):
    known = waivers('test = "*::test_x"\noutcome = "failed"')
    assert diff(night([PASS, *x("failed")]), night([PASS]), waivers=known).exit_status == 1


def test_a_file_that_cannot_be_collected_takes_its_tests_with_it(night, waivers):
    old = night([PASS, result("test_b", file="b.py")])
    new = night([PASS, result("", "error", file="b.py", phase="collection")])
    assert (kinds(diff(old, new)), diff(old, new).exit_status) == ({"regressions": ["b.py::test_b", "b.py"]}, 3)
    assert diff(old, new, waivers=waivers('test = "b.py"')).exit_status == 0


def test_a_known_crash_at_exit_does_not_excuse_a_test_that_is_gone(night, waivers):
    at_exit = result("", "error", phase="exit")
    found = diff(night([PASS, *x(), at_exit]), night([PASS, at_exit]), waivers=waivers('test = "test_a.py"'))
    assert kinds(found) == {"removed": [TEST_X]}


def test_a_file_that_is_collected_again_is_a_fix(night):
    old = night([PASS, result("", "error", file="b.py", phase="collection")])
    assert diff(old, night([PASS, result("test_b", file="b.py")])).exit_status == 0


def test_tests_that_age_out_of_a_suite_are_no_regression(night):
    old = night([PASS, neg(call("device")), result("test_b", file="b.py")])
    new = night([PASS], unit={"functions": ("test_ok",)}, plan={"too_old": {"one": ["b.py"]}})
    assert kinds(diff(old, new)) == {"left_out": ["test_a.py::test_neg", "b.py::test_b"]}


def test_a_recent_test_that_is_no_longer_generated_is_a_regression(night):
    old = night([PASS, result("TestOpsNPU::test_add_npu_float32")])
    assert diff(old, night([PASS], unit={"functions": ("test_ok", "TestOps.test_add")})).exit_status == 1


def test_inherited_variables_are_shown(night):
    build = prepared(variables={"PYTORCH_TEST_WITH_SLOW": "1"}, inherited=("PYTORCH_TEST_WITH_SLOW",))
    found = diff(night([PASS], more=[prepared()]), night([PASS], more=[build]))
    assert found.by_key["surroundings"] == [("one", "variable PYTORCH_TEST_WITH_SLOW", "", "1 (inherited)")]


@pytest.mark.parametrize(
    "between",
    [
        {"selection": {"keyword": "ok"}},
        {"device": "sim", "selection": {"device": "sim"}},
        {"finished": False},
        {"more": [Notice("a source could not be fetched", problem=True)]},
        {"more": [prepared(inherited=("PYTORCH_TESTING_DEVICE_ONLY_FOR",))]},
        {"header": {"config": "other.toml"}},
        {"selection": {"refs": (("torch_npu", "my-branch"),)}},
    ],
)
def test_previous_is_the_last_comparable_complete_run(night, between):
    last_night = night([PASS, *x()])
    night([PASS], **between)
    night([PASS])
    assert diff(results=night.root).old.header.id == last_night.id


def test_a_host_that_fell_to_the_cpu_is_compared_with_its_last_npu_night(night):
    night([PASS])
    night([PASS], device="cpu")
    found = diff(results=night.root)
    assert (found.by_key["lost_proof"], found.notes) == ([("one", "every test", "npu", "cpu")], [])


def test_a_poor_match_for_previous_is_pointed_out(night):
    night([PASS], selection={"keyword": "ok"})
    night([PASS])
    assert [note.code for note in diff(results=night.root).notes] == ["no-comparable-run"]


@pytest.mark.parametrize(("old", "new"), [("one", "two"), ("latest:one", "latest:two")])
def test_two_environments_can_be_compared(night, old, new):
    night([*x(), *x("failed", env="two")], envs=("one", "two"))
    assert diff(old, new, results=night.root).by_key["regressions"] == [("one -> two", TEST_X, "passed", "failed")]


def test_json_has_stable_keys_beside_the_titles(night):
    found = diff(night(x(), device="sim"), night(x("failed"), device="sim"))
    document = json.loads(changes.render(found, "json", changes.about(found)))
    assert document["kinds"]["regressions"] == document["changes"]["Regressions"] != []
    assert (document["kinds"]["fixes"], document["new"]["devices"]) == ([], {"one": "sim"})


@pytest.mark.parametrize("before", [neg(call("device")), result("", "error", phase="exit")])
def test_what_the_budget_left_out_is_neither_removed_nor_fixed(night, before):
    old, new = night([PASS, before]), night([PASS], more=[LeftOut("one", "main", "test_a.py")])
    assert kinds(diff(old, new)) == {"left_out": [before.id]}


def test_another_innermost_error_is_a_regression(night):
    def failing(error):
        chained = "The above exception was the direct cause of the following exception:"
        return x("failed", message=f"Exception: sample\n\nE   {error}\n\n{chained}\nE   Exception: sample")

    old = night(failing("OSError: 1 byte"))
    assert kinds(diff(old, night(failing("OSError: 2 byte")))) == {}
    assert kinds(diff(old, night(failing("MemoryError")))) == {"regressions": [TEST_X]}
