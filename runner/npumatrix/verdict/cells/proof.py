"""Judges what a cell's passing tests showed about its API, from the observer's facts.

docs/results.md has the table that these rules implement.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from npumatrix.messages import Message
from npumatrix.messages import table as texts
from npumatrix.store.events import Call, Check, Column, Device, Place, Result
from npumatrix.store.run import Run

Proof = Literal["npu", "sim", "called", "unchecked", "cpu", "fallback", "raises", "not-observed"]

_RANKS: dict[Proof | None, int] = {
    None: 0,
    "not-observed": 0,
    "raises": 1,
    "cpu": 2,
    "fallback": 2,
    "called": 3,
    "unchecked": 3,
    "sim": 4,
    "npu": 4,
}

# APIs that take or give CPU tensors even when they do their job for the NPU. A suite adds more with `on_cpu`.
_DEVICE_MODULES = ("torch.npu", "torch_npu.npu", "torch.cuda", "torch.npu.random", "torch_npu.npu.random")
_RNG_STATE = ("get_rng_state", "get_rng_state_all", "set_rng_state", "set_rng_state_all")
BELONGS_ON_CPU = frozenset(
    [
        *(f"{module}.{name}" for module in (*_DEVICE_MODULES, "torch.cuda.random") for name in _RNG_STATE),
        "torch.get_rng_state",
        "torch.set_rng_state",
        "torch.random.get_rng_state",
        "torch.random.set_rng_state",
        # These seed every device, and return the CPU's generator.
        "torch.manual_seed",
        "torch.random.manual_seed",
        "torch.Tensor.pin_memory",
        "torch.Tensor.is_pinned",
        "torch.UntypedStorage.pin_memory",
        "torch.UntypedStorage.is_pinned",
        "torch.TypedStorage.pin_memory",
        "torch.TypedStorage.is_pinned",
        "torch.Tensor.numpy",
        "torch.from_numpy",
        "torch.frombuffer",
        "torch.from_file",
    ]
)


@dataclass(frozen=True)
class Finding:
    proof: Proof
    # Why the proof falls short, if it does.
    reason: Message | None = None
    # The aten operators that torch_npu computed on the CPU, forward and backward.
    fallbacks: tuple[str, ...] = ()


def rank(proof: Proof | None) -> int:
    """Return how much a proof shows. A cell whose rank goes down has lost proof."""
    return _RANKS[proof]


def is_proven(proof: Proof | None, device: Device) -> bool:
    """Return whether a proof is enough for a pass in a column that ran on `device`."""
    return proof in ("called", device)


def device_of(run: Run, env: str) -> Device:
    """Return what a column ran on. It is "sim" if any of its hosts only looked like an Ascend one."""
    device = run.header.columns[env].device
    if device == "npu" and any(build.host.simulated for build in run.prepared[env]):
        return "sim"
    return device


def is_device_unknown(run: Run, env: str) -> bool:
    """Return whether a column is another tool's JUnit. That does not say what it ran on, and is recorded as "cpu"."""
    return run.header.origin == "import" and run.header.columns[env] == Column("cpu")


def places(call: Call) -> tuple[tuple[Place, ...], tuple[Place, ...]]:
    """Return where a test's calls returned, and where they raised."""
    if call.returned_on or call.raised_on:
        return call.returned_on, call.raised_on
    # The first release recorded only the best device, and whether every call raised.
    place: Place = "device"
    if call.device == "cpu":
        place = "cpu"
    elif not call.device:
        place = "nowhere"
    if call.raised:
        return (), (place,)
    return (place,), ()


def home_of(device: Device) -> Place:
    """Return the place where a column's calls are meant to work."""
    return "cpu" if device == "cpu" else "device"


