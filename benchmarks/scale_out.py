"""Tests that only wait, on 16 stand-in chips over two Ray nodes on loopback, against the ideal speed-up."""

import argparse
import sys
import tempfile
from pathlib import Path

from measure import NPUMATRIX, ROOT, cost_of, show

sys.path.insert(0, str(ROOT / "tests"))
from support.cluster import LOOPBACK, two_nodes

CHIPS, FILES = 16, 48
MATRIX = '[env.one]\ndevice = "npu"\n[source.s]\npath = "tests"\n[suite.s]\nsource = "s"\ntests = ["."]\n'


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=40, help="how long each file waits")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, two_nodes(Path(name, "cluster"), CHIPS // 2) as cluster:
        folder = Path(name)
        (folder / "matrix.toml").write_text(MATRIX)
        (folder / "tests").mkdir()
        for seconds in (0, options.seconds):  # the first run builds each node's environment
            for file in range(FILES):
                (folder / f"tests/test_{file}.py").write_text(f"import time\ndef test_wait(): time.sleep({seconds})\n")
            wall = cost_of([*NPUMATRIX, "run", "--ray", cluster.address], folder, **LOOPBACK).wall
    speed_up = FILES * options.seconds / wall
    show([[wall, speed_up, speed_up / CHIPS]], ["Wall s", "Speed-up over the sum of the waits", "Share of the ideal"])


if __name__ == "__main__":
    main()
