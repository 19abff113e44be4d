"""A method of some other object is not the tensor's method of that name."""

import pytest

from npumatrix.subjects import inference
from npumatrix.subjects.mentions import mentioned_in

FILE = """
import copy, logging, math, numpy, torch
import journals
from helpers import make_input

class Recorder: pass

class TestIt:
    def setUp(self):
        self.journal = journals.Journal(torch.nn.Identity())
        self.values = torch.ones(2)
    def test_log_of_it(self, given, logger):
        {}
"""
OTHERS = [
    "self.journal.sink.log(1)",
    "self.journal.log(1)",
    "journals.open().log(1)",
    "out = logging.getLogger(); out.log(1, 'a')",
    "logger.log(1, 'a')",
    "Recorder().log(1)",
    "math.log(2); numpy.log(2)",
    "'text'.log()",
]
TENSORS = [
    "self.values.log()",
    "given.log(); logger.log(1, 'a')",
    "copy.deepcopy(given).log()",
    "make_input().npu().log()",
    "values = [given]; values.pop().log()",
    "Recorder().last().log()",
]


@pytest.mark.parametrize("line", OTHERS + TENSORS)
def test_a_method_is_the_tensors_only_if_its_object_may_be_a_tensor(line):
    expected = ("torch.Tensor.log",) if line in TENSORS else ()
    text = FILE.format(line)
    assert inference.infer(text.encode(), "test_a.py") == expected
    assert mentioned_in(text, ["torch.Tensor.log"]) == expected


def test_a_file_that_cannot_be_parsed_or_only_names_an_api_may_still_test_it():
    assert mentioned_in("def test_it(:\n  x.log()", ["torch.log"]) == ("torch.log",)
    assert mentioned_in("def test_log(): check('log')", ["torch.log", "torch.sin"]) == ("torch.log",)
