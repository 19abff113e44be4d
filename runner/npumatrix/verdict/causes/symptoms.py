"""What two failures must share to have one cause. That is the innermost error, and more where the error says little.

"No module named 'onnx'" is one cause in any test. "Tensor-likes are not close" is one for each operator, and
"'int' object has no attribute 'numel'" one for each line that raises it.
"""

import re
from pathlib import PurePosixPath

from npumatrix.messages import testing
from npumatrix.store.events import CRASHES, Result
from npumatrix.store.findings import Culprit
from npumatrix.verdict.causes import aftermath, identity, masking, operators, origins
from npumatrix.verdict.causes.identity import Failure
from npumatrix.verdict.causes.origins import Symptom
from npumatrix.verdict.causes.tracebacks import EXCEPTION, StackFrame

PHASES_OF_TOOLS = ("environment", "source")
_ASSERTION = re.compile(r"AssertionError|assert |Failed")
_OTHER_CHECK = re.compile(r"[\w.]*(?:Mismatch|Gradcheck)Error")
_WRONG_VALUES = re.compile(r"(?:Tensor-likes|Scalars|Arrays) are (not (?:close|equal))|Not (equal to tolerance)")
# These say what happened to a test, and nothing of why.
_SAYS_NOTHING = re.compile(r"out of memory|OutOfMemory|[Tt]imed? ?out|on the same device|\bout of (?:range|bounds)")
# Mistakes in Python code. An error that names a function, a module or a class needs no line to tell it from others.
_MISTAKE = re.compile(r"(?:Attribute|Type|Key|Name|UnboundLocal|ZeroDivision|Syntax|Recursion|Import)Error\b")
_NAMES_ITS_SUBJECT = re.compile(r"\w\(\)|has no attribute|cannot import name")
_BUILT_IN_TYPE = re.compile(r"'(?:NoneType|bool|int|float|complex|str|bytes|tuple|list|dict|set|slice|ellipsis)'")
_ANY_TYPE = re.compile(r"'\w+'(?= object)")
_DTYPE = re.compile(r"torch\.(?:bool|(?:u?int|b?float|complex)\d\w*)")
_FIRST_VALUE = re.compile(r"""[#(\['"]|(?<!Error) : |\bE[A-Z0-9]\d{4}: """)
_EXIT_CODE_OF_CHILD = re.compile(r"(?:Expected zero exit code|exit code of -?\d+,) but got (-?\d+)")
_SINGLE_FOR_DOUBLE = re.compile(r"torch\.float(?:32 (?:!=|and) torch\.float64|64 (?:!=|and) torch\.float32)")
_FOR_THE_DEVICE = re.compile(r"_(?:npu|cuda)(?:_|$)")
# How Python prints a function or a class. The error is then about the code that met it, whichever one it was.
_PRINTED_OBJECT = re.compile(r"<(?:function|class) ")
_MAKERS_OF_SAMPLES = ("sample_inputs_", "reference_inputs_", "error_inputs_")
_LEFT_OUT = re.compile(r"\n\[\d+ characters left out\]\n")
_PASSES_ON = re.compile(r"\(\s*\*args\b|^raise(?: \w+)?$")


def of(test: Result) -> Symptom:
    """Return what a result's text shows."""
    failure = main_failure(test)
    if not test.troubled:
        return Symptom((test.outcome, failure.error))
    if stopped := _of_the_run(test, failure):
        return stopped
    # An assertion may only quote the error that it expected.
    error = "" if _ASSERTION.match(failure.error) else failure.summary
    if telling := origins.of_missing_part(error) or origins.of_refusal(error):
        return telling
    if _SINGLE_FOR_DOUBLE.search(failure.error) and _may_be_downcast(test):
        return Symptom(("float64 became float32",), "limit" if test.downcast else "unknown")
    if step := _step_before_the_operator(failure):
        return Symptom(_key(test, failure, step))
    generated_for = operators.of_generated_test(test, failure)
    key = _key(test, failure, generated_for or operators.of_marks(test))
    return Symptom(key, about=generated_for if generated_for in key else "")


def main_failure(test: Result) -> Failure:
    """Return the failure that a test is grouped by: its first, except that a limit must not hide a fault."""
    failures = identity.failures_of(test)
    # The middle of a long message is left out, and with it the traceback. What follows is then the end of some error.
    if not failures[0].frames and (cut := _LEFT_OUT.search(test.message)):
        failures = identity.failures_in(test.message[: cut.start()])
    if len(failures) > 1:
        for failure in failures:
            refusal = origins.of_refusal(failure.summary)
            if not (refusal and refusal.origin == "limit") and not failure.error.startswith(identity.FURTHER_FAILURES):
                return failure
    return failures[0]


def failure_of_tool(test: Result) -> str:
    """Say why a build or a fetch failed. Our words come first, and uv's or git's reason ends their output."""
    first, *output = test.message.strip().splitlines() or [""]
    return f"{first} {output[-1].strip()}" if output and first.endswith(":") else first


