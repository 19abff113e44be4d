"""2,000 small torch cases in 40 files: npumatrix against three ways of running pytest."""

import argparse
import subprocess
import tempfile
from pathlib import Path

from measure import NPUMATRIX, cost_of, median, paired_ratio, show

MATRIX = """
[env.bench]
torch = "{torch}"
device = "cpu"
packages = ["{pytest}", "pytest-xdist", "expecttest"]
[source.tests]
path = "tests"
[suite.all]
source = "tests"
tests = ["."]
apis = ["torch.add"]
"""
HEAD = "import torch\nfrom torch.testing._internal.common_utils import TestCase\n\nclass TestSmall(TestCase):\n"
CASE = """
    def test_add_{n}(self):
        x = torch.full((4, 4), {n}.0)
        self.assertEqual(torch.add(x, x), x * 2)
"""


def write_project(folder: Path, torch: str, pytest: str, files: int) -> None:
    (folder / "tests").mkdir(exist_ok=True)
    (folder / "matrix.toml").write_text(MATRIX.format(torch=torch, pytest=pytest))
    for file in range(files):
        (folder / f"tests/test_{file}.py").write_text(HEAD + "".join(CASE.format(n=n) for n in range(50)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch", default="2.7.1")
    parser.add_argument("--pytest", default="pytest==8.3.2")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--quick", action="store_true", help="leave out the two slow measurements")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_project(folder, options.torch, options.pytest, 40)
        python = subprocess.check_output(
            [*NPUMATRIX, "shell", "bench", "which", "python"], cwd=folder, text=True
        ).strip()
        pytest, ours = [python, "-m", "pytest", "-q"], [*NPUMATRIX, "run", "-j2"]
        commands = {"npumatrix -j2": ours, "one pytest": [*pytest, "tests"], "xdist -n2": [*pytest, "-n2", "tests"]}
        rounds = [[cost_of(command, folder) for command in commands.values()] for _ in range(1 + options.repeats)]
        # The first round only warms the caches.
        costs = dict(zip(commands, map(list, zip(*rounds[1:], strict=True)), strict=True))
        if not options.quick:
            per_file = ["sh", "-c", 'ls tests/*.py | xargs -P2 -n1 "$@"', "sh", *pytest]
            costs["one pytest per file, two at once"] = [cost_of(per_file, folder)] * options.repeats
        rows: list[list[object]] = []
        for name, its_costs in costs.items():
            cost, ratio = median(its_costs), paired_ratio(costs["npumatrix -j2"], its_costs)
            rows.append([name, cost.cpu, cost.wall, ratio.cpu, ratio.wall])
        show(rows, ["Runner", "CPU s", "Wall s", "Our CPU ÷ its", "Our wall ÷ its"])
        if not options.quick:
            write_project(folder, options.torch, options.pytest, 400)
            tenfold, us = cost_of(ours, folder), median(costs["npumatrix -j2"])
            show([["20,000 cases in 400 files", tenfold.cpu / us.cpu, tenfold.wall / us.wall]], ["", "CPU ×", "Wall ×"])


if __name__ == "__main__":
    main()