def of_calls(api: str, device: Device, passed: Sequence[Result], *, on_cpu: bool = False) -> Finding:
    """Judge an API by where its passing tests called it. `on_cpu` says that the CPU is its right place."""
    returned: set[Place] = set()
    raised: set[Place] = set()
    forward: set[str] = set()
    backward: set[str] = set()
    for test in passed:
        if test.calls and (call := test.calls.get(api)):
            returned_on, raised_on = places(call)
            returned.update(returned_on)
            raised.update(raised_on)
            forward.update(call.fallbacks)
            backward.update(call.backward_fallbacks)

    # One fallback spoils the cell, since another test's pass says nothing about the inputs that fell back.
    operators = tuple(sorted(forward | backward))
    if forward:
        return Finding("fallback", texts.FALLBACK(operators=", ".join(operators)), operators)
    if backward:
        return Finding("fallback", texts.BACKWARD_FALLBACK(operators=", ".join(operators)), operators)

    # Tests of a working API often check its errors too, so one return on the device outweighs any raise.
    home = home_of(device)
    if home in returned:
        return Finding(device)
    # With no tensor to show for it, it did accept the device by name, as torch.autocast("npu") does.
    if "named" in returned:
        return Finding("called")
    if "cpu" in returned and on_cpu:
        return Finding("called")
    # A return anywhere else does not.
    if home in raised:
        return Finding("raises", texts.ONLY_RAISES())
    if "cpu" in returned:
        return Finding("cpu", texts.ONLY_ON_CPU())
    if "nowhere" in returned:
        return Finding("called")
    if "nowhere" in raised:
        return Finding("raises", texts.ONLY_RAISES())
    if "cpu" in raised:
        return Finding("cpu", texts.ONLY_ON_CPU())
    return Finding("not-observed", _why_not_observed(returned | raised, passed))


def of_unseen_returns(api: str, passed: Sequence[Result]) -> Finding | None:
    """Judge an API that was only seen to raise. None if no call of it can have returned out of sight."""
    for test in passed:
        call = test.calls.get(api) if test.calls else None
        if call and "unknown" in call.returned_on:
            return Finding("not-observed", texts.UNINSPECTED())
        if test.blind_spot or call is None:
            return Finding("not-observed", _why_not_observed(set(), [test]))
    return None


def of_checks(api: str, passed: Sequence[Result]) -> Finding | None:
    """Judge an API that worked on the device. None if a test would notice a wrong result, or none is expected to."""
    checks: set[Check | None] = set()
    for test in passed:
        call = test.calls.get(api) if test.calls else None
        if call is None or "device" not in places(call)[0]:
            continue
        if test.checks is None:
            return None
        checks.add(test.checks.get(api))
    if "noticed" in checks:
        return None
    if "unnoticed" in checks:
        return Finding("unchecked", texts.UNNOTICED())
    if "inconclusive" in checks:
        return Finding("unchecked", texts.CHECK_INCONCLUSIVE())
    if checks & {"no-values", "unspecified"}:
        return None
    return Finding("unchecked", texts.NOT_YET_CHECKED())


def check_of(api: str, test: Result) -> Check | None:
    """Return what running a test again, with an API's results spoiled, showed. None if that was not done."""
    return test.checks.get(api) if test.checks else None


def of_file(device: Device, passed: Sequence[Result]) -> Finding | None:
    """Judge whether the device did any work in tests that are about no known API. None if that was not watched."""
    operators: set[str] = set()
    used_device: set[bool | None] = set()
    for test in passed:
        operators.update(test.fallbacks)
        used_device.add(test.used_device)
    if operators:
        names = tuple(sorted(operators))
        return Finding("fallback", texts.FALLBACK(operators=", ".join(names)), names)
    if device == "cpu":
        return None
    if True in used_device:
        return Finding(device)
    if False in used_device:
        return Finding("cpu", texts.DEVICE_UNUSED())
    return None


def _why_not_observed(seen_on: set[Place], passed: Sequence[Result]) -> Message:
    if "stub" in seen_on:
        return texts.STUBBED()
    if "unknown" in seen_on:
        return texts.UNINSPECTED()
    if "meta" in seen_on:
        return texts.ONLY_META()
    for test in passed:
        if test.blind_spot:
            return texts.BLIND_SPOT(blind_spot=test.blind_spot)
    return texts.NEVER_CALLED()
