"""What the page says of a release and of the last run. The runs are made up, and no hardware is behind them."""

from datetime import date
from functools import partial

import pytest
from lxml import html

from npumatrix.api.signing import signoff
from npumatrix.report.page import news, release
from npumatrix.store.events import Claim, LeftOut, Process, Waived
from support.nights import Nights, waiver
from support.tables import FILE, call, result, table_of

NEG = "torch.neg"


def about(api, outcome="passed", seen=None, **facts):
    calls = {api: seen or call("device")}
    return result(f"test[{api}]", outcome, calls, marks=(api,), process=Process(chips=(0,)), **facts)


PROVEN, FAILED, SKIPPED = about(NEG), about(NEG, "failed"), about(NEG, "skipped")
FELL_BACK = about(NEG, seen=call("device", fallbacks=("aten::neg",)))


@pytest.fixture
def night(tmp_path):
    return partial(Nights(tmp_path / "results"), suite={"apis": (NEG,)})


def page_in(folder):
    return html.parse(folder / "report.html").getroot()


def answer_in(folder):
    return page_in(folder).findtext(".//*[@id='answer']//b")


@pytest.mark.parametrize(
    ("test", "options"),
    [
        (FAILED, {}),
        (FELL_BACK, {}),
        (PROVEN, {"device": "sim"}),
        (PROVEN, {"device": "cpu"}),
        (PROVEN, {"finished": False}),
        (PROVEN, {"selection": {"keyword": "neg"}}),
        (PROVEN, {"header": {"matrix": ("one", "two")}}),
    ],
)
def test_a_refusal_has_the_reasons_of_sign_off(night, test, options):
    report = night([test], **options)
    assert answer_in(report.folder) == "No"
    shown = page_in(report.folder).find(".//*[@data-views='release']").text_content()
    refusals = signoff(report).refusals
    assert refusals == release.answer(report.table, None).decision.refusals
    assert [refusal for refusal in refusals if refusal not in shown] == []


def test_only_the_page_in_a_sign_off_s_bundle_says_yes(night):
    report = night([PROVEN])
    assert answer_in(signoff(report).bundle) == "Yes"
    assert answer_in(signoff(report, rehearsal=True).bundle) == "Not yet"
    assert answer_in(report.folder) == "Ready to sign"


def test_the_run_s_waivers_count_until_they_expire(night):
    assert answer_in(night([PROVEN, about("torch.abs", "failed")], waivers=[waiver(api="torch.abs")]).folder) != "No"
    long_ago = Waived(date(2020, 1, 1), [waiver(api=NEG, expires=date(2020, 1, 2)).record()])
    assert "waiver-expired" in release.answer(table_of([FAILED], more=[long_ago]), None).decision.codes


def test_a_version_that_could_be_signed_alone_is_named(night):
    report = night([PROVEN, about(NEG, "failed", env="two")], envs=("one", "two"))
    assert release.answer(report.table, None).ready_alone == ["one"]
    assert signoff(report, envs=["one"]).granted


@pytest.mark.parametrize(
    ("options", "is_green"),
    [({}, True), ({"device": "sim"}, False), ({"device": "cpu"}, False), ({"header": {"origin": "import"}}, False)],
)
def test_only_a_run_on_real_chips_is_drawn_in_green(night, options, is_green):
    assert ("of-npu" in page_in(night([PROVEN], **options).folder).body.classes) == is_green


@pytest.mark.parametrize(
    ("before", "now", "direction"),
    [
        (PROVEN, FAILED, "worse"),
        (PROVEN, FELL_BACK, "worse"),
        (FELL_BACK, SKIPPED, "worse"),
        (FAILED, FELL_BACK, "better"),
        (SKIPPED, PROVEN, "better"),
        (FAILED, SKIPPED, "changed"),
    ],
)
def test_the_direction_of_a_change(night, before, now, direction):
    night([before])
    report = night([now])
    assert news.since_last_night(report.table, report.history).counts == {direction: 1}


def test_a_failure_that_the_budget_may_have_left_out_is_not_called_better(night):
    night([PROVEN, result("test_other", "failed", [NEG], marks=(NEG,))])
    report = night([PROVEN], more=[LeftOut("one", "main", FILE)])
    assert news.since_last_night(report.table, report.history).counts == {"changed": 1}


def test_the_apis_that_a_budget_did_not_reach_are_shown_as_holes(night):
    documented = dict.fromkeys([NEG, "torch.abs"], Claim(True))
    report = night([PROVEN], more=[LeftOut("one", "main", FILE)], plan={"surface": {"one": documented}})
    assert "torch.abs" in page_in(report.folder).find(".//*[@id='overview']").text_content()


def test_an_api_that_has_left_the_table_is_named(night):
    night([PROVEN, about("torch.abs")])
    report = night([PROVEN])
    assert news.since_last_night(report.table, report.history).gone == ["torch.abs"]


def test_only_runs_of_the_same_tests_and_device_are_compared(night):
    complete = night([FAILED])
    night([PROVEN], device="sim")
    night([PROVEN], selection={"keyword": "neg"})
    night([PROVEN], finished=False)
    report = night([PROVEN])
    assert news.since_last_night(report.table, report.history).night.run == complete.id
    trend = news.trends(report.table, report.history)["one"]
    assert [(score.proven_apis, score.failed_tests) for _, score in trend] == [(0, 1), (1, 0), (1, 0)]
