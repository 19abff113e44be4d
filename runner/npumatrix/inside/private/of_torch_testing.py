"""What running a file needs from `torch.testing._internal`, all of which is private. Nothing here imports it."""

from __future__ import annotations

import functools
import inspect
import sys
import traceback
from collections.abc import Callable
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from . import report_missing

TEST_UTILITIES = "torch.testing._internal.common_utils"
_OPERATOR_INFO = "torch.testing._internal.opinfo.core"
_FRAMES_OF_SEEDING = 6
# Each platform that a disabled test may name, and the flag that torch looks at for it.
_PLATFORM_FLAGS = {
    "mac": "IS_MACOS",
    "macos": "IS_MACOS",
    "win": "IS_WINDOWS",
    "windows": "IS_WINDOWS",
    "linux": "IS_LINUX",
    "rocm": "TEST_WITH_ROCM",
    "xpu": "TEST_XPU",
    "asan": "TEST_WITH_ASAN",
    "dynamo": "TEST_WITH_TORCHDYNAMO",
    "dynamo_wrapped": "TEST_WITH_TORCHDYNAMO",
    "inductor": "TEST_WITH_TORCHINDUCTOR",
    "slow": "TEST_WITH_SLOW",
}


def set_up_as_run_tests_would() -> None:
    """Fill in the settings that `run_tests()` takes from the command line. Without them `checkScript` fails."""
    # Before torch 2.9 there is no such function, and importing the utilities does its work.
    parse_arguments = getattr(sys.modules.get(TEST_UTILITIES), "parse_cmd_line_args", None)
    if parse_arguments:
        parse_arguments()


def quicken_stack_walks() -> None:
    """Make cheap the two walks of the stack that generated tests take for each sample.

    Under pytest's deep stack, they took longer than all else that such a test does.
    """
    # It has no use for the source of each frame, which `inspect.stack` reads.
    utilities = sys.modules.get(TEST_UTILITIES)
    search = getattr(utilities, "extract_test_fn", None)
    is_plain = isinstance(search, FunctionType) and not search.__closure__
    if search and is_plain and {*search.__code__.co_names}.intersection(inspect.FrameInfo._fields) == {"frame"}:
        own_globals = {**search.__globals__, "inspect": _copy_of(inspect, stack=_bare_frames)}
        vars(utilities)["extract_test_fn"] = FunctionType(search.__code__, own_globals)

    # These note where they were seeded, for an error that only starting such a device could raise.
    for name in ("torch.cuda", "torch.xpu"):
        if getattr(sys.modules.get(name), "traceback", None) is traceback:
            short_stack = functools.partial(traceback.format_stack, limit=_FRAMES_OF_SEEDING)
            vars(sys.modules[name])["traceback"] = _copy_of(traceback, format_stack=short_stack)


def _copy_of(module: ModuleType, **replaced: object) -> SimpleNamespace:
    return SimpleNamespace(**{**vars(module), **replaced})


def _bare_frames() -> list[SimpleNamespace]:
    return [SimpleNamespace(frame=frame) for frame, _ in traceback.walk_stack(sys._getframe(1))]


def platforms() -> dict[str, bool]:
    """Return the platforms that torch knows in a list of disabled tests, and whether this process is on each."""
    utilities = sys.modules.get(TEST_UTILITIES)
    found = {}
    for platform, flag in _PLATFORM_FLAGS.items():
        found[platform] = bool(getattr(utilities, flag, platform == "linux"))
    return found


def suffix_remover() -> Callable[[str], str] | None:
    """Return torch's function that takes the device and dtype off a test's name, if the file has loaded it."""
    utilities = sys.modules.get(TEST_UTILITIES)
    remover = getattr(utilities, "remove_device_and_dtype_suffixes", None)
    if utilities and remover is None:
        report_missing(f"{TEST_UTILITIES}.remove_device_and_dtype_suffixes", "disabled tests are matched by our rule")
    return remover


def on_failing_sample(notice: Callable[[str], None]) -> None:
    """From now on, call `notice` with the name of each `XFailRule` that is applied to one of a test's samples.

    Such a rule is a framework's expected failure, although it is an `assertRaises` within the test's own function.
    """
    rule_class = getattr(sys.modules.get(_OPERATOR_INFO), "XFailRule", None)
    if rule_class is None:
        return
    original = getattr(rule_class.get_context, "__wrapped__", rule_class.get_context)

    def get_context(rule: Any, test_case: object) -> object:
        notice(str(rule.name))
        return original(rule, test_case)

    vars(get_context)["__wrapped__"] = original
    rule_class.get_context = get_context
