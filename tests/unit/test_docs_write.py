"""`docs write`, on journals made by hand."""

import pytest
from msgspec.structs import replace

from npumatrix.store import events
from support.docs import Checkout, compared, ordinary, rows, section

API = "torch.cosh"
A3 = {"chips": "16 × Ascend910"}


@pytest.fixture
def checkout(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Checkout(tmp_path, capsys)


def written(checkout, page, results, *options, **run):
    """Return a page after `docs write`, having checked that a second run changes nothing."""
    checkout.page.write_bytes(page.encode(errors="surrogateescape"))
    checkout.record(results, **run)
    status, output = checkout.call("write", *options)
    assert status == 0, output
    first = checkout.page.read_bytes()
    assert "Wrote" not in checkout.call("write", *options)[1]
    assert checkout.page.read_bytes() == first
    return first.decode(errors="surrogateescape")


def test_a_list_gains_what_works_loses_what_does_not_and_keeps_what_was_not_measured(checkout):
    results = compared(API, bfloat16="pass", float16="fail", float32="pass", float64="downcast", int8="unsupported")
    page = section(API, notes=" `input`仅支持fp16，fp32，fp64，int8，bool，取值范围[0,1]")
    assert written(checkout, page, results) == section(API, notes=" `input`仅支持bf16，fp32，bool，取值范围[0,1]")


@pytest.mark.parametrize(
    ("before", "results", "after"),
    [
        ("✘", ordinary(API), "✔"),
        ("&#10007;", ordinary(API), "&#10004;"),
        ("✔", ordinary(API, "failed"), "✘"),
        ("✔", ordinary(API, returned_on=(), raised_on=("device",)), "✔"),
        ("✔", compared(API, float32="fail", float16="unsupported"), "✘"),
        ("✔", ordinary(API, "failed") + ordinary(API), "✔"),
        ("✔", ordinary(API, "skipped"), "✔"),
        ("✘", ordinary(API, returned_on=("cpu",)), "✘"),
        ("✘", compared(API, float32="fallback"), "✘"),
        ("✘", compared(API, float64="downcast"), "✘"),
    ],
)
def test_only_the_mark_of_the_measured_hardware_changes(checkout, before, results, after):
    assert written(checkout, section(API, before, a3=before), results) == section(API, after, a3=before)


def test_a_declared_refusal_is_written(checkout):
    results = ordinary(API, returned_on=(), raised_on=("device",))
    assert written(checkout, section(API), results, unsupported=(API,)) == section(API, "✘")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", "`input`仅支持fp32"),
        (" 最多8维", "\n\n- `input`仅支持fp32\n- 最多8维"),
        ("\n\n- 最多8维\n- 不支持`out`", "\n\n- `input`仅支持fp32\n- 最多8维\n- 不支持`out`"),
    ],
)
def test_a_new_list_joins_the_prose(checkout, before, after):
    results = compared(API, float32="pass", float16="unsupported")
    assert written(checkout, section(API, notes=before), results) == section(API, notes=after)


def test_an_api_that_works_in_every_dtype_needs_no_list(checkout):
    assert written(checkout, section(API), compared(API, float32="pass", float16="pass")) == section(API)


@pytest.mark.parametrize("verdicts", [{"float16": "fail"}, {"float16": "fail", "bfloat16": "pass"}])
def test_a_run_of_some_dtypes_denies_no_others(checkout, verdicts):
    assert written(checkout, section(API), compared(API, **verdicts), keyword="float16") == section(API)


def test_a_dtype_with_a_wrong_gradient_is_not_added(checkout):
    results = compared(API, float32="pass", float16="pass") + compared(API, "gradient", float16="fail")
    page = section(API, notes="`input`仅支持fp32")
    assert written(checkout, page, results) == page


def test_a_fallback_gets_its_note(checkout):
    assert written(checkout, section(API), compared(API, float32="fallback")) == section(API, notes="可能回退至CPU执行")


def test_other_hardware_gets_a_list_and_a_row_of_its_own(checkout):
    page = section(API, notes="`input`仅支持fp16，fp32", a3="")
    notes = "\n\n- <term>Atlas A3 训练系列产品</term>：`input`仅支持fp32\n- `input`仅支持fp16，fp32"
    assert written(checkout, page, compared(API, float32="pass", float16="fail"), **A3) == section(API, notes=notes)


def test_dtypes_described_in_prose_are_left_to_a_person(checkout):
    page = section(API, notes="属性`mode`为constant时，`input`仅支持fp16")
    assert written(checkout, page, compared(API, float32="pass", float16="fail")) == page
    assert "To change by hand" in checkout.call("write")[1]


def test_an_embeddings_list_is_about_its_indices(checkout):
    page = section("torch.nn.Embedding", notes="`input`仅支持int32，int64")
    assert written(checkout, page, compared("torch.nn.Embedding", float32="pass")) == page


def test_a_new_function_goes_beside_the_most_similar_name(checkout):
    before, after = section("torch.cos"), section("torch.sin")
    new = section(API, notes="`input`仅支持fp32", a3="")
    assert written(checkout, before + after, compared(API, float32="pass", int8="fail")) == before + new + after


