"""What 30,000 waivers add to the time of reporting 1,000,000 results (5 environments, 3,000 APIs).

Each round reads the waivers, applies them, writes every report and draws the terminal's table: all that `run --waivers`
does once its tests have ended. Its peer is the same round without waivers. Reading the journal counts in neither.
"""

import gc
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from consolidation import APIS, ENVS, write_inputs
from measure import NPUMATRIX, cost_of, show
from npumatrix.api import reading
from npumatrix.report import terminal
from npumatrix.store.run import Run
from npumatrix.verdict.waivers import waivers_file

RESULTS = 1_000_000
WAIVERS = 30_000
REPEATS = 3
TERMS = 'reason = "A known fault."\nowner = "release team"\nexpires = 2999-01-01\n'


def entries(run: Run) -> Iterator[str]:
    """A waiver for each failure, and stale ones for the rest. A third are globs, and one in a hundred names an API."""
    failures = run.troubled
    passes = [test for test in run.tests[::37] if test.outcome == "passed"]
    for number, test in enumerate([*failures, *passes][:WAIVERS]):
        name = test.id.rpartition("::")[2]
        if number % 100 == 0 and not test.failed:
            subject = f'api = "{APIS[number % len(APIS)]}"'
        elif number % 3 == 0:
            subject = f'test = "*::{name}"'
        else:
            subject = f'test = "{test.id}"'
        yield f'[[waiver]]\n{subject}\nenvs = ["{test.env}"]\n{TERMS}'


def seconds_to_report(original: Path, file: Path | None) -> float:
    """Return the CPU time of one round, on a copy of the run."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, original.name)
        folder.mkdir()
        shutil.copy(original / "journal.jsonl", folder)
        run = Run.load(folder)
        gc.collect()
        started = time.process_time()
        report = reading.conclude(run, waivers_file.load(file, ENVS) if file else ())
        terminal.render(report.table)
        assert report.exit_status == (0 if file else 1)
        return time.process_time() - started


def main(repeats: int = REPEATS) -> None:
    """The one optional argument is the number of rounds."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_inputs(folder, RESULTS)
        cost_of([*NPUMATRIX, "import", *(f"{env}={env}.xml" for env in ENVS)], folder, (1,))
        original, file = (folder / "results/latest").resolve(), folder / "waivers.toml"
        file.write_text("\n".join(entries(Run.load(original))))
        rounds = [(seconds_to_report(original, None), seconds_to_report(original, file)) for _ in range(repeats)]
    without, waived = (statistics.median(times) for times in zip(*rounds, strict=True))
    ratio = statistics.median(second / first for first, second in rounds)
    show([["without waivers", without, 1.0], [f"with {WAIVERS:,}", waived, ratio]], ["Report", "CPU s", "Ratio"])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
