"""A cell whose tests would not notice a wrong result, and what follows from it."""

import pytest

from npumatrix.api.reading import diff
from npumatrix.api.signing import signoff
from npumatrix.api.waiving import waive
from npumatrix.report import explanation, pull_request
from npumatrix.report import gaps as gaps_report
from npumatrix.report.wording import label
from npumatrix.verdict.cells.gaps import gaps
from support.docs import Checkout, ordinary, section
from support.nights import FAR_OFF, Nights
from support.tables import ON_DEVICE, call, result, table_of

API = "torch.sin"
NOT_HELD, NOT_TRIED = None, ""


def checked(check, name="test_x", seen=ON_DEVICE):
    checks = None if check is NOT_HELD else {API: check} if check else {}
    return result(name, calls={API: seen}, marks=(API,), checks=checks)


@pytest.fixture
def night(tmp_path):
    return Nights(tmp_path / "results")


@pytest.mark.parametrize(
    ("checks", "shown", "reason"),
    [
        (["noticed"], "pass", ""),
        (["unnoticed", "noticed", NOT_TRIED], "pass", ""),
        (["unnoticed", NOT_HELD], "pass", ""),
        (["no-values"], "pass", ""),
        (["unspecified", NOT_TRIED], "pass", ""),
        (["unnoticed", "no-values", "inconclusive"], "unchecked", "no test notices"),
        (["inconclusive", "unspecified"], "unchecked", "could not be run again"),
        ([NOT_TRIED], "unchecked", "the run ended"),
    ],
)
def test_one_test_that_notices_settles_a_cell(checks, shown, reason):
    cell = table_of([checked(check, f"test_{place}") for place, check in enumerate(checks)]).rows[API]["one"]
    assert (label(cell), reason in cell.reason) == (shown, True)
    assert (cell.status, cell.proof) == (("pass", "npu") if shown == "pass" else ("unproven", "unchecked"))


def test_only_work_on_the_device_is_held_to_it_and_only_that_can_settle_it():
    assert table_of([checked(NOT_TRIED, seen=call("nowhere"))]).rows[API]["one"].proof == "called"
    tests = [checked("unnoticed"), checked(NOT_HELD, "test_y", call("cpu"))]
    assert table_of(tests).rows[API]["one"].proof == "unchecked"


def test_reports_name_the_tests_and_say_what_to_add():
    table = table_of([checked("unnoticed", "test_shape"), checked("no-values")])
    assert "are wrong: test_a.py::test_shape. Add an assertion" in explanation.render(table, API, ["one"])
    text = pull_request.render(table, "en")
    assert f"| `{API}` | unchecked |" in text
    assert "no test notices when its results are made wrong" in text
    found = gaps(table, ["one"])
    assert gaps_report.as_text(table.run, found).endswith(f"wrong result: 1\n\n  torch (1 API)\n    {API}  (one)")
    assert gaps_report.as_csv(found).endswith(f"torch,{API},,one,0,0,one")


@pytest.mark.parametrize(
    ("before", "after", "kind"),
    [
        (checked("noticed"), checked("unnoticed"), "lost_proof"),
        (checked("noticed"), checked("inconclusive"), "lost_proof"),
        (checked("unnoticed"), checked(NOT_TRIED, seen=call("device", fallbacks=("aten::sin",))), "lost_proof"),
        (checked(NOT_HELD), checked("unnoticed"), "other"),
        (checked("noticed"), checked(NOT_TRIED), "other"),
        (checked("unnoticed"), checked("noticed"), "other"),
    ],
)
def test_a_cell_that_was_checked_and_no_longer_is_has_lost_proof(night, before, after, kind):
    found = diff(night([before]), night([after]))
    assert [key for key, changes in found.by_key.items() if changes] == [kind]


def test_waive_accepts_it_and_no_other_shortfall(night, tmp_path):
    file, report = tmp_path / "waivers.toml", night([checked("unnoticed")])
    assert not signoff(report).granted
    assert [waiver.shortfall for waiver in waive(report.stored, file, "me", FAR_OFF).added] == ["unchecked"]
    assert signoff(report, waivers=file).granted
    assert not signoff(night([checked(NOT_TRIED, seen=call("device", fallbacks=("aten::sin",)))]), waivers=file).granted


def unchecked_test():
    [test] = ordinary(API)
    test.checks = {API: "unnoticed"}
    return [test]


def passes_beside_an_unexplained_failure():
    [failure] = ordinary(API, "failed")
    failure.marks = ("torch._other",)
    return [*ordinary(API), failure]


@pytest.mark.parametrize(
    ("results", "mark", "said"),
    [
        (unchecked_test(), "✘", "no test was shown to notice a wrong result"),
        (passes_beside_an_unexplained_failure(), "✘", "a test that called them failed"),
        (ordinary(API, returned_on=(), raised_on=("device",)), "✔", "only check errors"),
        (ordinary(API, "failed", returned_on=("cpu",)), "✔", ""),
    ],
)
def test_tests_that_say_nothing_about_support_leave_the_docs_alone(tmp_path, capsys, results, mark, said):
    checkout = Checkout(tmp_path, capsys)
    checkout.page.write_text(section(API, mark))
    checkout.record(results)
    assert said in checkout.call("write")[1]
    assert checkout.page.read_text() == section(API, mark)
    assert checkout.call("check")[0] == 0
