import pytest

from npumatrix.inside import node_ids, patterns


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("a/test_x.py", ("a/test_x.py", (), "", "")),
        ("a[1]/test_x.py::test_y", ("a[1]/test_x.py", (), "test_y", "")),
        ("x.py::A::B::test_y[aten::add-[0]]", ("x.py", ("A", "B"), "test_y", "[aten::add-[0]]")),
    ],
)
def test_an_id_knows_its_parts(text, parts):
    parsed = node_ids.TestId.parse(text)
    assert (parsed, str(parsed)) == (parts, text)


def test_the_ids_that_select_a_test():
    selectors = node_ids.TestId.parse("x.py::A::test_y[1]").selectors()
    assert selectors == ["x.py::A::test_y[1]", "x.py::A::test_y", "x.py::A", "x.py"]


@pytest.mark.parametrize(
    ("written", "expected"),
    [("TestOps.test_add", True), ("test_add", True), ("TestOps.test_ad", False), ("TestNN.test_add", False)],
)
def test_a_generated_test_comes_from_its_function(written, expected):
    assert node_ids.TestId.parse("x.py::TestOpsNPU::test_add_npu_float32").comes_from(written) == expected


@pytest.mark.parametrize(
    ("pattern", "name", "expected"),
    [
        ("*::test_log[2]", "a/x.py::test_log[2]", True),
        ("*::test_log[2]", "a/x.py::test_log2", False),
        ("*[float64]", "x.py::test_cat", False),
        ("*[float64]*", "x.py::test_cat", False),
        ("*::test_?[*-cpu]", "x.py::test_x[half-cpu]", True),
        ("*::test_add_[int8]", "x.py::test_add_[int8]", True),
        ("x.py::test_y[a[0]]", "x.py::test_y[a[0]]", True),
        ("*::test_[xy]", "x.py::test_y", True),
        ("torch.conv[12]d", "torch.conv2d", True),
        ("torch.conv[12]d", "torch.conv3d", False),
        ("torch.Add", "torch.add", False),
    ],
)
def test_what_a_pattern_matches(pattern, name, expected):
    assert patterns.matches(pattern, name) == expected
