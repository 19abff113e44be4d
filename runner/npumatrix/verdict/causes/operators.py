"""Which operator or which check a failure is about, where its error says too little."""

import re

from npumatrix.inside.node_ids import TestId
from npumatrix.store.events import Result
from npumatrix.subjects import plumbing
from npumatrix.verdict.causes.identity import Failure

_DEVICE = r"(?:cpu|cuda|npu|privateuse1|meta)"
_DTYPE = r"(?:bool|(?:u?int|b?float|complex|qu?int)\d+(?:_e\dm\d[a-z]*)?)"
_DEVICE_AND_DTYPES = re.compile(rf"(?:_{_DEVICE})?(?:_{_DTYPE})*$")
_DTYPE_IN_NAME = re.compile(rf"_{_DTYPE}(?=_|$)")
# torch's `parametrize` appends each setting's name and value, as in `test_step_offload_True_size_2`.
_SETTINGS = re.compile(r"_[^_]+_(?:[Tt]rue|[Ff]alse|None|\d+)(?:_.*)?$")
_NO_OPERATOR = re.compile(rf"{_DEVICE}|{_DTYPE}|True|False|None|\w*\d")
# The signs of a test that was made from op_db, module_db or optim_db. pytest often leaves out the decorator's frame.
_SIGN_IN_MESSAGE = re.compile(r" in test_wrapper$|SampleInput\(|PYTORCH_OPINFO_SAMPLE", re.MULTILINE)
_SIGN_IN_CODE = re.compile(r"\b(?:op|module_info|optim_info)\b")
_SIGN_IN_NAME = re.compile(r"(?:_refs|_foreach|nn|linalg|special|fft)_")
# What op_db and the tests add to an operator's name: `_refs_add_executor_aten`, `conv2d_stride_no_bias`.
_VARIANTS = (
    r"^_refs_|_executor_aten$|_(?:fast|slow)path_\w+",
    r"_ex$|_with_dtype$|_n_\d$|_(?:train|eval)_mode\w*",
    r"_decimals_\w+|_decomposed$|_(?:floor|trunc)_rounding$|_no_rounding_mode$|_reduction_(?:no|with)_dim$",
    r"_partial_views$|_grad_oriented$|_subgradients_at_zero$|_unbiased$|_list_args$|_tensor_overload$|_without_cudnn$",
    r"(?<=meshgrid)_\w+|(?<=lgamma)_mvlgamma\w+|(?<=polygamma)_(?:special_)?polygamma\w*",
    r"(?:(?<=scatter_reduce)|(?<=index_reduce))_\w+",
    r"(?<=[a-z]\dd)_(?!backward|with_indices)\w+",
)
_VARIANT = re.compile("|".join(_VARIANTS))
# test_nn.py makes its tests from a table, as in `test_Conv2d_groups_npu`.
_MODULE = re.compile(r"test_([A-Z][A-Za-z\d]*)")
# The tests of meta kernels and of decompositions check each aten operator on the way, and name the one that differs.
_ATEN_OPERATOR = re.compile(r"(?:impl: aten\.|Operation: aten\.|with decomposition )(\w+)\.")


def of_generated_test(test: Result, failure: Failure) -> str:
    """Return the operator for which torch generated a test, spelt as in its tests' names. Empty for other tests."""
    if named := _ATEN_OPERATOR.search(failure.summary):
        return named[1]
    if test.entry:
        return _as_in_names(test.entry[0])
    function, rest = _split_name(test, failure)
    if not function:
        return _of_name_alone(rest, failure)
    mentions_operator = any(_SIGN_IN_CODE.search(frame.code) for frame in failure.frames if frame.is_in_tests)
    if mentions_operator or _SIGN_IN_NAME.match(rest) or _SIGN_IN_MESSAGE.search(test.message):
        return _VARIANT.sub("", rest)
    return ""


def _of_name_alone(name: str, failure: Failure) -> str:
    """Find the operator in the name of a test whose function is not shown, as after an unexpected success."""
    if (module := _MODULE.match(name)) and any(frame.function == "<lambda>" for frame in failure.frames):
        return f"nn_{module[1]}"
    found = re.search(rf"(?<!^test)_({_SIGN_IN_NAME.pattern}.+)", name)
    return _VARIANT.sub("", found[1]) if found else ""


def of_marks(test: Result) -> str:
    return " ".join(sorted(map(_as_in_names, test.marks)))


def of_calls(test: Result) -> str:
    """Return the operators that a test's own code computed on the device, other than those that every test uses."""
    called = set()
    for api, call in (test.calls or {}).items():
        if call.direct and "device" in call.returned_on and not plumbing.is_everyday(api):
            called.add(_as_in_names(api))
    return " ".join(sorted(called))


def of_parameters(test: Result, failure: Failure) -> str:
    """Return those words of a test's parameters that may name an operator."""
    function, rest = _split_name(test, failure)
    words = re.findall(r"[\w.]+", TestId.parse(test.id).parameters)
    if function and not _SETTINGS.search(f"_{rest}"):
        words.append(rest)
    return " ".join(word for word in words if word and not _NO_OPERATOR.fullmatch(word.removeprefix("torch.")))


def place_of(test: Result, failure: Failure) -> tuple[str, ...]:
    """Return the test function and the statement that failed. All the tests made from one function share them."""
    function, name = _split_name(test, failure)
    # What fails in a fixture or in `setUp` is no fault of the function's.
    if not function and failure.frames and (test.phase != "call" or failure.frames[0].function.startswith("setUp")):
        return test.file, failure.statement
    family = _VARIANT.sub("", _SETTINGS.sub("", _DTYPE_IN_NAME.sub("", name)))
    return test.file, function or family, failure.statement


def _split_name(test: Result, failure: Failure) -> tuple[str, str]:
    """Return the function from which a test was made, if the traceback shows it, and the rest of the test's name."""
    name = TestId.parse(test.id).name
    shown = (frame.function for frame in failure.frames if f"{name}_".startswith(f"{frame.function}_"))
    function = max((function for function in shown if function.startswith("test_")), key=len, default="")
    return function, _DEVICE_AND_DTYPES.sub("", name.removeprefix(function), count=1).removeprefix("_")


def _as_in_names(api: str) -> str:
    return api.removeprefix("torch.").removeprefix("Tensor.").replace(".", "_")
