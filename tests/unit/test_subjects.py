"""Inferring what a test file is about."""

import textwrap

import pytest

from npumatrix.subjects import inference


def infer(source, path="test_x.py", functions=()):
    found = inference.infer(textwrap.dedent(source).encode(), path, functions)
    return {api.removeprefix("torch.") for api in found}


def test_the_docstring_names_subjects_in_full_in_short_and_in_lists():
    source = '''
        """Validates torch.Tensor.H, _copy_attr, and these torch.jit.ScriptModule methods: train, eval."""
        import torch
        from torch.fx.graph_module import _copy_attr as copy
        def test_h(): torch.ones(1, 1).H
        def test_copy_attr(): copy(a, b, "c")
        def test_train(): torch.jit.script(model).train().eval()
    '''
    assert infer(source) == {
        "Tensor.H",
        "fx.graph_module._copy_attr",
        "jit.ScriptModule.train",
        "jit.ScriptModule.eval",
    }


def test_what_the_docstring_names_as_a_means_or_the_file_never_uses_is_no_subject():
    source = '''
        """Validates torch.jit.is_tracing during torch.jit.trace. There is no torch.jit.untrace."""
        import torch
        def test_is_tracing_in_trace(): torch.jit.trace(lambda: torch.jit.is_tracing(), ())
    '''
    assert infer(source) == {"jit.is_tracing"}


def test_a_member_displaces_its_class():
    source = """
        from torch import fx
        class TestGraph:
            def setUp(self): self.graph = fx.Graph()
            def test_create(self): fx.Graph()
            def test_placeholder(self): fx.Graph(); self.graph.placeholder("x"); self.graph.lint()
    """
    assert infer(source) == {"fx.Graph.placeholder"}


def test_a_class_named_after_a_function_makes_the_rest_its_inputs():
    source = """
        import torch
        class TestGradcheck:
            def check(self, function): torch.autograd.gradcheck(function, ())
            def test_cumsum(self): self.check(torch.cumsum)
    """
    assert infer(source) == {"autograd.gradcheck"}


def test_a_class_that_names_a_function_in_several_words_outweighs_the_first_word_of_a_test():
    source = """
        import torch
        from torch_npu.passes import fold_div
        class TestFoldDivPass:
            def test_div_by_one(self): fold_div(torch.div)
    """
    assert infer(source) == {"torch_npu.passes.fold_div"}


def test_a_member_of_a_class_that_is_named_like_a_function():
    source = '''
        """Validates torch.autograd.grad_mode.set_grad_enabled.clone."""
        import torch
        def test_set_grad_enabled_clone(): torch.set_grad_enabled(True).clone()
    '''
    assert infer(source) == {"autograd.grad_mode.set_grad_enabled.clone"}


def test_a_file_named_after_a_device_is_not_about_moving_to_it():
    assert infer("import torch\nclass TestNpu:\n  def test_x(self): torch.tensor(1).npu()", "test_tensor.py") == set()


def test_a_member_that_follows_its_class_in_a_name_is_the_subject():
    source = """
        import torch
        def test_npugraph_debug_dump(): torch.npu.NPUGraph().debug_dump()
        def test_shape_env_freeze(env): torch.fx.ShapeEnv(); env.freeze()
    """
    assert infer(source) == {"npu.NPUGraph.debug_dump", "fx.ShapeEnv.freeze"}


def test_a_test_that_the_docstring_does_not_know_has_its_own_subject():
    source = b"""'Validates torch.fx.ShapeEnv.'\nimport torch
def test_is_concrete_bool(): torch.fx.is_concrete_bool(torch.fx.ShapeEnv())"""
    assert inference.read(source, "test_x.py").by_test == (("test_is_concrete_bool", ("torch.fx.is_concrete_bool",)),)


def test_a_method_of_an_unknown_object_is_a_tensor_s_only_if_tensors_have_it():
    source = """
        import torch
        def test_masked_fill(x): x.masked_fill_(x, 1)
        def test_frobnicate(x): x.frobnicate()
    """
    assert infer(source) == {"Tensor.masked_fill_"}


def test_plumbing_and_ordinary_words_are_not_proposed():
    source = """
        import numpy, torch
        from torch_npu.testing.testcase import run_tests
        def test_ones_on_cpu_and_back(): torch.ones(1).cpu()
        def test_load_balancing(): torch.load("x")
        def test_run_tests(): run_tests()
        def test_argsort(): numpy.argsort([])
        def test_schedule_with_adam(): torch.optim.Adam([])
    """
    assert infer(source) == set()


def test_plumbing_is_a_subject_where_a_file_is_named_after_it():
    source = "import torch\ndef test_is_positive(): assert torch.npu.device_count() > torch.ones(1)"
    assert infer(source, "test_cuda_device_count.py") == {"npu.device_count"}


def test_some_functions_have_only_their_own_subjects():
    source = "import torch\ndef test_sinh(): torch.sinh(x)\nclass TestA:\n  def test_cosh(self): torch.cosh(x)"
    assert infer(source, functions=["TestA.test_cosh"]) == {"cosh"}


def test_each_test_has_its_own_subjects():
    source = b"import torch\ndef test_sinh(): torch.sinh(x)\ndef test_speed(): torch.sinh(x)"
    assert inference.read(source, "test_x.py").by_test == (("test_sinh", ("torch.sinh",)), ("test_speed", ()))


def test_subjects_take_the_names_that_the_docs_use():
    source = """
import torch, torch_npu
def test_lint(): torch.fx.graph.Graph().lint()
def test_memory_stats(): torch_npu.npu.memory_stats()
def test_all_reduce(): torch.distributed.nn.all_reduce(x)
"""
    documented = {"torch.fx.Graph.lint", "torch.npu.memory_stats", "torch.distributed.all_reduce"}
    found = inference.read(source.encode(), "test_x.py", documented=documented)
    assert found.apis == ("torch.fx.Graph.lint", "torch.npu.memory_stats", "torch.distributed.nn.all_reduce")


@pytest.mark.parametrize(
    "source",
    [
        b"\xef\xbb\xbfimport torch\r\ndef test_sinh():\r\n    torch.sinh(x)\r\n",
        "# coding: gbk\nimport torch\ndef test_sinh(): torch.sinh(x)  # 注释\n".encode("gbk"),
    ],
)
def test_a_file_is_read_as_python_reads_it(source):
    assert inference.infer(source, "test_x.py") == ("torch.sinh",)


@pytest.mark.parametrize("source", [b"def (", b"\x00", b"x = " + b"1 + " * 100_000 + b"1"])
def test_a_file_that_is_not_python_has_no_subjects(source):
    assert inference.infer(source, "test_x.py") == ()
