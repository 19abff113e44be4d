"""What is imported before a file's process is forked."""

import pytest

from npumatrix.execute.servers.opening import opening_steps


@pytest.mark.parametrize(
    ("text", "imports"),
    [
        ("import os, torch.nn as nn\nfrom torch_npu import a, b\n", ["torch.nn", "torch_npu:a", "torch_npu:b"]),
        ('"""A docstring.\nclass of tests\n"""\nimport torch\nclass T: pass\nimport torch.fx\n', ["torch"]),
        ("\ufeffimport sys\r\nsys.path.append('x')\r\nimport torch.fx\r\n", ["torch.fx"]),
        ("import torch\ntorch.manual_seed(0)\nimport torch.testing\n", ["torch"]),
        ("from torch import backends\nbackends.x = [1]\nimport torch.testing\n", ["torch:backends"]),
        ("import torch\nimport helper\nimport torch.testing\n", ["torch"]),
        ("from . import sibling\nimport torch.testing\n", []),
        ("try:\n    import torchvision\nexcept ImportError:\n    pass\nimport torch.testing\n", []),
        ("import torch\nnot Python (\n", []),
    ],
)
def test_the_opening_ends_where_anything_else_could_have_used_torch(text, imports):
    assert opening_steps(text, lambda package: package == "helper") == imports


@pytest.mark.parametrize(
    ("text", "steps"),
    [
        ('"""Doc."""; import os; os.environ["A"] = "1"; import torch', ["A=('1')", "torch"]),
        ('import os, torch, numpy; os.environ["A"] = "1"; import torch.fx', ["torch", "A=('1')", "torch.fx"]),
        ('import os, numpy; os.environ["A"] = "1"; import torch', ["torch"]),
        ('import os; old = os.getenv("A"); os.environ["A"] = "1"; import torch', ["torch"]),
        ('import os; here = os.getcwd(); os.environ["A"] = "1"; import torch', ["A=('1')", "torch"]),
        ('import os; os.environ["A"] = str(1); import torch', ["torch"]),
        ("from torch import a as b; b.c = True; import torch.fx", ["torch:a", "torch:a.c=(True)", "torch.fx"]),
        ("import torch.nn; torch.a.b = lambda: (9, 0)", ["torch.nn", "torch:a.b=(lambda: (9, 0))"]),
        ("import torch.nn as nn; nn.a = torch_npu._C.b", ["torch.nn", "torch.nn:a=torch_npu:_C.b"]),
        ("import torch; torch.a = lambda: mine; import torch.fx", ["torch"]),
        ("import torch; torch.a = 1; torch.a = 2; import torch.fx", ["torch", "torch:a=(1)"]),
    ],
)
def test_an_assignment_is_a_step_if_it_needs_nothing_of_the_file(text, steps):
    assert opening_steps(text, lambda package: False) == steps
