"""How far the simulator's refusals agree with those of real chips, on PyTorch's own tests.

torch_npu's CI lists the tests that its chips refused for a dtype or rank. The simulator should refuse those, and not
the tests of the same files that are on none of the CI's lists. The lists are of a newer PyTorch, whose classes have
other names, so a test is known by its file and its own name.
"""

import argparse
import hashlib
import json
import re
import subprocess
import tempfile
import tomllib
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from measure import NPUMATRIX, ROOT, cost_of, show

# The commit of Ascend/pytorch's branch ci-test whose lists are read, and their folder.
LISTS = "c4ef1a5fd:.github/config"
CHIP_REFUSED = re.compile(r"not implemented for DT_|larger than 8 dimensions")
SIMULATOR_REFUSED = re.compile(r"call (aclnn\w+) failed, error code is 161002.*?EZ1001\): ([^,\n]*)", re.DOTALL)
ENV = "2.7.1"
REFUSED, UNLISTED = "Chips refused it", "On none of their lists"

# A file, and a test's name without its class.
Test = tuple[str, str]


def test_of(node_id: str) -> Test:
    return node_id.partition("::")[0], node_id.rpartition("::")[2]


def read_lists(clone: Path) -> tuple[set[Test], set[Test]]:
    """Return the tests that chips refused for a dtype or rank, and those that are on any list."""

    def read(name: str) -> bytes:
        return subprocess.check_output(["git", "-C", clone, "show", f"{LISTS}/{name}"])

    disabled = json.loads(read("disabled_testcases.json"))
    refused = [node_id for node_id, entry in disabled.items() if CHIP_REFUSED.search(entry["reason"])]
    listed = [*disabled, *json.loads(read("running_skiped_testcases.json"))]
    listed += [json.loads(line).get("nodeid", "") for line in read("pr_skip_list.jsonl").splitlines()]
    return set(map(test_of, refused)), set(map(test_of, listed))


def write_matrix(folder: Path, options: argparse.Namespace, tests: Iterable[str]) -> None:
    """Write release.toml's suite of unpatched tests, with these tests, and without the lists that would skip them."""
    unpatched = tomllib.loads((ROOT / "release.toml").read_text())["suite"]["unpatched"]
    keys = {name: unpatched[name] for name in ("source", "pythonpath", "cwd")}
    keys |= {"tests": sorted(tests), "requirements": [], "observe": False, "split": False, "timeout": options.timeout}
    lines = [f"extends = {json.dumps(str(ROOT / 'release.toml'))}", 'without = ["suite", "surface"]', "[suite.sample]"]
    lines += [f"{name} = {json.dumps(value)}" for name, value in keys.items()]
    lines += ["[suite.sample.vars]", *(f'{name} = "{value}"' for name, value in unpatched["vars"].items())]
    (folder / "matrix.toml").write_text("\n".join(lines) + "\n")


def common_options(options: argparse.Namespace) -> list[str]:
    sources = {"torch_npu": options.clone, "pytorch": options.upstream}
    return ["--device=sim", *(f"--source={name}={path.resolve()}" for name, path in sources.items())]


def collect(folder: Path, options: argparse.Namespace, files: set[str]) -> dict[Test, str]:
    """Return the node id of each test that these files have for the NPU. A kept folder remembers them."""
    listing = folder / "collected.txt"
    if not listing.exists():
        in_tag = ["git", "-C", options.upstream, "ls-tree", "--name-only", f"v{ENV}", *files]
        present = subprocess.check_output(in_tag, text=True).split()
        write_matrix(folder, options, present)
        shell = [*NPUMATRIX, "shell", ENV, "--suite=sample", *common_options(options)]
        cost_of([*shell, "--", "python", "-m", "pytest", "--rootdir=.", "--collect-only", "-q", *present], folder)
        (folder / "output.log").rename(listing)
    node_ids = re.findall(r"^test/\S+::\w+(?:PRIVATEUSE1|NPU)::\S+$", listing.read_text(), re.MULTILINE)
    return {test_of(node_id): node_id for node_id in node_ids}


def draw(tests: Iterable[Test], options: argparse.Namespace) -> list[Test]:
    """Order the tests by a hash, so that the place of each depends on no other. No two batches share a test."""
    ordered = sorted(tests, key=lambda test: (hashlib.sha256(f"{options.seed}:{test[1]}".encode()).digest(), test))
    return ordered[options.batch * options.tests :][: options.tests]


def reading_of(line: dict[str, Any]) -> str:
    if line["outcome"] in ("passed", "skipped", "xfailed"):
        return line["outcome"]
    return "refused" if SIMULATOR_REFUSED.search(line["message"]) else "failed otherwise"


def show_agreement(samples: dict[str, list[Test]], lines: dict[Test, dict[str, Any]]) -> None:
    disagreements: list[list[object]] = []
    totals: list[list[object]] = []
    readings = ["refused", "failed otherwise", "xfailed", "skipped", "passed"]
    for group, tests in samples.items():
        counts = Counter(reading_of(lines[test]) for test in tests)
        totals.append([group, *(counts[reading] for reading in readings), f"{counts['refused'] / len(tests):.1%}"])
        for test in sorted(tests):
            line = lines[test]
            if (reading_of(line) == "refused") != (group == REFUSED):
                refusal = SIMULATOR_REFUSED.search(line["message"])
                reason = refusal.expand(r"\1: \2") if refusal else line["message"].partition("\n")[0]
                disagreements.append([group, test[1], reading_of(line), reason[:100]])
    show(disagreements, ["Disagrees", "Test", "Simulator", "Reason"])
    show(totals, ["Tests", *readings, "Share refused"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path, help="a clone of Ascend/pytorch")
    parser.add_argument("upstream", type=Path, help=f"a clone of PyTorch that has the tag v{ENV}")
    parser.add_argument("--tests", type=int, default=300, help="of each group")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--batch", type=int, default=0, help="work on the table with a later batch, and keep 0 unseen")
    parser.add_argument("--timeout", type=int, default=600)
    parser.add_argument("--keep", type=Path, help="work here, and keep the results")
    options = parser.parse_args()
    refused, listed = read_lists(options.clone)
    with tempfile.TemporaryDirectory() as temporary:
        folder = (options.keep or Path(temporary)).resolve()
        folder.mkdir(exist_ok=True)
        node_ids = collect(folder, options, {file for file, _ in refused})
        groups = {REFUSED: node_ids.keys() & refused, UNLISTED: node_ids.keys() - listed}
        print({group: len(tests) for group, tests in groups.items()})
        samples = {group: draw(tests, options) for group, tests in groups.items()}
        write_matrix(folder, options, [node_ids[test] for tests in samples.values() for test in tests])
        cost_of([*NPUMATRIX, "run", f"--env={ENV}", "-j1", *common_options(options)], folder, (0, 1))
        lines = map(json.loads, (folder / "results/latest/tests.jsonl").read_text().splitlines())
        show_agreement(samples, {test_of(line["id"]): line for line in lines})


if __name__ == "__main__":
    main()
