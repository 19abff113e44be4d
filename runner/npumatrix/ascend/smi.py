"""Reading npu-smi's tables."""

import re
from dataclasses import dataclass, replace

from npumatrix.ascend.causes import explained
from npumatrix.errors import SetupError
from npumatrix.messages import devices as messages
from npumatrix.text import last_lines

_HEALTH = ("OK", "Warning", "Alarm", "Critical", "UNKNOWN")
_USAGE = re.compile(r"(\d+)\s*/\s*\d+")


@dataclass(frozen=True)
class Chip:
    card: int
    # Its place on the card.
    index: int
    # The N of /dev/davinciN, and what containers are given.
    physical: int
    # What ASCEND_RT_VISIBLE_DEVICES takes on this host.
    runtime: int
    name: str
    health: str
    hbm_used_mb: int | None
    # None where npu-smi prints no process table.
    pids: tuple[int, ...] | None

    def is_busy(self, idle_memory_mb: int) -> bool:
        """Another tenant's processes may be hidden, but their memory is not."""
        return bool(self.pids) or (self.hbm_used_mb or 0) > idle_memory_mb


def parse_info(text: str) -> list[Chip]:
    """`npu-smi info`: two rows for each chip, then usually a table of processes."""
    rows = [[cell.strip() for cell in line.strip().strip("|").split("|")] for line in text.splitlines() if "|" in line]
    split = next((number for number, row in enumerate(rows) if "Process id" in row), len(rows))
    chip_rows = rows[:split]
    header = next((number for number, row in enumerate(chip_rows) if "Bus-Id" in row), None)
    try:
        if header is None or not chip_rows[header + 1 :]:
            raise ValueError("no table of chips")
        has_hbm, body = "HBM" in chip_rows[header][-1], chip_rows[header + 1 :]
        pids = _processes(rows[split + 1 :]) if split < len(rows) else None
        pairs = zip(body[::2], body[1::2], strict=True)
        return [_chip(runtime, *pair, has_hbm, pids) for runtime, pair in enumerate(pairs)]
    except (ValueError, IndexError):
        raise SetupError(messages.SMI_UNREADABLE(output=explained(last_lines(text, 30) or "(none)"))) from None


def _chip(runtime: int, top: list[str], bottom: list[str], has_hbm: bool, pids: list[tuple[int, ...]] | None) -> Chip:
    card, name = " ".join(top[:-2]).split(maxsplit=1)
    ids = [int(number) for number in " ".join(bottom[:-2]).split()]
    if top[-2] not in _HEALTH:
        raise ValueError(f"unknown health {top[-2]}")
    place, usage = (int(card), ids[0] if ids else 0), _USAGE.findall(bottom[-1])
    return Chip(
        *place,
        physical=ids[1] if len(ids) > 1 else int(card),
        runtime=runtime,
        name=name,
        health=top[-2],
        hbm_used_mb=int(usage[-1]) if has_hbm and usage else None,
        pids=None if pids is None else tuple(row[2] for row in pids if row[:2] == place),
    )


def _processes(rows: list[list[str]]) -> list[tuple[int, ...]]:
    """Card, chip and pid."""
    return [(*map(int, [*row[0].split(), "0"][:2]), int(row[1])) for row in rows if len(row) > 1]


def parse_map(text: str) -> dict[tuple[int, int], int]:
    """`npu-smi info -m`: (card, chip) -> logic id. Empty for a layout with no logic ids."""
    if "Chip Logic ID" not in text:
        return {}
    rows = re.findall(r"^\s*(\d+)\s+(\d+)\s+(\d+)\s", text, re.MULTILINE)
    return {(int(card), int(chip)): int(logic) for card, chip, logic in rows}


def with_logic_ids(chips: list[Chip], logic_ids: dict[tuple[int, int], int]) -> list[Chip]:
    """The runtime counts from 0, so a map that does not is the host's, seen from inside a container."""
    mapped = [replace(chip, runtime=logic_ids.get((chip.card, chip.index), -1)) for chip in chips]
    return mapped if sorted(chip.runtime for chip in mapped) == list(range(len(chips))) else chips
