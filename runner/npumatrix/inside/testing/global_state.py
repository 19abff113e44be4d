"""The plug-in that undoes what a test leaves changed in torch's global settings, such as the default device.

What the file has set by the time of its first test stays. What a fixture of a class or a module sets, as `setUpClass`
does, stays until that fixture is torn down.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from sys import modules
from typing import Any

import pytest

from ..observing.shielded import IgnoringErrors
from ..private.of_torch_state import GlobalSetting, settings_of

Wrapper = Generator[None, Any, Any]
# The name of a setting -> its value.
Values = dict[str, Any]
# The property of a test's last report that names what was restored after it.
RESTORED = "npumatrix_restored"


class TorchState:
    """Reads and writes the settings of whatever torch has been imported. An error of theirs never reaches a test."""

    def __init__(self) -> None:
        self._settings: list[GlobalSetting] = []
        self._found_for = (False, False)

    def read(self) -> Values:
        """Return the settings that are not at their initial values."""
        values = {}
        for setting in self._find_settings():
            with IgnoringErrors():
                if (value := setting.read()) != setting.initial:
                    values[setting.name] = value
        return values

    def restore(self, values: Values) -> list[str]:
        """Go back to what `read` returned, and return the names of the settings that had changed."""
        changed = []
        for setting in self._find_settings():
            with IgnoringErrors():
                wanted = values.get(setting.name, setting.initial)
                if setting.read() != wanted:
                    changed.append(setting.name)
                    setting.write(wanted)
        return changed

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Undo whatever the block changes."""
        before = self.read()
        try:
            yield
        finally:
            self.restore(before)

    def _find_settings(self) -> list[GlobalSetting]:
        """Look torch's functions up as early as possible, since a test may replace them with mocks."""
        loaded = ("torch" in modules, "torch_npu" in modules)
        if loaded > self._found_for:
            self._found_for = loaded
            with IgnoringErrors():
                self._settings = settings_of(modules["torch"], modules.get("torch_npu"))
        return self._settings


class GlobalStatePlugin:
    def __init__(self) -> None:
        self._state = TorchState()
        self._of_file: Values | None = None
        # Each live fixture that has changed something, oldest first, with the values before and after its set-up.
        self._of_fixtures: dict[object, tuple[Values, Values]] = {}

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self) -> Wrapper:
        if self._of_file is None:
            self._of_file = self._state.read()
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any]) -> Wrapper:
        if fixturedef.scope == "function":
            return (yield)
        before = self._state.read()
        value = yield
        self._of_fixtures[fixturedef] = before, self._state.read()
        return value

    def pytest_fixture_post_finalizer(self, fixturedef: pytest.FixtureDef[Any]) -> None:
        self._of_fixtures.pop(fixturedef, None)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Wrapper:
        try:
            return (yield)
        finally:
            if changed := self._state.restore(self._set_on_purpose()):
                item.user_properties.append((RESTORED, ", ".join(changed)))

    def _set_on_purpose(self) -> Values:
        values = dict(self._of_file or {})
        for before, after in self._of_fixtures.values():
            for name in before.keys() - after.keys():
                values.pop(name, None)
            values.update({name: value for name, value in after.items() if (name, value) not in before.items()})
        return values
