"""From the command to the first test with five warm environments, against a warm no-op tox with tox-uv."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import NPUMATRIX, cost_of, show

REPEATS = 9


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # No torch: its import is the tests' cost, and tox would pay it too.
        envs = "".join(f'[env.e{n}]\ndevice = "cpu"\n' for n in range(5))
        (folder / "matrix.toml").write_text(
            f'{envs}[source.s]\npath = "tests"\n[suite.s]\nsource = "s"\ntests = ["."]\n'
        )
        (folder / "tests").mkdir()
        (folder / "tests/test_a.py").write_text("def test_a(): pass\n")
        (folder / "tox.ini").write_text("[tox]\nno_package = true\nenv_list = py\n[testenv]\ndeps = pytest\n")
        tox = [sys.executable, "-m", "tox", "run"]
        cost_of([*NPUMATRIX, "run"], folder)
        cost_of(tox, folder)
        rounds = [(*time_to_start(folder), cost_of(tox, folder).wall) for _ in range(REPEATS)]
        job, test, peer = map(statistics.median, zip(*rounds, strict=True))
        rows = [["to handing out the first job", job], ["to the first test's beginning", test], ["tox, no-op", peer]]
        show([[*row, row[1] / peer] for row in rows], ["", "Wall s", "÷ tox"])


def time_to_start(folder: Path) -> tuple[float, float]:
    started = time.monotonic()
    process = subprocess.Popen([*NPUMATRIX, "run"], cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    assert process.stderr is not None
    # This line is printed just before the first jobs start their processes.
    next(line for line in process.stderr if b"to go" in line)
    first_job = time.monotonic() - started
    while b'"began"' not in (folder / "results/latest/journal.jsonl").read_bytes():
        time.sleep(0.005)
    first_test = time.monotonic() - started
    process.communicate()
    return first_job, first_test


if __name__ == "__main__":
    main()
