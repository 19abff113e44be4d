"""Reading the support docs."""

import pytest

from npumatrix.base.errors import UsageError
from npumatrix.store.events import Claim
from npumatrix.support_docs import pages
from support.docs import FOLDER, rows, section

A2, A3 = "<term>Atlas A2 训练系列产品</term>", "<term>Atlas A3 训练系列产品</term>"


@pytest.fixture
def claims(tmp_path):
    def read(page, version="2.7.1", encoding="utf-8"):
        (tmp_path / FOLDER).mkdir(parents=True, exist_ok=True)
        (tmp_path / FOLDER / "page.md").write_bytes(page.encode(encoding))
        return pages.claims((tmp_path / FOLDER).parent, version)

    return read


@pytest.mark.parametrize(
    ("notes", "dtypes"),
    [
        (" `input`仅支持fp32，bf16", ("bfloat16", "float32")),
        ("\n\n- `input`仅支持fp16\n- `target`仅支持int64", ("float16",)),
        ("`input`仅支持fp32可能回退至CPU执行", ("float32",)),
        (f"\n\n- `self`仅支持fp16\n- {A3}额外支持bf16", ("float16",)),
        (f"\n\n- `self`仅支持fp16，fp64\n- {A2}：不支持fp64", ("float16",)),
        (f"\n\n- {A3}：`self`仅支持int8\n- {A2}、{A3}：`self`仅支持bool", ("bool",)),
        ("属性`mode`为constant时，`input`仅支持fp16", ()),
        ("int64类型不支持三个`tensor`同时广播", ()),
    ],
)
def test_the_dtypes_are_those_listed_for_the_910b(claims, notes, dtypes):
    assert claims(section("torch.abs", notes=notes))["torch.abs"].dtypes == dtypes


@pytest.mark.parametrize(
    ("notes", "falls_back"), [("可能回退至CPU执行", True), ("不会回退至CPU执行", False), ("", False)]
)
def test_a_fallback_note_is_found(claims, notes, falls_back):
    assert claims(section("torch.abs", notes=notes))["torch.abs"].falls_back is falls_back


def test_a_row_of_the_older_format_has_a_mark_dtypes_and_notes(claims):
    page = rows("|Tensor.abs|是|支持fp16，fp32<br>可能回退至CPU执行|", "|[torch.neg](link)|否|-|")
    assert claims(page) == {"torch.Tensor.abs": Claim(True, ("float16", "float32"), True), "torch.neg": Claim(False)}


def test_a_members_notes_are_not_its_classes(claims):
    page = section("torch.Tensor", inner=section("torch.Tensor.abs", "✘", "`self`仅支持fp16", member=True))
    assert claims(page) == {"torch.Tensor": Claim(True), "torch.Tensor.abs": Claim(False, ("float16",))}


def test_a_comment_in_an_example_is_not_a_heading(claims):
    page = section("torch.abs", notes="例如：\n\n```python\n# torch.neg\n```\n\n- 可能回退至CPU执行")
    assert claims(page) == {"torch.abs": Claim(True, (), True)}


def test_cuda_names_stand_for_npu_ones(claims):
    replay = section("torch.cuda.CUDAGraph.replay", member=True)
    page = section("torch.cuda.CUDAGraph", npu_form="torch.npu.NPUGraph", inner=replay)
    page += section("torch.cuda.init", npu_form="torch_npu.npu.init") + section("torch.cuda.memory_usage", "✘")
    assert list(claims(page)) == [
        "torch.npu.NPUGraph",
        "torch.npu.NPUGraph.replay",
        "torch.npu.init",
        "torch.npu.memory_usage",
    ]


def test_the_older_format_gives_npu_names_in_a_column(claims):
    assert claims("|torch.cuda.CUDAGraph|torch.npu.NPUGraph|是|-|\n") == {"torch.npu.NPUGraph": Claim(True)}


def test_names_get_back_the_module_that_they_drop(claims):
    page = section("torch.autograd.Node.name") + rows("|FunctionCtx.mark_dirty|是|-|", "|rename|是|-|")
    assert set(claims(page)) == {
        "torch.autograd.graph.Node.name",
        "torch.autograd.function.FunctionCtx.mark_dirty",
        "torch.Tensor.rename",
    }


@pytest.mark.parametrize("page", [section("torch.abs", notes="`input`仅支持fp16"), "|torch.abs|是|支持fp16|\n"])
def test_a_page_saved_on_windows_reads_the_same(claims, page):
    saved = page.lstrip().replace("\n", "\r\n")
    assert claims(saved, encoding="utf-8-sig") == {"torch.abs": Claim(True, ("float16",))}


@pytest.mark.parametrize("encoding", ["gb18030", "utf-16"])
def test_a_page_in_another_encoding_is_named(claims, encoding):
    with pytest.raises(UsageError, match=r"page\.md is not UTF-8"):
        claims(section("torch.abs"), encoding=encoding)


@pytest.mark.parametrize(("version", "count"), [("2.7.1+cpu", 1), ("2.7.1rc1", 1), ("2.9.0", 0), ("nightly", 0)])
def test_a_version_finds_its_own_folder_only(claims, version, count):
    assert len(claims(section("torch.abs"), version)) == count
