"""Makes each Python in a simulator's `shell` say, as it exits, what it needed that the simulator cannot do."""

import atexit
import os
import runpy
import sys
import traceback
from typing import Any

_simulator = runpy.run_path(os.path.join(os.path.dirname(__file__), os.pardir, "device", "simulator.py"))
# The runner words it, in the reader's language.
_TEXT = os.environ.get("NPUMATRIX_SIM_LIMIT_TEXT", "")
_limits: dict[str, None] = {}


def _note(error: object) -> None:
    if isinstance(error, (RuntimeError, ImportError, AssertionError)) and error.args:
        _limits.update(dict.fromkeys(_simulator["take_limits"](str(error.args[0]))))


def _noting_init(self: Any, kind: Any, error: Any, *arguments: Any, **options: Any) -> None:
    _note(error)
    _init(self, kind, error, *arguments, **options)


def _report() -> None:
    _note(getattr(sys, "last_value", None))
    _limits.update(dict.fromkeys(_simulator["take_limits"]()))
    if _limits:
        print(f"{_TEXT}: {', '.join(_limits)}", file=sys.stderr)


_simulator["install"]()
# Some limits show only in an error's text. unittest and pytest catch the error, but both word it with this class.
_init = traceback.TracebackException.__init__
traceback.TracebackException.__init__ = _noting_init  # type: ignore[method-assign,assignment]
atexit.register(_report)
