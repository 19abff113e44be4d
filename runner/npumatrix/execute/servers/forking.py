"""Whether a file's process may be forked, and what to import before it is."""

import logging
import sys
from itertools import takewhile

from npumatrix.base import tools
from npumatrix.base.text import last_lines
from npumatrix.execute.allocation import Allocation
from npumatrix.execute.servers import tasks
from npumatrix.execute.servers.opening import opening_steps
from npumatrix.inside.process.steps import sets_variable
from npumatrix.messages import testing
from npumatrix.store.events import Notice
from npumatrix.store.recorder import Emit

log = logging.getLogger(__name__)

_WITHOUT_TORCH = ("pytest",)
WITH_TORCH = ("pytest", "torch")
_TEST_UTILITIES = "torch.testing._internal.common_utils"
# torch's TestCase imports these with its first test.
_LOADED_BY_FIRST_TEST = ("torch._dynamo", "torch.testing._internal.common_device_type")


class Forking:
    """Decides how test processes start. Each machine has its own, which remembers where forking works."""

    def __init__(self) -> None:
        self._self_tests = tools.Once()

    def preload(self, allocation: Allocation, text: str, emit: Emit, file: str = "") -> tuple[str, ...]:
        """Return the steps to take before forking for a file with this text. Empty where forking may not be safe."""
        if obstacle := self._obstacle(allocation, emit):
            log.debug("%s starts fresh, because %s", file, obstacle)
            return ()
        if not allocation.setting.recipe.torch:
            return _WITHOUT_TORCH
        steps = opening_steps(text, lambda package: _is_local(package, allocation, file))
        uses_test_utilities = any(step.replace(":", ".").startswith(_TEST_UTILITIES) for step in steps)
        # On an NPU, the file may yet import transfer_to_npu, which has to come before these.
        if uses_test_utilities and "transfer_to_npu" not in text:
            steps += _LOADED_BY_FIRST_TEST
        before_torch = list(takewhile(sets_variable, steps))
        return ("pytest", *before_torch, "torch", *steps[len(before_torch) :])

    def _obstacle(self, allocation: Allocation, emit: Emit) -> str:
        if not allocation.chips:
            return ""
        if allocation.environment.confined:
            return "a container that has a chip runs only one job"
        if not allocation.setting.recipe.torch:
            return "without torch there is no probe to show that forking is safe"
        installation = allocation.setting.installation
        return allocation.tenancy.once(self._self_tests, installation, lambda: _self_test(allocation, emit))


def _self_test(allocation: Allocation, emit: Emit) -> str:
    """Probe the chips from a forked process. Return the failure, if any."""
    # Twice, since the first child might leave state behind that harms the second.
    for _ in range(2):
        if failure := last_lines(tasks.probe(allocation, WITH_TORCH).failure, 1):
            emit([Notice.of(testing.FORKING_FAILED(failure=failure), allocation.setting.recipe.name)])
            return f"a forked probe failed: {failure}"
    return ""


def _is_local(package: str, allocation: Allocation, file: str) -> bool:
    """Whether a module may be the source's own: it lies beside the file, or in a folder above it."""
    if package in sys.stdlib_module_names:
        return False
    root = allocation.setting.root
    folders = [folder for folder in (root / file).parents if folder.is_relative_to(root)]
    folders += [root / folder for folder in allocation.setting.suite.pythonpath]
    return any((folder / f"{package}.py").exists() or (folder / package).is_dir() for folder in folders)