def death_of_child(test: Result) -> str:
    """Say how a process of a distributed test ended, if it quoted no error. torch words that as a comparison."""
    if "Scalars are not equal" in main_failure(test).error and (found := _EXIT_CODE_OF_CHILD.search(test.message)):
        return f"a process of the test ended with exit code {found[1]}"
    return ""


def _of_the_run(test: Result, failure: Failure) -> Symptom | None:
    """Recognise what kept a test from running. It is the same for every test that it stopped."""
    if test.code == testing.CHIP_LOST.code:
        return Symptom((test.code,), "aftermath")
    if test.phase == "patch":
        patch = (test.values or {}).get("patch", "")
        return Symptom((test.phase, patch or failure.error), "patch", Culprit(patch=patch))
    if test.phase in PHASES_OF_TOOLS:
        return Symptom((test.phase, masking.of_error(failure_of_tool(test))), "environment")
    if test.outcome == "not-run":
        return Symptom((test.outcome, failure.error))
    return None


def _step_before_the_operator(failure: Failure) -> str:
    """Return the function that was making or converting a sample. The test's own operator had not been called."""
    for place, frame in enumerate(failure.frames):
        if frame.function.startswith(_MAKERS_OF_SAMPLES) and not frame.is_in_tests:
            return frame.function
        if frame.function == "transform" and frame.file.endswith("opinfo/core.py"):
            return next((later.function for later in failure.frames[place:] if later.is_in_tests), frame.function)
    return ""


def _may_be_downcast(test: Result) -> bool:
    """torch_npu turns float64 into float32 before any operator sees it. Only an observed test shows that it did."""
    return test.downcast or (test.calls is None and bool(_FOR_THE_DEVICE.search(test.id)))


def _key(test: Result, failure: Failure, operator: str) -> tuple[str, ...]:
    error = origins.without_place(failure.error)
    if aftermath.is_fault(failure.summary):
        return "device fault", *_subject(test, failure, operator)
    if death := death_of_child(test):
        return death, test.file
    if wrong := _WRONG_VALUES.search(error):
        return _key_of_wrong_values(test, failure, wrong[1] or "not close", operator)
    if test.outcome in CRASHES or _is_check(failure) or _SAYS_NOTHING.search(error) or not _is_exception(failure):
        return _kind(error), *_subject(test, failure, operator)
    if printed := _PRINTED_OBJECT.search(error):
        return error[: printed.start()], *_raised_at(failure)
    if _MISTAKE.search(error):
        general = (_ANY_TYPE if _is_from_getattr(failure) else _BUILT_IN_TYPE).sub("#", error)
        return (error,) if general == error and _NAMES_ITS_SUBJECT.search(error) else (general, *_raised_at(failure))
    # An error with sizes or values in it is about its inputs, and many operators can raise it.
    if "#" in error and "function error" not in error:
        is_of_operator = operator and not _is_raised_by_python(failure)
        return (_kind(error), operator) if is_of_operator else (error, *_raised_at(failure))
    return (error,)


def _key_of_wrong_values(test: Result, failure: Failure, kind: str, operator: str) -> tuple[str, ...]:
    called = operators.of_calls(test)
    if operator or (called and " " not in called):
        return kind, operator or called
    return kind, *operators.place_of(test, failure), called or operators.of_parameters(test, failure)


def _subject(test: Result, failure: Failure, operator: str) -> tuple[str, ...]:
    return (operator,) if operator else operators.place_of(test, failure)


def _kind(error: str) -> str:
    """Return the words of an error that come before its first value."""
    return _FIRST_VALUE.split(_DTYPE.sub("#", error), maxsplit=1)[0].strip()


def _is_exception(failure: Failure) -> bool:
    """Whether something was raised. Other texts are those of a runner, such as "Worker killed by signal"."""
    return bool(failure.frames or EXCEPTION.match(failure.error) or _MISTAKE.search(failure.error))


def _is_check(failure: Failure) -> bool:
    if not _ASSERTION.match(failure.error):
        return bool(_OTHER_CHECK.match(failure.error))
    # A library's own assertion is an error like any other, unless the library is one for tests.
    _, is_installed, path = failure.frames[-1].file.rpartition("-packages/") if failure.frames else ("", "", "")
    return not is_installed or "test" in path


def _is_from_getattr(failure: Failure) -> bool:
    """`Module.__getattr__` names the subclass, and each test has its own."""
    return bool(failure.frames) and failure.frames[-1].function == "__getattr__"


def _is_raised_by_python(failure: Failure) -> bool:
    """Whether a library's own `raise` ended the test, and not a kernel that the test's operator had called."""
    last = failure.frames[-1] if failure.frames else StackFrame()
    return last.code.startswith("raise ") and not (last.is_in_tests or _PASSES_ON.search(last.code))


def _raised_at(failure: Failure) -> tuple[str, ...]:
    """Return the line of a test, or else the function of a library, as its lines change with its version."""
    frame = next((frame for frame in reversed(failure.frames) if not _PASSES_ON.search(frame.code)), StackFrame())
    return PurePosixPath(frame.file).name, frame.code if frame.is_in_tests else frame.function
