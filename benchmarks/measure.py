"""What the benchmarks share. They print ratios to a peer from the same run, and assert nothing about time."""

import os
import statistics
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
from tabulate import tabulate

from npumatrix.inside.process.tree import adopt_orphans

ROOT = Path(__file__).resolve().parents[1]
NPUMATRIX = [sys.executable, "-m", "npumatrix"]
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# A process that outlives its parent would otherwise take its CPU time to init.
adopt_orphans()


class Cost(NamedTuple):
    cpu: float
    wall: float
    peak_mb: float


def cost_of(command: list[str | Path], cwd: Path, statuses: tuple[int, ...] = (0,), **variables: str) -> Cost:
    """CPU time includes every descendant."""
    earlier_children = set(psutil.Process().children())
    started = time.monotonic()
    with (cwd / "output.log").open("w") as log:
        process = subprocess.Popen(command, cwd=cwd, env=os.environ | variables, stdout=log, stderr=log)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in statuses:
        sys.exit(f"{command} exited with {process.returncode}:\n{(cwd / 'output.log').read_text()[-3000:]}")
    wall = time.monotonic() - started
    cpu = usage.ru_utime + usage.ru_stime
    while orphans := set(psutil.Process().children()) - earlier_children:
        for orphan in orphans:
            with suppress(psutil.NoSuchProcess):
                orphan.kill()
            _, _, its_usage = os.wait4(orphan.pid, 0)
            cpu += its_usage.ru_utime + its_usage.ru_stime
    return Cost(cpu, wall, usage.ru_maxrss / 1024)


def median(costs: list[Cost]) -> Cost:
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def paired_ratio(ours: list[Cost], theirs: list[Cost]) -> Cost:
    """Divide the costs of each round, and return the medians. So a slow minute of the machine counts on both sides."""
    ratios = []
    for our, their in zip(ours, theirs, strict=True):
        ratios.append(Cost(our.cpu / their.cpu, our.wall / their.wall, 0))
    return median(ratios)


def show(rows: list[list[object]], headers: list[str]) -> None:
    print(tabulate(rows, headers, tablefmt="github", floatfmt=".2f"), end="\n\n", flush=True)
