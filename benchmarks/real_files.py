"""Real test files on the simulator: npumatrix against `python FILE`, for each test's outcome and for time."""

import argparse
import json
import random
import re
import shutil
import subprocess
import tempfile
import tomllib
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from measure import NPUMATRIX, ROOT, Cost, cost_of, median, paired_ratio, show
from npumatrix.sources import patching
from npumatrix.sources.diffs import Patch

# Files that download, open sockets, or start programs that might.
UNFIT = re.compile(
    rb"distributed|socket|urlopen|urllib|torch\.hub|download|requests|pretrained|from_pretrained|DataLoader"
    rb"|multiprocessing|subprocess|os\.system|cpp_extension|MASTER_PORT|tensorboard|onnx|minifier|cpp_api"
)
# Files of this size, with no database of operators and no other file's tests, have short tests.
LARGEST = 20_000
SLOW = re.compile(
    rb"common_methods_invocations|common_modules|common_optimizers|_inductor|testutils"
    rb"|import \(?\s*test_|from (optim\.|jit\.)?test_"
)
PATCHES = "test_upstream/test"


def git(clone: Path, *arguments: str) -> bytes:
    return subprocess.run(["git", "-C", clone, *arguments], capture_output=True).stdout


def shuffled_files(clone: Path, ref: str, folder: str, pattern: str, seed: int) -> list[str]:
    names = git(clone, "ls-tree", "-r", "--name-only", ref, folder).decode().splitlines()
    names = [name for name in names if re.search(pattern, name)]
    random.Random(seed).shuffle(names)
    return names


def is_fit(name: str, text: bytes) -> bool:
    unfit = UNFIT.search(name.encode() + text) or SLOW.search(name.encode() + text)
    return not unfit and len(text) < LARGEST and b"run_tests(" in text


def choose_branch_files(clone: Path, ref: str, count: int, seed: int) -> list[str]:
    chosen = []
    for name in shuffled_files(clone, ref, "test", r"/test_\w+\.py$", seed):
        if len(chosen) < count and is_fit(name, git(clone, "show", f"{ref}:{name}")):
            chosen.append(name)
    return chosen


def choose_patches(clone: Path, upstream: Path, ref: str, count: int, seed: int) -> dict[str, Patch]:
    """Return upstream files, each with the branch's patch for it."""
    chosen: dict[str, Patch] = {}
    for name in shuffled_files(clone, ref, PATCHES, r"/test_\w+\.py\.patch$", seed):
        if len(chosen) == count:
            break
        patch = Patch(name, git(clone, "show", f"{ref}:{name}"))
        report, changes = patching.attempt(patch, lambda path: git(upstream, "show", f"{ref}:{path}") or None)
        if not report.error and len(changes.contents) == 1:
            ((file, text),) = changes.contents.items()
            if text and is_fit(file, text):
                chosen[file] = patch
    return chosen


def write_matrix(folder: Path, options: argparse.Namespace, pytest: str) -> dict[str, list[str]]:
    """Write the project, and return each suite's files."""
    default = tomllib.loads((ROOT / "matrix.toml").read_text())
    env = default["env"][options.env] | {"device": "sim"}
    env["packages"] = [pytest, *default["defaults"]["packages"][1:]]
    ref = f"v{env['torch']}"
    suites = {"branch": choose_branch_files(options.clone, ref, options.files, options.seed)}
    sources = {"branch": options.clone}
    lines = [f'[env."{options.env}"]', *(f"{key} = {json.dumps(value)}" for key, value in env.items())]
    if options.upstream:
        patches = choose_patches(options.clone, options.upstream, ref, options.patched, options.seed)
        for number, patch in enumerate(patches.values()):
            (folder / "patches").mkdir(exist_ok=True)
            (folder / f"patches/{number}.patch").write_bytes(patch.content)
        suites["patched"], sources["patched"] = list(patches), options.upstream
        lines += ["[source.patches]", 'path = "patches"', "[patches.chosen]", 'from = "patches:."', 'to = "patched"']
    for name, files in suites.items():
        lines += [f"[source.{name}]", f"git = {json.dumps(str(sources[name].resolve()))}", f'ref = "{ref}"']
        lines += [f"[suite.{name}]", f'source = "{name}"', f"tests = {json.dumps(files)}", 'apis = "auto"']
        lines += ['cwd = "test"', "split = false", f"workers_per_chip = {options.jobs}"]
        if name == "patched":
            lines.append('patches = ["chosen"]')
    (folder / "matrix.toml").write_text("\n".join(lines) + "\n")
    return suites


