"""The torch that this process has loaded. The observer never imports it, since an import could change a test."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from sys import modules
from types import ModuleType
from typing import Any

from ..private.of_torch import Internals
from .shielded import shield

shield(globals())


class Torch:
    """What the observer uses of torch, as it was before any test could patch it."""

    def __init__(self, module: ModuleType) -> None:
        self.module = module
        self.tensor_class: type = module.Tensor
        self.module_class: type = module.nn.Module
        self.generator_class: type = module.Generator
        # Something else that is imported as `torch` has no dispatcher, and so no fallback, mode or compiler.
        self.is_pytorch = hasattr(module, "library")
        self.internals: Internals | None = None
        if self.is_pytorch:
            self.internals = Internals.of(module)
        if self.internals:
            self.generator_class = self.internals.generator_class

    @classmethod
    def if_loaded(cls) -> Torch | None:
        try:
            return cls(modules["torch"])
        except (KeyError, AttributeError):
            return None

    @property
    def lacks_an_interface(self) -> bool:
        return self.is_pytorch and self.internals is None

    def quietly(self) -> AbstractContextManager[Any]:
        """Return a context in which no subclass or mode of the test's sees what is done to a tensor."""
        if self.internals is None:
            return nullcontext()
        context: AbstractContextManager[Any] = self.internals.without_torch_function()
        return context

    def device_type(self, tensor: Any) -> str:
        if self.internals is None:
            return str(tensor.device.type)
        return str(self.internals.device_of(tensor).type)

    def dtype_name(self, tensor: Any) -> str:
        assert self.internals is not None
        return str(self.internals.dtype_of(tensor))
