"""Which failures are the same one. The tracebacks are real, in each style that Python and pytest write."""

import runpy
import textwrap
import traceback
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from npumatrix.inside.testing import statements
from npumatrix.verdict.causes import grouping, masking, tracebacks
from npumatrix.verdict.causes.identity import failures_in
from support.tables import result

HELPERS = """\
import os, tempfile, time, traceback, unittest, uuid
from concurrent.futures.process import _RemoteTraceback

def launch(error):
    raise error

def chained(error):
    try:
        launch(error)
    except Exception as inner:
        raise Exception(f"sample {os.urandom(4)} failed") from inner

def reworded(error):
    try:
        launch(error)
    except Exception:
        raise Exception(f"sample {os.urandom(4)} failed")

def report_of(run, error):
    try:
        run(error)
    except Exception:
        return traceback.format_exc()

def quoted(error, run=launch, before="\\n"):
    raise RuntimeError(f"Process 3 exited with:{before}{report_of(run, error)}")

def from_pool(error):
    raise RuntimeError("remote") from _RemoteTraceback(f'\\n\"\"\"\\n{report_of(launch, error)}\"\"\"')

def by_rank(error):
    raise RuntimeError("died:\\n" + "".join(f"[rank1]: {line}" for line in report_of(launch, error).splitlines(True)))

def unexpected(error):
    with unittest.TestCase().assertRaisesRegex(Exception, "expected"):
        launch(error)

def after_a_miss(error):
    try:
        {}["cached"]
    except KeyError:
        launch(error)
"""
WRAPPINGS = [
    "chained({})",
    "reworded({})",
    "quoted({})",
    "quoted({}, before=' ')",
    "quoted({}, chained)",
    "from_pool({})",
    "by_rank({})",
    "unexpected({})",
    "raise RuntimeError('backend raised:\\n' + report_of(launch, {}).splitlines()[-1])",
]


@pytest.fixture(params=["python", "short", "long"])
def message_of(request, tmp_path_factory):
    def fail(body, blank_lines=0):
        file = tmp_path_factory.mktemp("tree") / "test_a.py"
        file.write_text("\n" * blank_lines + f"{HELPERS}\ndef test_x():\n{textwrap.indent(body, '    ')}\n")
        test = runpy.run_path(str(file))["test_x"]
        with pytest.raises(Exception) as raised:  # noqa: PT011
            test()
        error = raised.value.with_traceback(raised.tb.tb_next)
        if request.param == "python":
            text = "".join(traceback.format_exception(error))
        else:
            text = str(pytest.ExceptionInfo.from_exception(error).getrepr(style=request.param, abspath=True))
        summary = traceback.format_exception_only(error)[0].partition("\n")[0]
        return f"{summary}\n\n" + statements.spelled_out(f"{text}\n")

    return fail


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_the_innermost_error_is_found(message_of, wrapping):
    (failure,) = failures_in(message_of(wrapping.format("MemoryError('outside the buffer')")))
    assert failure.error == "MemoryError: outside the buffer"


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_a_failure_is_the_same_in_another_folder_and_on_other_lines(message_of, wrapping):
    body = wrapping.format("OSError(f'{object()} {os.getpid()} {time.ctime()} {uuid.uuid4()} {tempfile.mktemp()}')")
    assert failures_in(message_of(body)) == failures_in(message_of(body, blank_lines=7))


def test_an_error_of_a_handlers_own_work_is_a_failure_too(message_of):
    errors = [failure.error for failure in failures_in(message_of("after_a_miss(ValueError('real'))"))]
    assert errors == ["KeyError: 'cached'", "ValueError: real"]


def test_each_error_of_a_group_is_a_failure(message_of):
    errors = {
        failure.error for failure in failures_in(message_of("raise ExceptionGroup('two', [OSError(1), KeyError()])"))
    }
    assert errors > {"OSError: #", "KeyError"}


@pytest.mark.parametrize(
    "body",
    [
        "a = {}\nassert a == 1\nassert a * 2 == 1",
        "a = {}\nunittest.TestCase().assertTrue(\n    a == 1\n)\nunittest.TestCase().assertTrue(\n    a == 2\n)",
        "a = {}\nassert a == 1\na += 1\nassert a == 1",
    ],
    ids=["another line", "the same first line", "the same words"],
)
@pytest.mark.parametrize("message_of", ["python", "short"], indirect=True)
def test_another_statement_is_another_failure(message_of, body):
    (first,), (second,) = (failures_in(message_of(body.format(a))) for a in (0, 1))
    assert first.error == second.error
    assert first != second


