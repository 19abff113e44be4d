"""Holds the value check against faults that are planted in the simulator, on real test files.

1. It runs the files with and without the check, for the cells and for the CPU time.
2. It runs each green or unchecked cell's tests with a `wrong` fault in that API's own operator.
3. It runs the files with the commonest input builders raising, and looks for an API that fails and was not called.

This says nothing about real hardware.
"""

import argparse
import json
import math
import re
import shutil
import sys
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from measure import NPUMATRIX, cost_of, show
from npumatrix.subjects import inference
from pairs import branch_of, env_table
from real_files import git, is_fit, shuffled_files

# Users cannot turn the check off, so the run to compare with does it from within.
WITHOUT_CHECK = [
    sys.executable,
    "-c",
    "import runpy; from npumatrix.execute.value_check import ValueCheck; "
    "ValueCheck._is_wanted = property(lambda _: False, lambda *_: None); "
    "runpy.run_module('npumatrix', run_name='__main__')",
]
LIST_OPERATORS = "import sys, torch; print(*torch._C._dispatch_get_all_op_names(), file=open(sys.argv[1], 'w'))"
# The namespaces whose APIs are named after an operator, each with what that operator's name starts with.
OPERATOR_PREFIXES = {
    **dict.fromkeys(["torch", "torch.Tensor", "torch.nn", "torch.nn.functional", "torch._C._nn"], ""),
    **{f"torch.{name}": name for name in ("linalg", "fft", "special")},
}
BUILDERS = """arange eye full linspace logspace normal_ ones ones_like rand rand_like randint randn randn_like randperm
uniform_ zeros zeros_like fill_ full_like"""
LARGEST_OPERATOR_FILE = 4000
# Some of op-plugin's tensors fill a chip. Their time would be the same on both sides, and so hide the check's.
MOST_ELEMENTS = 1_000_000
SHAPE = re.compile(rb"[(\[]((?:\d+,\s*)*\d+),?[)\]]")
# It multiplies matrices of 10,000 by 10,000.
TOO_SLOW = ("test/test_matmul_npu.py",)
MOST_SURVIVING, MOST_MISJUDGED = 0.02, 0.05

Line = dict[str, Any]


@dataclass
class Trial:
    """One cell, and what a fault in its operator did to the tests that had passed."""

    api: str
    operator: str
    # "unchecked" or, for a green cell, why it is: "checked", "unspecified" or "exempt".
    reading: str
    tests: list[str]
    was_reached: bool = False
    was_caught: bool = False


def choose_files(options: argparse.Namespace, env: str, operators: dict[str, str]) -> dict[str, bytes]:
    """Return seeded short files of the branch's test/nn, of the rest of its test/, and of op-plugin's operators."""
    groups = [
        (options.clone, branch_of(env), "test/nn", r"/test_\w+\.py$", options.nn_files),
        (options.clone, branch_of(env), "test", r"^test/test_\w+\.py$", options.other_files),
        (options.op_plugin, "HEAD", "test/test_base_ops", r"/test_(?!npu_)\w+\.py$", options.operator_files),
    ]
    chosen = {}
    for clone, ref, folder, pattern, count in groups:
        wanted = len(chosen) + count
        for name in shuffled_files(clone, ref, folder, pattern, options.seed):
            if len(chosen) == wanted:
                break
            text = git(clone, "show", f"{ref}:{name}")
            if not is_fit(name, text) or name in TOO_SLOW:
                continue
            if clone == options.clone or is_quick_and_about_an_operator(name, text, operators):
                chosen[name] = text
    return chosen


def is_quick_and_about_an_operator(name: str, text: bytes, operators: dict[str, str]) -> bool:
    """Many of op-plugin's files are about torch_npu's own operators, which the simulator lacks."""
    sizes = [math.prod(map(int, shape.split(b","))) for shape in SHAPE.findall(text)]
    if len(text) > LARGEST_OPERATOR_FILE or max(sizes, default=0) > MOST_ELEMENTS:
        return False
    return any(own_operator(api, operators) for api in inference.infer(text, name))


def write_project(folder: Path, env: str, files: dict[str, bytes], tests: list[str], *more: str) -> Path:
    for name, text in files.items():
        (folder / "src" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "src" / name).write_bytes(text)
    suite = ["[suite.real]", 'source = "real"', f"tests = {json.dumps(tests)}", "requirements = []"]
    lines = [*env_table(env), "[source.real]", 'path = "src"', *suite, "split = false", *more]
    (folder / "matrix.toml").write_text("\n".join(lines) + "\n")
    return folder


