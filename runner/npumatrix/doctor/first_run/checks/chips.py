"""Whether npu-smi and /dev mean what the leases take them to mean."""

import time
from collections.abc import Sequence
from dataclasses import replace

from npumatrix.base import stopping
from npumatrix.base.errors import SetupError, message_of
from npumatrix.base.text import counted
from npumatrix.config.models import Chips
from npumatrix.devices import Chip, readings
from npumatrix.doctor.first_run.bench import Bench, require_pass
from npumatrix.doctor.first_run.findings import Answer, CannotCheckError
from npumatrix.execute.allocation import Allocation
from npumatrix.messages import devices as messages

# Enough to stand out in npu-smi, and little enough to spare a stranger's job if it lands on the wrong chip.
_HELD_MB = 512
_IDLE_MB = Chips().idle_memory_mb
_LONGEST_WAIT_FOR_IDLE = 30
_POLL_SECONDS = 0.5


def each_has_a_node(bench: Bench) -> Answer:
    """Look for the device node of each chip that npu-smi lists."""
    bench.require_ascend("device nodes")
    chips = bench.pool.host.chips
    bench.note("Device nodes", readings.device_nodes())
    lacking = [chip.physical for chip in chips if not readings.has_character_device(chip)]
    if lacking:
        return Answer(False, f"npu-smi lists the chips {lacking}, which have no character device /dev/davinciN.")
    return Answer(True, f"Each chip that npu-smi lists has its character device ({counted(len(chips), 'chip')}).")


def idle_memory_is_low(bench: Bench) -> Answer:
    """Read the HBM in use on the healthy chips that have no process."""
    bench.require_ascend("npu-smi")
    chips = bench.pool.host.read_chips()
    bench.note("The chips", _describe(chips))
    amounts = [chip.hbm_used_mb for chip in chips if chip.pids == () and chip.hbm_used_mb and chip.health == "OK"]
    if not amounts:
        raise CannotCheckError("npu-smi shows the HBM of no healthy chip that has no process.")
    # Another container's processes are hidden, so only the lowest reading is likely to be an idle chip's.
    lowest = min(amounts)
    if lowest < _IDLE_MB:
        return Answer(True, f"A chip with no process shows {lowest} MB.")
    return Answer(False, f"Every chip with no process shows at least {lowest} MB. Hidden users could explain that.")


def runtime_ids_match(bench: Bench) -> Answer:
    """Fill some memory of each free chip in turn, and see on which chip npu-smi shows it."""
    bench.require_ascend("npu-smi")
    seen = []
    for chip in bench.free_chips():
        with bench.only_on([chip]) as narrowed, narrowed.allocate() as allocation:
            filled = _chips_filled_by_a_job(narrowed, allocation)
        if chip.physical in filled:
            seen.append(chip.physical)
        elif filled:
            return Answer(False, f"A job on chip {chip.physical} showed in npu-smi on the chips {filled} instead.")
        else:
            raise CannotCheckError(f"A job on chip {chip.physical} did not show in npu-smi on any chip.")
    if len(seen) == 1 and len(bench.pool.host.chips) > 1:
        raise CannotCheckError("Only one chip was free. Its job showed on it, but one chip cannot show an order.")
    return Answer(True, f"On each of the chips {seen}, the job showed in npu-smi on the chip that it had leased.")


def is_free_at_once(bench: Bench) -> Answer:
    """Read npu-smi while a job holds a chip, and again as soon as the job's process has ended."""
    bench.require_ascend("npu-smi")
    with bench.allocate() as allocation:
        (chip,) = allocation.chips
        during = _reading_during_a_job(bench, allocation)
        ended = time.monotonic()
        after = bench.pool.host.read_chips()
        bench.note("The chips as soon as the job had ended", _describe(after))
        if not _is_busy(chip, during):
            raise CannotCheckError("npu-smi did not show the chip as busy even while the job held it.")
        if not _is_busy(chip, after):
            return Answer(True, "The first reading after the job had ended showed its chip as free.")
        is_free = _wait_until_free(bench, chip)
    state = "free only" if is_free else "still busy"
    return Answer(False, f"npu-smi showed the chip as {state} {time.monotonic() - ended:.1f} s after the job's end.")


