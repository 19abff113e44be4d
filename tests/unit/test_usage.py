"""`find` and `apis`."""

import textwrap
import tomllib
import venv

import pytest

from npumatrix.base import ownership
from npumatrix.base.cache import Cache
from npumatrix.cli import main
from npumatrix.contribute import proposals, usage
from npumatrix.sources.checkout import Checkout
from npumatrix.sources.diffs import Patch
from support.project import diff

SOURCE = textwrap.dedent('''
    import torch
    from torch.fx.graph import Graph
    from torch.fx.node import map_arg as mapped

    class TestA:
        def setUp(self):
            self.graph = Graph()

        def test_context(self):
            context = torch.set_grad_enabled(True)
            context.clone()

        def test_tensor(self, x):
            """Not torch.cummax.
    This line is not indented."""
            x.clone()

        def test_output(self):
            self.graph.output(
                None
            )

        def test_other_output(self, process):
            process.output()

    def test_renamed():
        mapped(torch.npu.memory_stats(), None)
''')


@pytest.fixture
def find(tmp_path):
    (tmp_path / "test").mkdir()
    (tmp_path / "test/test_a.py").write_text(SOURCE)
    return lambda api, *patches: list(usage.find(api, Checkout(tmp_path, "digest", "origin"), patches))


@pytest.mark.parametrize(
    ("api", "expected"),
    [
        ("torch.autograd.grad_mode.set_grad_enabled.clone", [("TestA.test_context", 12, False)]),
        ("torch.set_grad_enabled.clone", [("TestA.test_context", 12, True)]),
        ("torch.Tensor.clone", [("TestA.test_context", 12, False), ("TestA.test_tensor", 17, False)]),
        ("torch.fx.Graph.output", [("TestA.test_output", 20, False)]),
        ("torch.fx.node.map_arg", [("test_renamed", 28, True)]),
        ("torch.cuda.memory_stats", [("test_renamed", 28, False)]),
        ("torch.cummax", []),
    ],
)
def test_find(find, api, expected):
    assert [(use.owner, use.line, use.certain) for use in find(api)] == expected


def test_find_says_what_a_patch_covers_and_sees_what_it_adds(find):
    patch = Patch("a.patch", diff("test/test_a.py", SOURCE, SOURCE + "def test_new(x):\n    x.clone()\n").encode())
    assert {use.owner: use.coverage for use in find("torch.Tensor.clone", patch)} == {
        "TestA.test_context": "file patched: a.patch",
        "TestA.test_tensor": "file patched: a.patch",
        "test_new": "test patched: a.patch",
    }


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NPUMATRIX_CACHE", str(tmp_path / "cache"))
    for name in ("sinh", "sine"):
        (tmp_path / f"test_{name}.py").write_text(f"import torch\ndef test_{name}(): torch.{name}(torch.ones(1))\n")
    (tmp_path / "test_broken.py").write_text("def (")
    return tmp_path


def test_apis_prints_one_list_for_a_folder(folder, capsys):
    assert main(["apis", str(folder)]) == 0
    output = capsys.readouterr()
    assert tomllib.loads(output.out) == {"apis": ["torch.sine", "torch.sinh"]}
    assert "test_broken.py is not valid Python" in output.err
    assert "was not checked" in output.err


def test_apis_leaves_out_what_does_not_exist(folder, capsys, monkeypatch):
    monkeypatch.setattr(proposals, "absent_from_torch", lambda apis, cache: {"torch.sine"})
    assert main(["apis", str(folder)]) == 0
    assert tomllib.loads(capsys.readouterr().out) == {"apis": ["torch.sinh"]}


def test_names_are_looked_up_in_a_cached_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("NPUMATRIX_CACHE", str(tmp_path))
    folder = tmp_path / "envs/one/venv"
    ownership.make(folder.parent)
    venv.create(folder, symlinks=True)
    packages = next(folder.glob("lib/python*/site-packages"))
    (packages / "torch-1.dist-info").mkdir()
    (packages / "torch.py").write_text("def sinh(): pass\n")
    with Cache() as cache:
        assert proposals.absent_from_torch(["torch.sinh", "torch.sine", "torch.npu.Stream"], cache) == {"torch.sine"}
