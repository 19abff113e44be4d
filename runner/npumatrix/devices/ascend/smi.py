"""Reading npu-smi's tables."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace

from npumatrix.base.errors import SetupError
from npumatrix.base.text import last_lines
from npumatrix.devices.ascend.causes import explained
from npumatrix.messages import devices as messages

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
        """Return whether anyone uses it. Another tenant's processes may be hidden, but their memory is not."""
        return bool(self.pids) or (self.hbm_used_mb or 0) > idle_memory_mb


Row = list[str]
# A chip's card, and its place on that card.
Place = tuple[int, int]


def parse_info(text: str) -> list[Chip]:
    """Read `npu-smi info`: two rows for each chip, then usually a table of processes."""
    try:
        return _read_chips(_rows_of(text))
    except (ValueError, IndexError):
        output = last_lines(text, 30) or "(none)"
        raise SetupError(messages.SMI_UNREADABLE(output=explained(output))) from None


def _rows_of(text: str) -> list[Row]:
    rows = []
    for line in text.splitlines():
        if "|" in line:
            cells = line.strip().strip("|").split("|")
            rows.append([cell.strip() for cell in cells])
    return rows


def _find_row(rows: list[Row], heading: str) -> int | None:
    for number, row in enumerate(rows):
        if heading in row:
            return number
    return None


def _read_chips(rows: list[Row]) -> list[Chip]:
    pids = None
    process_header = _find_row(rows, "Process id")
    if process_header is not None:
        pids = _read_processes(rows[process_header + 1 :])
        rows = rows[:process_header]

    header = _find_row(rows, "Bus-Id")
    if header is None or header == len(rows) - 1:
        raise ValueError("no table of chips")
    has_hbm = "HBM" in rows[header][-1]
    body = rows[header + 1 :]
    chips = []
    for runtime, (top, bottom) in enumerate(zip(body[::2], body[1::2], strict=True)):
        chip = _read_chip(runtime, top, bottom, has_hbm)
        if pids is not None:
            chip = replace(chip, pids=tuple(pids[chip.card, chip.index]))
        chips.append(chip)
    return chips


def _read_chip(runtime: int, top: Row, bottom: Row, has_hbm: bool) -> Chip:
    """Read a chip's two rows. Only their last two cells are in the same place on every kind of hardware."""
    *naming, health, _ = top
    card, name = " ".join(naming).split(maxsplit=1)
    if health not in _HEALTH:
        raise ValueError(f"unknown health {health}")

    *numbering, _, usage = bottom
    ids = list(map(int, " ".join(numbering).split()))
    # The 950 gives no place on the card, and cards with one chip give no physical id.
    index = ids[0] if ids else 0
    physical = ids[1] if len(ids) > 1 else int(card)

    hbm_used_mb = None
    amounts = _USAGE.findall(usage)
    if has_hbm and amounts:
        hbm_used_mb = int(amounts[-1])
    return Chip(int(card), index, physical, runtime, name, health, hbm_used_mb, pids=None)


def _read_processes(rows: list[Row]) -> defaultdict[Place, list[int]]:
    pids: defaultdict[Place, list[int]] = defaultdict(list)
    for row in rows:
        # A row of one cell says that a card has no process.
        if len(row) > 1:
            card, *index = map(int, row[0].split())
            pids[card, index[0] if index else 0].append(int(row[1]))
    return pids


def parse_map(text: str) -> dict[Place, int]:
    """Read `npu-smi info -m`, and return each chip's logic id. It is empty for a layout that has none."""
    if "Chip Logic ID" not in text:
        return {}
    rows = re.findall(r"^\s*(\d+)\s+(\d+)\s+(\d+)\s", text, re.MULTILINE)
    return {(int(card), int(chip)): int(logic) for card, chip, logic in rows}


def with_logic_ids(chips: list[Chip], logic_ids: dict[Place, int]) -> list[Chip]:
    """Return the chips with their logic ids as their runtime ids, if the map is this process's own."""
    mapped = [replace(chip, runtime=logic_ids.get((chip.card, chip.index), -1)) for chip in chips]
    # The runtime counts from 0, so a map that does not is the host's, seen from inside a container.
    if sorted(chip.runtime for chip in mapped) != list(range(len(chips))):
        return chips
    return mapped
