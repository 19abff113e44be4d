"""Spares a script that is to run only some of its tests the making of all the others.

test_ops.py generates 68,000 tests, and collecting them takes far longer than running a few. This only drops tests that
`selection` could never choose, and it may keep many more.
"""

from __future__ import annotations

import ast
import inspect
import unittest
from collections.abc import Callable, Sequence
from typing import Any

from .. import wire
from ..node_ids import TestId

_GENERATOR = "instantiate_device_type_tests"
# The name by which the script's rewritten code finds `Narrowing.thinned`.
HOOK = "__npumatrix_thinned__"

NamesOf = Callable[[unittest.TestLoader, Any], Sequence[str]]


class Narrowing:
    def __init__(self, task: wire.RunTests) -> None:
        # Those of the ids themselves, and those of functions, from which torch may make longer ones.
        self._names: set[str] = set()
        self._starts: tuple[str, ...] = ()
        if task.only:
            # Triage names the file itself to see how it imports, and that includes generating every test.
            self._names = set() if task.file in task.only else {TestId.parse(test).name for test in task.only}
        elif not task.disabled_only:
            self._starts = _functions_asked_for(task)
        # Each test that was dropped, or the function from which it would have been generated.
        self.dropped: set[tuple[type, str]] = set()

    @property
    def is_wanted(self) -> bool:
        return bool(self._names or self._starts)

    def filtering(self, names_of: NamesOf) -> NamesOf:
        """Wrap `TestLoader.getTestCaseNames`, which pytest calls too."""

        def wanted_names(loader: unittest.TestLoader, owner: type) -> list[str]:
            return [name for name in names_of(loader, owner) if self._keeps(owner, name, name in self._names)]

        return wanted_names

    def thinned(self, generic: type) -> type:
        """Take the unwanted tests out of a class from which torch is about to generate one for each device."""
        for name in [name for name in vars(generic) if name.startswith("test")]:
            leads_to_one = any(wanted.startswith(name) for wanted in (*self._names, *self._starts))
            if not self._keeps(generic, name, leads_to_one):
                delattr(generic, name)
        return generic

    def _keeps(self, owner: type, name: str, is_named: bool) -> bool:
        if is_named or name.startswith(self._starts) or (self._starts and _written_as(owner, name) in self._starts):
            return True
        self.dropped.add((owner, name))
        return False


def _functions_asked_for(task: wire.RunTests) -> tuple[str, ...]:
    """Return nothing if the task may be about any function, as when it names a class."""
    named = [] if task.whole else [TestId.parse(selector).name for selector in task.selectors]
    for names in (named, [function.rpartition(".")[2] for function in task.functions]):
        if names and all(name.startswith("test") for name in names):
            return tuple(names)
    return ()


def _written_as(owner: type, name: str) -> str:
    """A test may have been copied under another name."""
    try:
        return str(inspect.unwrap(getattr(owner, name)).__name__)
    except (AttributeError, ValueError):
        return name


def thin_before_generating(tree: ast.Module) -> None:
    """Have each class pass through `HOOK` on its way to torch, unless later code may look at what torch makes of it."""
    for statement in reversed(tree.body):
        call = statement.value if isinstance(statement, ast.Expr) else None
        if isinstance(call, ast.Call) and _name_of(call) == _GENERATOR and call.args:
            hook = ast.copy_location(ast.Name(HOOK, ast.Load()), call)
            call.args[0] = ast.copy_location(ast.Call(hook, [call.args[0]], []), call)
        elif not _only_runs_tests(statement):
            return


def _only_runs_tests(statement: ast.stmt) -> bool:
    """Whether a statement calls nothing but torch's own ways to generate and to run tests."""
    calls = [_name_of(node) for node in ast.walk(statement) if isinstance(node, ast.Call)]
    has_names_of_tests = any(isinstance(node, ast.Attribute) and "test_" in node.attr for node in ast.walk(statement))
    is_plain = all(name in ("run_tests", "main", "instantiate_parametrized_tests") for name in calls)
    return isinstance(statement, (ast.Expr, ast.If)) and is_plain and not has_names_of_tests


def _name_of(call: ast.Call) -> str:
    return getattr(call.func, "id", None) or getattr(call.func, "attr", "")