def run(folder: Path, command: list[str] = NPUMATRIX, **variables: str) -> float:
    return cost_of([*command, "run", "-j1"], folder, (0, 1, 3), **variables).cpu


def results_in(folder: Path) -> tuple[list[Line], list[Line]]:
    """Return the cells and the tests of the latest run."""
    results = folder / "results/latest"
    tests = [json.loads(line) for line in (results / "tests.jsonl").read_text().splitlines()]
    return json.loads((results / "report.json").read_text())["cells"], tests


def spelling(name: str) -> str:
    return name if name.startswith("__") else name.replace("_", "").lower()


def list_operators(folder: Path, env: str) -> dict[str, str]:
    """Return the pair's aten operators by their spelling. This also builds the environment and the simulator."""
    listing = folder / "operators.txt"
    write_project(folder, env, {"test_none.py": b""}, ["."])
    cost_of([*NPUMATRIX, "shell", env, "--", "python", "-c", LIST_OPERATORS, listing], folder)
    names = set(re.findall(r"aten::(\w+)", listing.read_text()))
    # Where several share a spelling, the one with the fewest underscores is the public one.
    return {spelling(name): name for name in sorted(names, key=lambda name: (-len(name), name))}


def own_operator(api: str, operators: dict[str, str]) -> str | None:
    """Go by the API's name alone, so that nothing is taken from the check that is being measured."""
    namespace, _, name = api.rpartition(".")
    if namespace not in OPERATOR_PREFIXES:
        return None
    word = OPERATOR_PREFIXES[namespace] + spelling(name)
    guesses = [word, f"{word}loss", re.sub(r"\dd$", "", word)]
    operator = next((operators[guess] for guess in guesses if guess in operators), None)
    # The simulator itself allocates and moves tensors with these.
    return None if operator in ("empty", "empty_strided", "is_pinned", "to") else operator


def plan_trials(cells: list[Line], tests: list[Line], operators: dict[str, str]) -> list[Trial]:
    passed: dict[str, list[Line]] = defaultdict(list)
    for test in tests:
        if test["outcome"] == "passed":
            for api in test["apis"]:
                passed[api].append(test)
    trials = []
    for cell in cells:
        api = cell["api"]
        operator = own_operator(api, operators)
        if not operator or not (cell["status"] == "pass" or cell["proof"] == "unchecked"):
            continue
        findings = {test.get("checks", {}).get(api) for test in passed[api]}
        reading = "unchecked" if cell["status"] != "pass" else "checked" if "noticed" in findings else "exempt"
        if reading == "exempt" and "unspecified" in findings:
            reading = "unspecified"
        trials.append(Trial(api, operator, reading, [test["id"] for test in passed[api]]))
    return trials


def plant_wrong_results(folder: Path, env: str, files: dict[str, bytes], trials: list[Trial]) -> None:
    """Run each test once for each operator that it is about. One run gives every test its next operator."""
    waiting: dict[str, set[str]] = defaultdict(set)
    for trial in trials:
        for test in trial.tests:
            waiting[test].add(trial.operator)
    log = folder / "reached.log"
    failed: set[tuple[str, str]] = set()
    while planted := {test: operators.pop() for test, operators in waiting.items() if operators}:
        faults = json.dumps({test: f"{operator}=wrong" for test, operator in planted.items()})
        write_project(folder, env, files | {"faults.json": faults.encode()}, list(planted), "observe = false")
        shutil.copy(Path(__file__).with_name("planting") / "conftest.py", folder / "src")
        run(folder, NPUMATRIX_SIM_FAULT_LOG=str(log))
        for line in results_in(folder)[1]:
            if line["id"] in planted and line["outcome"] in ("failed", "error", "crashed", "timeout"):
                failed.add((line["id"], planted[line["id"]]))
    reached = {(test, operator) for operator, test in re.findall(r"(\w+)=wrong\t(.*) \(\w+\)", log.read_text())}
    for trial in trials:
        own = {(test, trial.operator) for test in trial.tests}
        trial.was_reached, trial.was_caught = bool(own & reached), bool(own & reached & failed)


