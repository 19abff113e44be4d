"""What it costs to read a night of 1.5 million results, against another release of npumatrix.

The nights are made up: see `made_up_night`. Each program gets its own copy of two, and reads them.
"""

import argparse
import os
import shutil
import tempfile
from pathlib import Path

import made_up_night
from measure import NPUMATRIX, Cost, cost_of, median, show

NIGHTS = 60
REPEATS = 5
LARGE_EXPORTS = ("logs", "junit", "tests.jsonl")
WAIVE = ["waive", "--owner", "release team", "--expires", "2999-01-01", "--to", "waivers.toml"]
SIGN_OFF = ["signoff", "--rehearsal", "--waivers", "waivers.toml"]
Program = list[str | Path]


def long_commands(program: Program, folder: Path, size: int) -> dict[str, Cost]:
    results, costs = folder / "results", {}
    for night in (NIGHTS - 2, NIGHTS - 1):
        run = made_up_night.write(results, size, night)
        costs["Writing all the reports"] = cost_of([*program, "report"], folder, (1,))
        if night < NIGHTS - 1:
            # Nothing reads the earlier night's, and they take gigabytes.
            shutil.rmtree(run / "junit")
            (run / "tests.jsonl").unlink()
    costs["diff"] = cost_of([*program, "diff", "previous", "latest"], folder, (1,))
    costs["waive"] = cost_of([*program, *WAIVE], folder)
    costs["signoff, with its bundle"] = cost_of([*program, *SIGN_OFF, "--bundle", "bundle"], folder, (0, 1))
    if not (folder / "bundle").exists():
        costs["signoff, refused"] = costs.pop("signoff, with its bundle")
    shutil.rmtree(folder / "bundle", ignore_errors=True)
    return costs


def quick_commands(folder: Path, diff: Cost) -> None:
    commands = {"--version": ["--version"], "report": ["report"], "explain": ["explain", made_up_night.APIS[200]]}
    rounds = [[cost_of([*NPUMATRIX, *words], folder, (0, 1)) for words in commands.values()] for _ in range(REPEATS)]
    costs = [median(list(column)) for column in zip(*rounds, strict=True)]
    rows = [[name, cost.cpu, cost.cpu / costs[0].cpu] for name, cost in zip(commands, costs, strict=True)]
    show(rows, ["", "CPU s", "÷ --version"])

    earlier, latest = sorted((folder / "results").glob("2*"))
    for night in range(NIGHTS - 2):
        shutil.copytree(earlier, earlier.with_name(made_up_night.name_of(night)), copy_function=os.link)
    history = cost_of([*NPUMATRIX, "history"], folder)
    show([[history.cpu, history.peak_mb, history.cpu / diff.cpu]], ["history: CPU s", "Peak MB", "÷ diff"])
    sizes = {file.name: file.stat().st_size for file in latest.iterdir() if file.name not in LARGE_EXPORTS}
    show([[name, size / 1e6] for name, size in (sizes | {"all": sum(sizes.values())}).items()], ["File", "MB"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=Path, help="the `npumatrix` command of another release")
    parser.add_argument("--results", type=int, default=1_500_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        ours = long_commands(NPUMATRIX, Path(temporary), options.results)
        show([[name, cost.cpu, cost.peak_mb] for name, cost in ours.items()], ["", "CPU s", "Peak MB"])
        quick_commands(Path(temporary), ours["diff"])
    if options.peer:
        with tempfile.TemporaryDirectory() as temporary:
            theirs = long_commands([options.peer], Path(temporary), options.results)
        rows = [
            [name, cost.cpu, cost.peak_mb, our.cpu / cost.cpu]
            for (name, cost), our in zip(theirs.items(), ours.values(), strict=True)
        ]
        show(rows, ["The peer", "CPU s", "Peak MB", "Ours ÷ it"])


if __name__ == "__main__":
    main()
