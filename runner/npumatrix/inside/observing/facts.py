"""What can be observed of a test. The journal stores these same declarations: see `store/facts.py`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

# Where one call of an API worked:
#   device   on the run's NPU or simulator
#   cpu      on CPU tensors only
#   named    no tensor was involved, but the call named the device, as torch.autocast("npu") does
#   nowhere  no tensor, module or generator was involved
#   meta     on meta or fake tensors only
#   stub     the API had been replaced by one that does nothing
#   unknown  its arguments could not be inspected
Place = Literal["device", "cpu", "named", "nowhere", "meta", "stub", "unknown"]


@dataclass
class CallFacts:
    """All that one test was seen to do with one API."""

    # The test's own code called it, rather than a library on the way.
    direct: bool = False
    # Where calls returned, and where they raised.
    returned_on: tuple[Place, ...] = ()
    raised_on: tuple[Place, ...] = ()
    # The aten operators that torch_npu computed on the CPU, during the calls and in their backward pass.
    fallbacks: tuple[str, ...] = ()
    backward_fallbacks: tuple[str, ...] = ()
    # It was asked for float64, and gave float32.
    downcast: bool = False
    # It made an object, as a module's constructor does, whose work never began.
    only_built: bool = False


@dataclass
class Comparison:
    """What a conformance test found when it compared the device with the CPU."""

    aspect: Literal["forward", "gradient"]
    # "shape": only shapes and dtypes could be compared. "unsupported": the device cleanly refused the dtype.
    finding: Literal["value", "shape", "wrong", "unsupported", "downcast", "no-evidence"]
    # For a wrong result: the aten operators that disagreed with the CPU on a replay or, if none did, all that it used.
    operators: tuple[str, ...] = ()
    # By kind of input, as `input_kinds` names them. None unless the ordinary samples were right.
    inputs: dict[str, Literal["right", "wrong", "unsupported", "no-error"]] | None = None


@dataclass
class Observation:
    """All that was seen of one test. Each field is stored in the field of the same name of the test's `Result`."""

    # None if the test's body was not watched.
    calls: dict[str, CallFacts] | None = None
    # Why some calls may have been missed.
    blind_spot: str = ""
    # For a test generated from op_db, module_db or optim_db: the APIs of its entry, and its dtype.
    entry: tuple[str, ...] = ()
    dtype: str = ""
    # Whether the device did any work during the test. None if that was not watched.
    used_device: bool | None = None
    # Every operator that fell back to the CPU during the test, and whether any float64 became float32.
    fallbacks: tuple[str, ...] = ()
    downcast: bool = False