def break_builders(folder: Path, env: str, files: dict[str, bytes]) -> list[str]:
    """Return the APIs that fail without having been called, when the ten commonest builders raise on the device."""
    pattern = re.compile(rf"\.({'|'.join(BUILDERS.split())})\(".encode())
    used = {name: {builder.decode() for builder in pattern.findall(text)} for name, text in files.items()}
    counts = Counter(builder for builders in used.values() for builder in sorted(builders))
    builders = [builder for builder, _ in counts.most_common(10)]
    # A builder's fault is met only on the device, and op-plugin's files build on the CPU.
    affected = [name for name in files if used[name].intersection(builders) and "test_base_ops" not in name]
    write_project(folder, env, files, affected, 'apis = "auto"')
    run(folder, NPUMATRIX_SIM_FAULTS=",".join(f"{builder}=raises" for builder in builders))
    cells, tests = results_in(folder)
    failures = [test for test in tests if test["outcome"] in ("failed", "error", "crashed")]
    called = {api for test in failures for api in test["apis"] if got_as_far_as(api, test)}
    failing = [cell["api"] for cell in cells if cell["status"] == "fail" and not cell["api"].endswith(".py")]
    print(f"With {', '.join(builders)} raising, {len(failures)} tests and {len(failing)} APIs fail.")
    return [api for api in failing if api not in called]


def got_as_far_as(api: str, failure: Line) -> bool:
    """Whether a test that a builder's fault has ended had put an API to work on the device."""
    if "as NPUMATRIX_SIM_FAULTS asks" not in failure["message"]:
        return True  # It fails without the fault too.
    call = failure.get("calls", {}).get(api, {})
    return bool(call.get("raised_on")) or "device" in call.get("returned_on", ())


def measure(folder: Path, env: str, options: argparse.Namespace) -> list[str]:
    """Print one pair's figures, and return the targets that they miss."""
    operators = list_operators(folder, env)
    files = choose_files(options, env, operators)
    sound = write_project(folder / "sound", env, files, list(files), 'apis = "auto"')
    # This also compiles the modules that the files import, which the timed runs then find.
    blamed = break_builders(folder / "builders", env, files)
    with_check = run(sound)
    cells, tests = results_in(sound)
    without_check = run(sound, WITHOUT_CHECK)
    trials = plan_trials(cells, tests, operators)
    plant_wrong_results(folder / "wrong", env, files, trials)

    trials = [trial for trial in trials if trial.was_reached]
    green = [trial for trial in trials if trial.reading in ("checked", "exempt")]
    unchecked = [trial for trial in trials if trial.reading == "unchecked"]
    survivors = [trial.api for trial in green if not trial.was_caught]
    misjudged = [trial.api for trial in unchecked if trial.was_caught]
    unspecified = [trial.api for trial in trials if trial.reading == "unspecified"]
    print(f"{env}: {len(files)} files, {len(tests)} tests, {len(cells)} cells, {len(trials)} reached by their fault")
    rows: list[list[object]] = [
        ["Green cells that survive their fault", f"{len(survivors)} of {len(green)}", " ".join(survivors)],
        ["Unchecked cells that catch it", f"{len(misjudged)} of {len(unchecked)}", " ".join(misjudged)],
        ["Green cells with unspecified values", len(unspecified), " ".join(unspecified)],
        ["APIs that fail and were not called", len(blamed), " ".join(blamed)],
        ["CPU seconds with the check, and without", f"{with_check:.0f}, {without_check:.0f}", ""],
        ["CPU time that the check adds", f"{with_check / without_check - 1:.1%}", ""],
    ]
    show(rows, [env, "Measured", "APIs"])
    missed = {
        "too many green cells survive": len(survivors) > MOST_SURVIVING * len(green),
        "too many unchecked cells catch their fault": len(misjudged) > MOST_MISJUDGED * len(unchecked),
        "an API fails that was not called": bool(blamed),
    }
    return [f"{env}: {target}" for target, is_missed in missed.items() if is_missed]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path, help="a clone of Ascend/pytorch")
    parser.add_argument("op_plugin", type=Path, help="a clone of Ascend/op-plugin")
    parser.add_argument("--envs", nargs="+", default=["2.7.1", "2.12.0rc1"])
    parser.add_argument("--nn-files", type=int, default=30)
    parser.add_argument("--other-files", type=int, default=10)
    parser.add_argument("--operator-files", type=int, default=110)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--keep", type=Path, help="work in this new folder, and keep the results")
    options = parser.parse_args()
    missed = []
    with tempfile.TemporaryDirectory() as temporary:
        for env in options.envs:
            missed += measure((options.keep or Path(temporary)).resolve() / env, env, options)
    if missed:
        sys.exit("\n".join(missed))


if __name__ == "__main__":
    main()
