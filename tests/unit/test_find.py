"""`find` and `apis`."""

import textwrap
import tomllib
import venv

import pytest

from npumatrix.base import files, ownership
from npumatrix.base.cache import Cache
from npumatrix.cli import main
from npumatrix.contribute import installed
from npumatrix.contribute.finding import uses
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
    return lambda api, *patches: list(uses.find(api, Checkout(tmp_path, "digest", "origin"), patches))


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
    assert {use.owner: use.patch for use in find("torch.Tensor.clone", patch)} == {
        "TestA.test_context": ("a.patch", True, False),
        "TestA.test_tensor": ("a.patch", True, False),
        "test_new": ("a.patch", True, True),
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
    monkeypatch.setattr(installed, "absent_from_torch", lambda apis, cache: {"torch.sine"})
    assert main(["apis", str(folder)]) == 0
    assert tomllib.loads(capsys.readouterr().out) == {"apis": ["torch.sinh"]}


@pytest.fixture
def built_torch(tmp_path, monkeypatch):
    """The folder of the packages of a cached environment with torch 1, which has only sinh."""
    monkeypatch.setenv("NPUMATRIX_CACHE", str(tmp_path / "cache"))
    folder = tmp_path / "cache/envs/one/venv"
    ownership.make(folder.parent)
    venv.create(folder, symlinks=True)
    packages = next(folder.glob("lib/python*/site-packages"))
    (packages / "torch-1.dist-info").mkdir()
    files.write(packages / "torch/__init__.py", "def sinh(): pass\n")
    return packages


def test_names_are_looked_up_in_a_cached_environment(built_torch):
    with Cache() as cache:
        assert installed.absent_from_torch(["torch.sinh", "torch.sine", "torch.npu.Stream"], cache) == {"torch.sine"}


UPSTREAM = """\
import torch
class TestTorch:
    def test_other(self):
        torch.histc(torch.cat([x]))
    def _check(self):
        torch.poisson(x)
    def test_sampling(self):
        self._check()
    def test_histc(self, device):
        self.assertEqual(torch.histc(x), y)
    def test_kron(self):
        torch.kron(x, x)
    @ops(op_db)
    def test_out(self, op): pass
    @ops(reference_filtered_ops)
    def test_reference_numerics_normal(self, op): pass
    @_variant_ops(op_db)
    def test_variant_consistency_eager(self, op): pass
"""
DATABASES = """\
op_db = [UnaryUfuncInfo('atanh', skips=(DecorateInfo(skip, 'TestX'),), aliases=('arctanh', ), ref=np.arctanh),
         OpInfo("special.zeta", ref=None)]
"""


@pytest.fixture
def ask(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("NPUMATRIX_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    files.write(tmp_path / "up/test/test_torch.py", UPSTREAM)
    files.write(tmp_path / "up/torch/testing/_internal/common_methods_invocations.py", DATABASES)
    files.write(tmp_path / "own/test/test_a.py", "import torch\ndef test_kron(): torch.kron(torch.hstack(x.npu()))\n")
    sources = '[source.own]\npath = "own"\n[source.up]\npath = "up"\n'
    patches = '[patches.p]\nfrom = "own:patches"\nto = "up"\noptional = true\n'
    files.write(tmp_path / "matrix.toml", f'[env.one]\ntorch = "1"\ntorch_npu = "1"\n{sources}{patches}')

    def ask(api, expect=0):
        assert main(["find", api]) == expect
        return capsys.readouterr().out

    return ask


@pytest.mark.parametrize(
    ("api", "answer", "best"),
    [
        ("torch.kron", "It is covered", "own:test/test_a.py::test_kron"),
        ("torch.hstack", "Write a new one", "own:test/test_a.py::test_kron"),
        ("torch.histc", "needs a patch", "up:test/test_torch.py::TestTorch::test_histc"),
        ("torch.poisson", "needs a patch", "up:test/test_torch.py::TestTorch::test_sampling"),
        ("torch.atanh", "generates tests", "up:test/test_torch.py::TestTorch::test_reference_numerics_normal"),
        (
            "torch.Tensor.arctanh_",
            "generates tests",
            "up:test/test_torch.py::TestTorch::test_variant_consistency_eager",
        ),
        ("torch.special.zeta", "generates tests", "up:test/test_torch.py::TestTorch::test_variant_consistency_eager"),
    ],
)
def test_find_gives_the_next_step_and_the_command_of_the_best_test(ask, api, answer, best):
    lines = ask(api).splitlines()
    assert answer in lines[0]
    assert next(line for line in lines if "$" in line).strip() == f"$ npumatrix run {best} --env one --api {api}"


def test_find_shows_the_source_line(ask):
    assert "test/test_torch.py:10: self.assertEqual(torch.histc(x), y)" in ask("torch.histc")


@pytest.mark.parametrize(
    ("typed", "meant"), [("torch.hsitc", "torch.histc"), ("torch.Tensor.cloen", "torch.Tensor.clone")]
)
def test_the_tests_suggest_the_name_that_was_meant(ask, typed, meant):
    assert f'Did you mean "{meant}"?' in ask(typed)


def test_a_built_torch_decides_whether_a_name_exists(ask, built_torch):
    assert ask("torch.sinhh", expect=2) == 'one: This version of torch has no such API. Did you mean "torch.sinh"?\n\n'
    assert "Write a new one" in ask("torch.sinh")


def test_entries_are_also_read_from_a_built_torch(ask, built_torch, tmp_path):
    (tmp_path / "up/torch/testing").rename(built_torch / "torch/testing")
    assert 'UnaryUfuncInfo("atanh")' in ask("torch.atanh")
