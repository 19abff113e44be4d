"""What the observer hands to the plug-in. The fields have the names that they have in the journal."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass
class CallFacts:
    """All that one test was seen to do with one API."""

    # The best device on which it was seen: "npu", "cpu" or "".
    device: str = ""
    # The test's own code called it, rather than a library on the way.
    direct: bool = False
    # Every call raised.
    raised: bool = False
    # Where calls returned, and where they raised: see `Place` in store/events.py.
    returned_on: tuple[str, ...] = ()
    raised_on: tuple[str, ...] = ()
    # The aten operators that torch_npu computed on the CPU, during the calls and in their backward pass.
    fallbacks: tuple[str, ...] = ()
    backward_fallbacks: tuple[str, ...] = ()
    # It was asked for float64, and gave float32.
    downcast: bool = False


@dataclass
class Observation:
    """All that was seen of one test."""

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
