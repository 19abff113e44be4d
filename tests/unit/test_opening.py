"""What is imported before a file's process is forked."""

import pytest

from npumatrix.execute.servers.opening import opening_torch_imports


@pytest.mark.parametrize(
    ("text", "imports"),
    [
        ("import os, torch.nn as nn\nfrom torch_npu import a, b\n", ["torch.nn", "torch_npu:a", "torch_npu:b"]),
        ('"""A docstring.\nclass of tests\n"""\nimport torch\nclass T: pass\nimport torch.fx\n', ["torch"]),
        ("\ufeffimport sys\r\nsys.path.append('x')\r\nimport torch.fx\r\n", ["torch.fx"]),
        ("import torch\ntorch.backends.cudnn.enabled = False\nimport torch.testing\n", ["torch"]),
        ("from torch import backends\nbackends.x = 1\nimport torch.testing\n", ["torch:backends"]),
        ("import torch\nimport helper\nimport torch.testing\n", ["torch"]),
        ("from . import sibling\nimport torch.testing\n", []),
        ("try:\n    import torchvision\nexcept ImportError:\n    pass\nimport torch.testing\n", []),
        ("import torch\nnot Python (\n", []),
    ],
)
def test_the_opening_ends_where_anything_else_could_have_used_torch(text, imports):
    assert opening_torch_imports(text, lambda package: package == "helper") == imports