def warning_chip_is_unfit(bench: Bench) -> Answer:
    """Give work to an idle chip whose health is Warning, if there is one."""
    bench.require_ascend("npu-smi")
    warned = [chip for chip in bench.pool.host.read_chips() if chip.health == "Warning" and not chip.is_busy(_IDLE_MB)]
    if not warned:
        raise CannotCheckError("No idle chip has the health Warning.")
    chip = warned[0]
    # A failure says something about that chip only if a healthy one can do the work.
    with bench.allocate() as allocation:
        require_pass(bench.run(bench.experiment("work", allocation)))

    policy = bench.matrix.chips.model_copy(update={"use_warning": True})
    lenient = replace(bench, matrix=bench.matrix.model_copy(update={"chips": policy}))
    with lenient.only_on([chip]) as narrowed:
        if can_work(narrowed):
            return Answer(False, f"Chip {chip.physical} has the health Warning, and computed the right results.")
    return Answer(True, f"Chip {chip.physical} has the health Warning, and failed at work that a healthy chip did.")


def can_work(bench: Bench) -> bool:
    """Return whether a chip of this bench passes its probe and then does real work. Raise if none can be leased."""
    try:
        with bench.allocate() as allocation:
            return not bench.run(bench.experiment("work", allocation)).failure
    except SetupError as error:
        if message_of(error).code not in (messages.PROBE_FAILED.code, messages.NO_CHIP_PASSED_PROBE.code):
            raise
        bench.note("The probe", str(error))
        return False


def _chips_filled_by_a_job(bench: Bench, allocation: Allocation) -> list[int]:
    """Return the physical ids of the chips that came into more use while a job held memory."""
    # The probe has only just ended, and its memory would hide the job's.
    _wait_until_free(bench, allocation.chips[0])
    before = {chip.physical: chip for chip in bench.pool.host.read_chips()}
    bench.note("The chips before the job", _describe(list(before.values())))
    during = _reading_during_a_job(bench, allocation)
    return [chip.physical for chip in during if _has_filled(before[chip.physical], chip)]


def _has_filled(before: Chip, during: Chip) -> bool:
    if before.hbm_used_mb is None or during.hbm_used_mb is None:
        return bool(set(during.pids or ()) - set(before.pids or ()))
    return during.hbm_used_mb - before.hbm_used_mb > _HELD_MB / 2


def _reading_during_a_job(bench: Bench, allocation: Allocation) -> list[Chip]:
    reading: list[Chip] = []

    def read() -> None:
        reading.extend(bench.pool.host.read_chips())
        bench.note(f"The chips while a job held {_HELD_MB} MB", _describe(reading))

    require_pass(bench.run(bench.experiment("hold_memory", allocation, FIRST_RUN_MB=str(_HELD_MB)), read))
    return reading


def _wait_until_free(bench: Bench, chip: Chip) -> bool:
    deadline = time.monotonic() + _LONGEST_WAIT_FOR_IDLE
    while _is_busy(chip, bench.pool.host.read_chips()):
        if time.monotonic() > deadline:
            return False
        stopping.flag().wait(_POLL_SECONDS)
    return True


def _is_busy(chip: Chip, reading: Sequence[Chip]) -> bool:
    return any(each.physical == chip.physical and each.is_busy(_IDLE_MB) for each in reading)


def _describe(chips: Sequence[Chip]) -> str:
    lines = []
    for chip in chips:
        ids = f"chip {chip.physical}, runtime id {chip.runtime}"
        lines.append(f"{ids}: {chip.health}, {chip.hbm_used_mb} MB, processes {chip.pids}")
    return "\n".join(lines)
