"""Importing and reporting 1,000,000 results (5 environments, 6,000 APIs), against `junitparser merge`."""

import json
import shutil
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from measure import NPUMATRIX, Cost, cost_of, median, show

ENVS = [f"2.{minor}.0" for minor in range(8, 13)]
APIS = [f"torch.module{number // 60}.op{number}" for number in range(6000)]
FAILURE = '<failure message="AssertionError: not close">Traceback (most recent call last):\n  ...</failure>'
REPEATS = 3


def write_inputs(folder: Path, results: int) -> None:
    """One test in a hundred fails, and two are skipped."""
    per_env = results // len(ENVS)
    envs = "".join(f'[env."{env}"]\n' for env in ENVS)
    suite = f'[source.s]\npath = "."\n[suite.s]\nsource = "s"\ntests = ["test"]\napis = {json.dumps(APIS)}\n'
    (folder / "matrix.toml").write_text(envs + suite)
    for shift, env in enumerate(ENVS):
        with (folder / f"{env}.xml").open("w") as stream:
            stream.write('<?xml version="1.0" encoding="utf-8"?><testsuites><testsuite name="pytest">')
            for number in range(per_env):
                api = number * len(APIS) // per_env
                body = {0: FAILURE, 1: '<skipped message="slow"/>', 2: '<skipped message="slow"/>'}.get(
                    (number + shift) % 100, ""
                )
                names = f'classname="test.test_module{api // 60}.TestOps" name="test_op{api}_case_{number}"'
                stream.write(f'<testcase {names} time="0.012">{body}</testcase>\n')
            stream.write("</testsuite></testsuites>")


def ours(folder: Path) -> Cost:
    shutil.rmtree(folder / "results", ignore_errors=True)
    return cost_of([*NPUMATRIX, "import", *(f"{env}={env}.xml" for env in ENVS)], folder, (1,))


def seconds_until_usable(page_file: Path) -> float:
    """Loaded, searched, and a cell opened."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        started = time.monotonic()
        page.goto(page_file.as_uri())
        page.fill("#search", "op5999")
        page.click("#apis td a")
        page.wait_for_selector("#cell-tests details")
        return time.monotonic() - started


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_inputs(folder, 100_000)
        tenth = median([ours(folder) for _ in range(REPEATS)])
        write_inputs(folder, 1_000_000)
        merge = [sys.executable, "-m", "junitparser", "merge", *(f"{env}.xml" for env in ENVS), "merged.xml"]
        rounds = [(ours(folder), cost_of(merge, folder)) for _ in range(REPEATS)]
        us, peer = (median(list(costs)) for costs in zip(*rounds, strict=True))
        rows = [["npumatrix import", us], ["junitparser merge", peer], ["npumatrix import, a tenth", tenth]]
        show(
            [[name, *cost, us.wall / cost.wall] for name, cost in rows], ["", "CPU s", "Wall s", "Peak MB", "Ours ÷ it"]
        )
        page = (folder / "results/latest/report.html").resolve()
        usable = sorted(seconds_until_usable(page) for _ in range(REPEATS))[REPEATS // 2]
        show([[page.stat().st_size / 1e6, usable]], ["Page MB", "Usable after s"])


if __name__ == "__main__":
    main()