def test_a_new_method_goes_inside_its_class(checkout):
    old, new = section("torch.Tensor.cos", member=True), section("torch.Tensor.cosh", member=True, a3="")
    page = written(checkout, section("torch.Tensor", inner=old), ordinary("torch.Tensor.cosh"))
    assert page == section("torch.Tensor", inner=old + new)


def test_an_api_whose_module_has_no_page_is_left_to_a_person(checkout):
    assert written(checkout, section(API), ordinary("torch.masked.sum")) == section(API)
    assert "no page covers its module" in checkout.call("write")[1]


def test_private_and_exempted_names_are_not_written(checkout):
    results = ordinary("torch._cosh") + ordinary("torch.sinh")
    assert written(checkout, section(API), results, "--exempt", "torch.sinh") == section(API)


def test_the_older_format_is_edited_in_its_own_style(checkout):
    page = rows("|torch.abs|否|-|", "|torch.cos|是|支持fp16，fp32<br>最多8维|", "|torch.sin|是|-|")
    results = ordinary("torch.abs") + compared("torch.cos", float32="pass", float16="fail") + ordinary(API)
    results += compared("torch.sin", float32="fallback", int8="unsupported")
    assert written(checkout, page, results) == rows(
        "|torch.abs|是|-|",
        "|torch.cos|是|支持fp32<br>最多8维|",
        "|torch.cosh|是|-|",
        "|torch.sin|是|支持fp32<br>可能回退至CPU执行|",
    )


def test_a_page_keeps_its_line_ends_its_bom_and_bytes_that_are_not_utf8(checkout):
    def saved(page):
        return "\ufeff# torch \udcff\r\n" + page.replace("\n", "\r\n")

    page = written(checkout, saved(section(API)), compared(API, float32="fallback"))
    assert page == saved(section(API, notes="可能回退至CPU执行"))


@pytest.mark.parametrize("run", [{"device": "sim"}, {"simulated": True}])
def test_the_simulator_only_previews(checkout, run):
    assert written(checkout, section(API), ordinary(API, "failed"), **run) == section(API)
    lines = checkout.call("write")[1].splitlines()
    assert lines[0] == lines[-1]
    assert lines[0].startswith("PREVIEW from the simulator")
    assert any(API in line and "not supported" in line for line in lines)


@pytest.mark.parametrize("run", [{"device": "cpu"}, {"chips": "1 × 310P3"}, {"chips": "1 × 910B3, 2 × Ascend910"}])
def test_a_run_on_no_hardware_of_the_docs_writes_nothing(checkout, run):
    assert written(checkout, section(API), ordinary(API, "failed"), **run) == section(API)
    assert "left out" in checkout.call("write")[1]


def test_the_check_passes_after_writing(checkout):
    results = compared(API, float32="fallback", float16="fail", int8="fallback") + ordinary("torch.sinh")
    written(checkout, section(API, notes="`input`仅支持fp16，fp32"), results)
    assert checkout.call("check")[0] == 0


def left_alone(checkout, page, results, **run):
    """Return what `docs write` says, having checked that it changes nothing."""
    assert written(checkout, page, results, **run) == page
    return " ".join(checkout.call("write")[1].split())


@pytest.mark.parametrize(
    ("selection", "option"),
    [
        ({"keyword": "float32"}, "-k"),
        ({"targets": ("test_operators.py",)}, "named tests"),
        ({"suites": ("main",)}, "--suite"),
        ({"shard": (1, 2)}, "--shard"),
        ({"rerun_of": "earlier"}, "--rerun-failed"),
        ({"changed": "HEAD"}, "--changed"),
    ],
)
def test_a_filtered_run_neither_changes_nor_adds_an_entry(checkout, selection, option):
    results = ordinary(API) + ordinary("torch.cos")
    assert left_alone(checkout, section(API, "✘"), results, **selection).count(f"limited by {option}") == 2


def test_a_run_of_one_api_writes_that_one_alone(checkout):
    page = section(API, "✘") + section("torch.cos", "✘")
    after = written(checkout, page, ordinary(API) + ordinary("torch.cos"), apis=(API,))
    assert after == section(API) + section("torch.cos", "✘")


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        ([replace(ordinary("torch.cos", "error")[0], phase="collection")], "the run is incomplete"),
        ([events.Notice("a chip was lost", problem=True)], "the run is incomplete"),
        ([replace(ordinary(API, "skipped")[0], code="disabled")], "disabled or deselected"),
    ],
)
def test_tests_that_did_not_run_keep_an_entry_as_it_is(checkout, more, reason):
    assert reason in left_alone(checkout, section(API, "✘"), ordinary(API) + more)


@pytest.mark.parametrize(
    "page",
    [
        section(API, notes="`input`仅支持fp16，hifloat8，int8"),
        section(API, notes="`input`仅支持fp16（需要连续输入）"),
        section(API, "部分支持"),
        section(API, '✘<a id="why"></a>'),
        rows("|torch.cos|是|-|", f"|{API}|部分支持|-|"),
    ],
)
def test_what_is_not_understood_is_left_to_a_person(checkout, page):
    assert "by hand" in left_alone(checkout, page, compared(API, float32="pass"))
