import pytest

from npumatrix.plan.changes.edited_tests import edited_tests

BEFORE = """\
import unittest
from cpu import scale

LIMIT = 1

def make():
    return scale(LIMIT)

class Mixin:
    def test_shared(self): pass

class TestA(Mixin, unittest.TestCase):
    def setUp(self): self.x = 1
    def check(self): assert self.x
    def test_checks(self): self.check()
    def test_makes(self): make()

class TestB(unittest.TestCase):
    def test_alone(self): assert 1

@fixture
def one(): yield 1
def test_plain(one): pass
def test_calls(): test_plain(1)
@usefixtures("one")
def test_marked(): pass

DEVICES = ["npu"]
instantiate(TestA)
generate(TestB, DEVICES)

if __name__ == "__main__":
    unittest.main()
"""
ALL = None
OF_A = ["TestA.*", "TestA.test_checks", "TestA.test_makes", "TestA.test_shared"]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("import unittest", '"""Docs."""\nimport os\nimport unittest  # why', []),
        ("assert 1", "assert (\n        1)", []),
        ("    def test_makes(self): make()\n", "", []),
        ("assert 1", "assert 2", ["TestB.test_alone"]),
        ("    def test_alone", "    @skip\n    def test_alone", ["TestB.test_alone"]),
        ("assert 1\n", "assert 1\n    def aid(self): pass\n    def test_new(self): self.aid()\n", ["TestB.test_new"]),
        ("def test_plain", "def test_first(): pass\ndef test_plain", ["test_first"]),
        (
            "(TestA)\n",
            "(TestA)\nclass TestC:\n    def test_c(self): pass\ninstantiate(TestC)\n",
            ["TestC.*", "TestC.test_c"],
        ),
        ("test_shared(self): pass", "test_shared(self): 1", ["Mixin.test_shared", "TestA.test_shared"]),
        ("assert self.x", "assert not self.x", ["TestA.test_checks"]),
        ("LIMIT = 1", "LIMIT = 2", ["TestA.test_makes"]),
        ("self.x = 1", "self.x = 2", OF_A),
        ("class TestB", "@skip\nclass TestB", ["TestB.*", "TestB.test_alone"]),
        ("instantiate(TestA)", "instantiate(TestA, only_for='npu')", ALL),
        ("import unittest", "import unittest\nfrom torch_npu.contrib import transfer_to_npu", ALL),
        ("LIMIT = 1", "LIMIT = 1\npytestmark = slow", ALL),
        ('["npu"]', '["npu", "cpu"]', ALL),
        ("def test_plain", "class TestOnNpu(other.GenericTests): pass\ndef test_plain", ["TestOnNpu.*"]),
        ("LIMIT = 1", "LIMIT = (", ALL),
        ("import unittest", "import unittest\nimport torch_npu", []),
        ("import unittest", "import unittest\nimport torch_npu._inductor", ALL),
        ("from cpu import scale", "from npu import scale", ["TestA.test_makes"]),
        ("from cpu import scale", "from cpu import scale, unused", []),
        ("from cpu import scale", "from cpu import scale, TestMore", ALL),
        ("from cpu import scale", "if CPU:\n    from cpu import scale", ["TestA.test_makes"]),
        ("yield 1", "yield 2", ["test_calls", "test_marked", "test_plain"]),
        ("    def check(", "    precision = 0.1\n    def check(", OF_A),
        ("    def check(", "    def assertEqual(self, a, b): pass\n    def check(", OF_A),
        ("(TestA)\n", "(TestA)\ninstantiate_device_type_tests(TestA, globals())\n", OF_A),
    ],
)
def test_an_edit_chooses_the_tests_that_it_affects(old, new, expected):
    assert edited_tests(BEFORE.encode(), BEFORE.replace(old, new).encode()) == expected
