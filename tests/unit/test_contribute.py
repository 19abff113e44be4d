import ast

import pytest

from npumatrix.contribute import proposals
from npumatrix.support_docs.pages.hardware import hardware_of
from npumatrix.support_docs.pages.reading import read_docs

PAGES = {
    "pipe table": "|API名称|是否支持|\n|--|--|\n|torch.A.yes|是|\n|[torch.A.\\_\\_no\\_\\_](url)|否|-|\n",
    "statements": """
### _`class`_ torch.A
> <font size="3">yes()</font>
**是否支持**：是，暂不支持<term>Ascend 950DT</term>
> <font size="3">\\_\\_no\\_\\_()</font>
**是否支持**：否
""",
    "hardware tables": """
### A.yes
**原生文档**：[A.yes](https://example.invalid/generated/torch.A.yes.html)
| 硬件 | 是否支持 |
| <term>Atlas A2 训练系列产品</term> | &#10004; |
| <term>Ascend 950DT</term> | ✘ |
### <code><i>class</i></code> torch.A
> <font size="3">\\_\\_no\\_\\_()</font>
| <term>Atlas A2 训练系列产品</term> | ✘ |
| <term>Atlas A3 训练系列产品</term> | ✔ |
""",
}


@pytest.mark.parametrize("form", PAGES)
def test_each_format_of_the_support_docs(tmp_path, form):
    (tmp_path / "torch.md").write_text(PAGES[form])
    apis = read_docs(tmp_path).apis
    claims = {api: apis[api][0].claim(hardware_of("8 × 910B3")).supported for api in ("torch.A.yes", "torch.A.__no__")}
    assert claims == {"torch.A.yes": True, "torch.A.__no__": False}


def test_apis_are_proposed_from_the_docstring_and_from_calls():
    source = '''
"""Validates 2 torch.jit.ScriptModule APIs made by torch.jit.script(), see test_jit.py:
train, eval (extendable). Also torch.Tensor.H."""
import torch
from torch.fx import Tracer
from torch.fx.graph_module import _copy_attr as copy
def test_train(): torch.jit.script(model).train()
def test_eval_mode(): torch.jit.script(model).eval()
def test_h(): torch.ones(1, 1).H
def test_copy_attr_nested(): copy(torch.ones(1))
class TestTracer:
    def test_call_module(self): Tracer().call_module()
'''
    proposed, others = proposals.subjects_and_others(ast.parse(source), "test_x.py")
    expected = ["jit.ScriptModule.train", "jit.ScriptModule.eval", "Tensor.H", "fx.graph_module._copy_attr"]
    assert set(proposed) == {f"torch.{name}" for name in [*expected, "fx.Tracer.call_module"]}
    assert "torch.ones" in others