def test_subtests_teardown_and_the_test_itself_are_told_apart(message_of):
    failed = message_of("launch(ValueError('bad'))")
    message = "\n\n".join(
        [
            f"subtest (n=1, by={{'a': 2}}): {failed}",
            f"subtest [why] (n=2): {failed}",
            message_of("launch(KeyError('own'))"),
            "subtest (n=3): skipped for a reason",
            f"in teardown: {message_of('launch(OSError())')}",
        ]
    )
    assert [(failure.subtest, failure.error) for failure in failures_in(message)] == [
        ("(n=1, by={'a': 2})", "ValueError: bad"),
        ("[why] (n=2)", "ValueError: bad"),
        ("", "KeyError: 'own'"),
        ("", "OSError"),
    ]


def crash(signal="SIGSEGV", function="conv2d", line=3):
    stack = f'Current thread 0x7f{line} (most recent call first):\n  File "/a/functional.py", line {line} in {function}'
    return failures_in(f"the process was killed by {signal} during the test\n\n{stack}\n\nLast output:\nstep {line}")


def test_a_crash_is_known_by_its_signal_and_its_function():
    assert crash() == crash(line=9)
    assert len({crash(), crash(signal="SIGABRT"), crash(function="linear")}) == 3


def of_cann(reason, pid):
    return failures_in(
        "E   RuntimeError: call aclnnRoll failed, error code is 161002\n"
        f"E   [ERROR] 2026-06-03-11:56:36 (PID:{pid}, Device:0, RankID:-1) ERR00100 PTA call acl api failed.\n"
        f"E   [PID: {pid}] 2026-06-03-11:56:36.055.{pid} AclNN_Parameter_Error(EZ1001): {reason}"
    )


def test_canns_reason_is_part_of_the_error():
    assert of_cann("no DT_INT16", 1) == of_cann("no DT_INT16", 507015) != of_cann("dim is repeated", 1)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("process 104235 died", "process 7 died"),
        ("at 2026-01-02T03:04:05.678Z", "at 2027-11-12T13:14:15.1Z"),
        ("got tensor([ 0.12, -1.5e-03, ...4.0])", "got tensor([9.1, 2., 3.,\n 4.5, 1.])"),
        ("max error 0.53 after 12ms", "max error 7 after 1.5ms"),
        ("no /tmp/ckptab_3x9zq.pt", "no /cache/scratch/a/ckptzzzzzzzz.pt"),
        ("OpName:[aclnnTopk_1390_TopkV2]", "OpName:[aclnnTopk_7_TopkV2]"),
    ],
)
def test_what_varies_is_masked(one, other):
    assert masking.of_error(one) == masking.of_error(other) == masking.of_error(masking.of_error(other))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("error code is 507015", "error code is 507035"),
        ("exited with status 1", "exited with status 137"),
        ("no float32", "no float64"),
        ("/tmp/x/libhccl.so: cannot open", "/tmp/x/libopapi.so: cannot open"),
        ("no /data/weights.bin", "no /data/vocab.bin"),
        (f"b'{'a frame ' * 99}OSError: full'", f"b'{'a frame ' * 99}KeyError: k'"),
        ("got nan", "got 0.5"),
    ],
)
def test_what_says_what_went_wrong_is_kept(one, other):
    assert masking.of_error(one) != masking.of_error(other)


def test_a_subtests_numbers_stay_and_its_random_values_do_not():
    assert len({masking.of_subtest(text) for text in ("(n=1)", "(n=2)", "(eps=1e-05)", "(eps=0.001)")}) == 4
    one, other = (
        "(x=0.123456789, f=<f at 0x7f01>, t=tensor([ 0.1234]))",
        "(x=0.98765432, f=<f at 0x9c>, t=tensor([-2.5000]))",
    )
    assert masking.of_subtest(one) == masking.of_subtest(other)


def test_causes_are_grouped_and_named_by_the_innermost_error(message_of):
    bodies = ["chained(OSError('full'))", "quoted(OSError('full'))", "chained(KeyError('k'))"]
    causes = grouping.group(result("test_x", "failed", message=message_of(body)) for body in bodies)
    assert [(cause.summary, len(cause.tests)) for cause in causes] == [("OSError: full", 2), ("KeyError: 'k'", 1)]


LINES_OF_TRACEBACKS = [
    *("test_a.py:3: in test_x", "../torch/_ops.py:10: in <lambda>", "test_a.py:3: ValueError", "", "    ^^^^"),
    *("    check(x)  ", "    def helper():", "    if x:", "        y)", "    [rank0]: x", ">   check(x)"),
    *("E   ValueError: bad", "ValueError: bad", "Traceback (most recent call last):", '  File "a.py", line 1, in f'),
    *(
        "    x Traceback (most recent call last):",
        "During handling of the above exception, another exception occurred:",
    ),
]


@given(st.lists(st.sampled_from(LINES_OF_TRACEBACKS) | st.just("test_a.py:3: in f\n    check(x)"), max_size=12))
def test_reading_plain_frames_at_once_changes_nothing(lines):
    text = "\n".join([*lines, "E   KeyError: 1"])
    with mock.patch.object(tracebacks, "_plain_frame", return_value=None):
        line_by_line = tracebacks.read(text)
    assert tracebacks.read(text) == line_by_line