def run_as_scripts(folder: Path, env: str, suite: str, files: list[str], jobs: int) -> Path:
    """Run `python FILE` in the very environment of the tests, and return the folder of its outcomes."""
    output = folder / f"as-script-{suite}"
    shutil.rmtree(output, ignore_errors=True)
    output.mkdir()
    driver = ["python", Path(__file__).resolve().with_name("as_script") / "run_files.py", str(jobs), output, *files]
    cost_of([*NPUMATRIX, "shell", env, "--suite", suite, "--reset", "--", *driver], folder)
    return output


def script_outcomes(output: Path, file: str) -> dict[str, str]:
    record = output / f"{file.replace('/', '.')}.txt"
    outcomes: dict[str, str] = {}
    for line in record.read_text().splitlines() if record.exists() else ():
        outcome, _, name = line.partition(" ")
        if outcomes.get(name) != "failed":
            outcomes[name] = outcome
    return outcomes


def differences(file: str, theirs: dict[str, str], lines: list[dict[str, str]]) -> list[list[object]]:
    """Compare one file's outcomes. unittest does not tell a failure in set-up from one in the test."""
    ours = {line["id"].partition("::")[2]: line for line in lines if line["file"] == file}
    rows: list[list[object]] = []
    for name in {**theirs, **ours}:
        line = ours.get(name, {"outcome": "absent", "message": ""})
        outcome = line["outcome"].replace("error", "failed")
        # A file that runs no test is a skip or an error for us, and nothing at all for unittest.
        if outcome != theirs.get(name, "absent") and (name or theirs):
            rows.append([file, name, theirs.get(name, "absent"), outcome, line["message"].partition("\n")[0][:90]])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path, help="a clone of Ascend/pytorch")
    parser.add_argument("--upstream", type=Path, help="a clone of PyTorch that has this version's tag")
    parser.add_argument("--env", default="2.7.1")
    parser.add_argument("--pytest", nargs="+", default=["pytest==8.3.2"], help="npumatrix runs with each of these")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--files", type=int, default=50)
    parser.add_argument("--patched", type=int, default=15)
    parser.add_argument("--jobs", type=int, default=1, help="files at once, on both sides")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--keep", type=Path, help="work here, and keep the logs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = (options.keep or Path(temporary)).resolve()
        folder.mkdir(exist_ok=True)
        theirs: list[Cost] = []
        ours: dict[str, list[Cost]] = {pytest: [] for pytest in options.pytest}
        for pytest in options.pytest:
            warm_up(folder, options, pytest)
        for _ in range(options.rounds):
            suites = write_matrix(folder, options, options.pytest[0])
            outputs = {}
            for suite, files in suites.items():
                outputs[suite] = run_as_scripts(folder, options.env, suite, files, options.jobs)
            theirs.append(cost_of_scripts(outputs.values()))
            for pytest, costs in ours.items():
                write_matrix(folder, options, pytest)
                costs.append(cost_of([*NPUMATRIX, "run", f"-j{options.jobs}"], folder, (0, 1, 3)))
                show_differences(folder, suites, outputs)
            show_costs(theirs, ours)


def warm_up(folder: Path, options: argparse.Namespace, pytest: str) -> None:
    """Build the environment and the simulator, and compile the modules that most files import."""
    write_matrix(folder, options, pytest)
    imports = "import pytest, torch_npu.testing.testcase, torch_npu.contrib.transfer_to_npu"
    cost_of([*NPUMATRIX, "shell", options.env, "--", "python", "-c", imports], folder)


def cost_of_scripts(outputs: Iterable[Path]) -> Cost:
    costs = [json.loads((output / "cost.json").read_text()) for output in outputs]
    return Cost(sum(cost["cpu"] for cost in costs), sum(cost["wall"] for cost in costs), 0)


def show_differences(folder: Path, suites: dict[str, list[str]], outputs: dict[str, Path]) -> None:
    lines = [json.loads(line) for line in (folder / "results/latest/tests.jsonl").read_text().splitlines()]
    for line in lines:
        line["file"] = line["id"].partition("::")[0]
    rows = []
    for suite, files in suites.items():
        own = [line for line in lines if line["suite"] == suite]
        print(f"{suite}: {len(files)} files, {dict(Counter(line['outcome'] for line in own))}")
        for file in files:
            rows += differences(file, script_outcomes(outputs[suite], file), own)
    show(rows, ["Differs", "Test", "python FILE", "npumatrix", "Message"])


def show_costs(theirs: list[Cost], ours: dict[str, list[Cost]]) -> None:
    rows: list[list[object]] = [["python FILE", median(theirs).cpu, median(theirs).wall]]
    for pytest, costs in ours.items():
        ratio = paired_ratio(costs, theirs)
        rows.append([f"npumatrix, {pytest}", median(costs).cpu, median(costs).wall, ratio.cpu, ratio.wall])
    show(rows, [f"Median of {len(theirs)}", "CPU s", "Wall s", "Our CPU ÷ its", "Our wall ÷ its"])


if __name__ == "__main__":
    main()
