"""Whether a file's process may be forked, and from a server that has imported what."""

from npumatrix import tools
from npumatrix.envs.recipe import Recipe
from npumatrix.execute.allocation import Allocation
from npumatrix.store.events import Notice
from npumatrix.store.recorder import Emit
from npumatrix.text import last_lines

_TEST_UTILITIES = ("torch.testing._internal.common_utils", "torch._dynamo")
_DEVICE_TYPES = "torch.testing._internal.common_device_type"


class Forking:
    def __init__(self) -> None:
        self._self_tests = tools.Once()

    def preload(self, seat: Allocation, text: str, emit: Emit) -> tuple[str, ...]:
        """The modules to import before forking for a file of this text. Empty where that is not known to be safe."""
        recipe = seat.setting.recipe
        if seat.chips and (seat.environment.confined or not recipe.torch):
            return ()
        modules = _worth_preloading(recipe, text)
        with seat.server(modules) as server:
            obstacle = server.preload_failure()
        if seat.chips and not obstacle:
            # Twice, since the first child might leave state behind that harms the second.
            key = (seat.setting.installation, modules)
            obstacle = self._self_tests(key, lambda: seat.probe(modules).failure or seat.probe(modules).failure)
        if obstacle:
            emit([Notice(f"files start in fresh processes, as forking failed: {last_lines(obstacle, 1)}", recipe.name)])
        return () if obstacle else modules


def _worth_preloading(recipe: Recipe, text: str) -> tuple[str, ...]:
    if not recipe.torch:
        return ("pytest",)
    # The test utilities freeze torch's global flags, so files that do not import them must not get them.
    if "common_utils" not in text and "torch_npu.testing" not in text:
        return ("pytest", "torch")
    # They import the device types with the first test. On an NPU, that may ask the chip what it is.
    return ("pytest", "torch", *_TEST_UTILITIES, *([_DEVICE_TYPES] if recipe.device == "cpu" else []))
