"""`docs check`, on journals made by hand."""

import pytest

from support.docs import Checkout, compared, ordinary, section

API = "torch.cosh"
HALF_AND_SINGLE = "`input`仅支持fp16，fp32"


@pytest.fixture
def checkout(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Checkout(tmp_path, capsys)


def problems(checkout, page, results, *options, **run):
    checkout.page.write_text(page)
    checkout.record(results, **run)
    status, output = checkout.call("check", *options)
    found = [line.split(maxsplit=2)[2] for line in output.splitlines() if line.startswith("2.7.1 ")]
    assert status == (1 if found else 0), output
    return found


@pytest.mark.parametrize(
    ("verdicts", "expected"),
    [
        ({"float32": "pass", "float16": "pass"}, []),
        ({"float32": "pass", "int8": "fail", "bool": "unsupported"}, []),
        ({"float32": "pass", "float16": "fail"}, ["listed for these dtypes, but it fails in float16"]),
        ({"float32": "pass", "float16": "unsupported"}, ["listed for these dtypes, but it refuses float16"]),
        ({"float32": "pass", "int8": "pass"}, ["works in int8, which its entry does not list"]),
        ({"float32": "pass", "float64": "downcast"}, []),
        ({"int8": "fail"}, ["listed as supported, but its tests fail"]),
    ],
)
def test_listed_dtypes_are_compared_with_measured_ones(checkout, verdicts, expected):
    assert problems(checkout, section(API, notes=HALF_AND_SINGLE), compared(API, **verdicts)) == expected


def test_an_entry_without_a_list_claims_every_dtype(checkout):
    results = compared(API, float32="pass", float64="downcast")
    assert problems(checkout, section(API), results) == ["listed with no limit on dtypes, but it downcasts float64"]


@pytest.mark.parametrize(
    ("refused", "note", "is_reported"),
    [
        ("channels_last", "", True),
        ("channels_last", "`memory_format`仅支持torch.contiguous_format", False),
        ("non-contiguous", "`memory_format`仅支持torch.contiguous_format", True),
        ("empty", "不支持空tensor", False),
        ("0-d", "`input`不支持标量`tensor`", False),
        ("out+non-contiguous", "不支持非连续输入", True),
        ("out+non-contiguous", "`out`必须连续", False),
    ],
)
def test_a_limit_needs_a_note(checkout, refused, note, is_reported):
    results = compared(API, inputs={refused: "unsupported", "nan": "right"}, float32="pass")
    found = problems(checkout, section(API, notes=f"仅支持fp32<br>{note}"), results)
    assert found == [f"it refuses {refused}, and its entry has no note of that"] * is_reported


@pytest.mark.parametrize(("aspect", "subject"), [("forward", "it"), ("gradient", "its gradient")])
def test_a_dtype_that_fails_only_for_some_inputs_needs_a_note_and_stays_listed(checkout, aspect, subject):
    results = compared(API, float16="pass") + compared(API, aspect, {"nan": "wrong"}, float32="fail")
    page = section(API, notes=HALF_AND_SINGLE)
    assert problems(checkout, page, results) == [f"{subject} fails with nan, and its entry has no note of that"]
    checkout.call("write")
    assert checkout.page.read_text() == page
    assert problems(checkout, section(API, notes=f"{HALF_AND_SINGLE}<br>不支持nan场景"), results) == []


def test_the_chips_limit_on_rank_is_counted_and_the_simulators_limits_are_only_shown(checkout):
    results = compared(API, inputs={"over-8-dims": "unsupported", "channels_last": "unsupported"}, float32="pass")
    assert problems(checkout, section(API, notes="仅支持fp32"), results, device="sim") == []
    _, output = checkout.call("check")
    assert "on the simulator, torch.cosh: it refuses channels_last, and" in output
    assert "more than 8 dimensions are refused, with no note of that, by 1 API" in output


def test_a_wrong_gradient_is_reported_apart(checkout):
    results = compared(API, float32="pass") + compared(API, "gradient", float32="fail")
    found = problems(checkout, section(API, notes=HALF_AND_SINGLE), results)
    assert found == ["listed for these dtypes, but its gradient fails in float32"]


@pytest.mark.parametrize(
    ("mark", "results", "expected"),
    [
        ("✔", ordinary(API), []),
        ("✔", ordinary(API, "failed"), ["listed as supported, but its tests fail"]),
        ("✔", ordinary(API, "skipped"), []),
        ("✔", ordinary(API, returned_on=(), raised_on=("device",)), []),
        (
            "✔",
            ordinary(API, fallbacks=("aten::cosh",)),
            ["falls back to the CPU (aten::cosh), and its entry has no note of that"],
        ),
        ("✔", ordinary(API, downcast=True), ["listed with no limit on dtypes, but it downcasts float64"]),
        ("✘", ordinary(API), ["listed as unsupported, but its tests pass"]),
        ("✘", ordinary(API, returned_on=("cpu",)), []),
        ("✘", ordinary(API, returned_on=(), raised_on=("device",)), []),
        ("✘", ordinary(API, fallbacks=("aten::cosh",)), []),
    ],
)
def test_each_kind_of_result_is_told_apart(checkout, mark, results, expected):
    assert problems(checkout, section(API, mark), results) == expected


def test_a_declared_refusal_contradicts_a_tick(checkout):
    results = ordinary(API, returned_on=(), raised_on=("device",))
    expected = ["listed as supported, but its tests only show it raising"]
    assert problems(checkout, section(API), results, unsupported=(API,)) == expected


def test_a_fallback_that_has_its_note_is_no_problem(checkout):
    assert problems(checkout, section(API, notes="可能回退至CPU执行"), compared(API, float32="fallback")) == []


def test_the_column_is_that_of_the_runs_chip(checkout):
    page = section(API, "✔", a3="✘")
    assert problems(checkout, page, ordinary(API), chips="16 × Ascend910") == [
        "listed as unsupported, but its tests pass"
    ]


@pytest.mark.parametrize("run", [{"device": "sim"}, {"simulated": True}])
def test_the_simulator_contradicts_nothing_and_says_so(checkout, run):
    assert problems(checkout, section(API), compared(API, float32="fail"), **run) == []
    assert "the simulator says nothing about hardware" in checkout.call("check")[1]


def test_the_subjects_of_tests_that_were_not_chosen_need_no_entry(checkout):
    assert problems(checkout, section(API), ordinary(API), subjects=(API, "torch.special.i1"), keyword="passed") == []


def test_a_public_api_needs_an_entry_unless_it_is_exempted(checkout):
    results = ordinary(API) + ordinary("torch.special.i1") + ordinary("torch._private")
    assert problems(checkout, section(API), results) == ["no entry"]
    assert problems(checkout, section(API), results, "--exempt", "torch.special.*") == []


@pytest.mark.parametrize(
    ("results", "torch"), [([], "2.7.1"), (ordinary("torch._private"), "2.7.1"), (ordinary(API), "2.9.0")]
)
def test_checking_nothing_is_not_a_pass(checkout, results, torch):
    checkout.page.write_text(section(API))
    checkout.record(results, torch=torch)
    status, output = checkout.call("check")
    assert status == 3
    assert "Nothing was checked" in output


def test_a_folder_without_docs_is_an_error(checkout):
    checkout.record(ordinary(API))
    checkout.page.parent.rmdir()
    status, output = checkout.call("check")
    assert status == 2
    assert "Check --docs or --ref" in output
