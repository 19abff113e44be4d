"""Plants failures of every origin in real test files on the simulator, and counts the origins that `triage` gets right.

A device fault is planted in the operator of one of op-plugin's files. Every other failure is a statement that is put at
the top of a passing test of torch_npu's. The statements of `test`, `patch`, `order` and `flaky` are the same, so only
an experiment can tell those apart. Then one of 50 commits breaks a patch. This says nothing about real hardware.
"""

import argparse
import ast
import difflib
import json
import random
import re
import subprocess
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from measure import NPUMATRIX, cost_of, show
from pairs import branch_of, env_table
from real_files import git, is_fit, shuffled_files

COUNTS = {"device": 24, "test": 14, "patch": 14, "order": 10, "flaky": 10}
COUNTS |= {"environment": 8, "wheel": 8, "limit": 8, "aftermath": 4}
# Each has a file of its own in op-plugin, and no other test is likely to use it.
OPERATORS = """acos acosh asin asinh atan atanh ceil cumprod erf erfc erfinv flip frac hardshrink hardsigmoid log1p
logaddexp logit mish roll sign silu sinc sinh softplus softshrink tan tril triu trunc xlogy"""
KINDS = ("wrong", "wrong", "wrong", "raises", "crash", "late")
MOST_TESTS_OF_AN_OPERATOR = 2
LEAST_TESTS_IN_FILE, MOST_TESTS_IN_FILE = 8, 30
# Each fails if `{bad}` is true, and computes on the device first.
MISTAKES = (
    "torch.testing.assert_close(torch.ones(3).npu().mul(2).cpu(), torch.full((3,), 3.0 if {bad} else 2.0))",
    "assert torch.ones(2, 2).npu().sum().item() == (5 if {bad} else 4)",
    "torch.ones(6).npu().add(1).view(4 if {bad} else 3, 2)",
    "dict(total=torch.ones(2).npu().sum())['totl' if {bad} else 'total']",
)
BY_TEXT = {
    "environment": ("import einops_{n}", "__import__('ctypes').CDLL('libmissing{n}.so')", "open('data/absent{n}.bin')"),
    "wheel": ("__import__('torch_npu').npu_newer_{n}()", "torch.ops.npu.npu_newer_{n}()", "import torch_npu.newer{n}"),
    "limit": (
        "torch.ones([1] * 9).npu().abs()",
        "torch.ones(2, dtype=torch.complex64).npu().sigmoid().floor_divide(2)",
    ),
    # npumatrix replaces a process whose device has failed, so only the words of a real chip's log can stand for this.
    "aftermath": ("raise RuntimeError('SUSPECT REMOTE ERROR')",),
}
# It fails in the run, and then as often as a coin shows heads, or never again.
CHANCES = (
    "not os.path.exists({mark!r}) and open({mark!r}, 'w') or os.urandom(1)[0] < 128",
    "not os.path.exists({mark!r}) and open({mark!r}, 'w')",
)
COMMITS = 50

Line = dict[str, Any]


@dataclass(frozen=True)
class Plant:
    origin: str
    # The operator, the patch or the earlier test.
    culprit: str = ""


def choose_files(options: argparse.Namespace) -> dict[str, str]:
    files = {}
    branch = branch_of(options.env)
    for name in shuffled_files(options.clone, branch, "test", r"^test/(nn/|npu/)?test_\w+\.py$", options.seed):
        text = git(options.clone, "show", f"{branch}:{name}")
        if is_fit(name, text) and LEAST_TESTS_IN_FILE <= text.count(b"    def test") <= MOST_TESTS_IN_FILE:
            files[name] = text.decode()
        if len(files) == options.files:
            break
    for operator in random.Random(options.seed).sample(OPERATORS.split(), options.operators):
        text = git(options.op_plugin, "show", f"HEAD:test/test_base_ops/test_{operator}.py")
        files[f"test/ops/test_{operator}.py"] = text.decode()
    return files


def commit(folder: Path, files: dict[str, str], subject: str) -> str:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    who = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid"]
    for command in (["init", "-q"], ["add", "-A"], [*who, "commit", "-qm", subject]):
        subprocess.run(["git", "-C", folder, *command], check=True)
    return git(folder, "rev-parse", "HEAD").decode().strip()


def write_matrix(folder: Path, env: str, tests: list[str]) -> None:
    lines = [*env_table(env), "[source.up]", 'git = "up"', "[source.branch]", 'git = "branch"']
    lines += ["[patches.ours]", 'from = "branch:patches"', 'to = "up"', "optional = true"]
    lines += ["[suite.real]", 'source = "up"', 'patches = ["ours"]', "requirements = []", "split = false"]
    (folder / "matrix.toml").write_text("\n".join([*lines, f"tests = {json.dumps(tests)}", ""]))


def results_in(folder: Path) -> tuple[dict[str, Line], dict[str, Line]]:
    """Return the latest run's tests and causes, by their ids."""
    results = folder / "results/latest"
    tests = map(json.loads, (results / "tests.jsonl").read_text().splitlines())
    causes = json.loads((results / "report.json").read_text())["causes"]
    return {test["id"]: test for test in tests}, {cause["id"]: cause for cause in causes}


def with_statements(text: str, statements: dict[str, str]) -> str:
    """Return a file in which the methods of these test ids begin with these statements."""
    lines = text.splitlines(keepends=True)
    by_name = {tuple(test.split("::")[1:]): statement for test, statement in statements.items()}
    for owner in (node for node in ast.parse(text).body if isinstance(node, ast.ClassDef)):
        for method in (node for node in owner.body if isinstance(node, ast.FunctionDef)):
            if statement := by_name.get((owner.name, method.name)):
                first = method.body[0]
                line = min(node.lineno for node in [first, *getattr(first, "decorator_list", [])])
                # Under other names, since a local import would hide the file's own from the rest of the test.
                own = re.sub(r"(?<![\w.'])(torch|os)\.", r"__import__('\1').", statement)
                lines[line - 1] = f"{' ' * first.col_offset}{own}\n{lines[line - 1]}"
    return "".join(lines)


def patch_for(name: str, before: str, after: str) -> dict[str, str]:
    """As torch_npu's do, it begins with a hunk that imports torch_npu."""
    lines = difflib.unified_diff(
        before.splitlines(True), f"import torch_npu\n{after}".splitlines(True), f"a/{name}", f"b/{name}", n=1
    )
    ended = (line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)
    return {f"patches/{name}.patch": "".join(ended)}


def plant(folder: Path, files: dict[str, str], passing: list[str], chance: random.Random) -> dict[str, Plant]:
    """Commit the files with failures of every origin but `device`, and return what each test has been given."""
    # A generated test has no method of its own.
    free = [test for test in passing if f"def {test.rpartition('::')[2]}(" in files[test.partition("::")[0]]]
    free = [test for test in free if not test.startswith("test/ops/")]
    in_files: dict[str, dict[str, str]] = defaultdict(dict)
    in_patches: dict[str, dict[str, str]] = defaultdict(dict)
    plants = {}
    origins = [origin for origin, count in COUNTS.items() if origin != "device" for _ in range(count)]
    for number, origin in enumerate(sorted(origins, key="order".__ne__)):
        mistake, culprit = chance.choice(MISTAKES), ""
        if origin == "order":
            pairs = [(one, other) for at, one in enumerate(free) for other in free[at + 1 :] if same_file(one, other)]
            culprit, test = chance.choice(pairs)
            free.remove(culprit)
            in_files[culprit.partition("::")[0]][culprit] = f"torch.left_behind_{number} = True"
            statement = mistake.format(bad=f"hasattr(__import__('torch'), 'left_behind_{number}')")
        else:
            test = chance.choice(free)
            luck = chance.choice(CHANCES).format(mark=str(folder / f"ran-{number}"))
            statement = mistake.format(bad=f"({luck})" if origin == "flaky" else "True")
        if origin in BY_TEXT:
            statement = chance.choice(BY_TEXT[origin]).format(n=number)
        free.remove(test)
        file = test.partition("::")[0]
        (in_patches if origin == "patch" else in_files)[file][test] = statement
        plants[test] = Plant(origin, f"patches/{file}.patch" if origin == "patch" else culprit)

    upstream = {name: with_statements(text, in_files[name]) for name, text in files.items()}
    commit(folder / "up", upstream, "Plant failures")
    patches: dict[str, str] = {}
    for name in filter(lambda name: not name.startswith("test/ops/"), files):
        patches |= patch_for(name, upstream[name], with_statements(upstream[name], in_patches[name]))
    commit(folder / "branch", patches, "Plant failures")
    return plants


def same_file(one: str, other: str) -> bool:
    return one.partition("::")[0] == other.partition("::")[0]


def measure_origins(folder: Path, options: argparse.Namespace, files: dict[str, str], passing: list[str]) -> None:
    chance = random.Random(options.seed)
    plants = plant(folder, files, passing, chance)
    by_operator: dict[str, list[str]] = defaultdict(list)
    for test in passing:
        if found := re.match(r"test/ops/test_(\w+)\.py", test):
            by_operator[found[1]].append(test)
    of_operators = {test: name for name, own in by_operator.items() for test in own[:MOST_TESTS_OF_AN_OPERATOR]}
    faults = ",".join(f"{operator}={chance.choice(KINDS)}" for operator in by_operator)
    write_matrix(folder, options.env, [*(test for test in passing if not test.startswith("test/ops/")), *of_operators])
    run = cost_of([*NPUMATRIX, "run", "-j", options.jobs], folder, (1, 3), NPUMATRIX_SIM_FAULTS=faults)

    # With no run before it, triage looks for no commits.
    for earlier in sorted((folder / "results").glob("2*"))[:-1]:
        earlier.rename(folder / earlier.name)
    triage = cost_of([*NPUMATRIX, "triage", "-j", options.jobs, "--budget", "2h"], folder, (1, 3))
    tests, causes = results_in(folder)
    reached = [test for test in of_operators if tests[test].get("cause")][: COUNTS["device"]]
    plants |= {test: Plant("device", f"aten::{of_operators[test]}") for test in reached}

    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for test, planted in plants.items():
        cause = causes.get(tests[test].get("cause"), {"origin": "no failure"})
        culprit = cause.get("operator") or cause.get("patch") or cause.get("after")
        reading = "right" if cause["origin"] == planted.origin else "wrong"
        counts[planted.origin][cause["origin"] if cause["origin"] in ("unknown", "no failure") else reading] += 1
        counts[planted.origin]["culprit named"] += bool(planted.culprit) and culprit == planted.culprit
        if reading == "wrong" or (planted.culprit and culprit != planted.culprit):
            print(f"{test}: {planted}, read as {cause['origin']} {culprit or ''}")
    columns = ["right", "wrong", "unknown", "no failure", "culprit named"]
    counts["all"] = sum(counts.values(), Counter())
    show([[origin, *(own[column] for column in columns)] for origin, own in counts.items()], ["Planted", *columns])
    print(f"The run took {run.cpu:.0f} CPU seconds, and triage {triage.cpu:.0f}.")


def measure_commit(folder: Path, options: argparse.Namespace, files: dict[str, str], test: str) -> None:
    """Every commit changes the patch of the test's own file, so that nothing but experiments can tell them apart."""
    name = test.partition("::")[0]
    commit(folder / "up", {name: files[name]}, "Add a test")
    commit(folder / "branch", patch_for(name, files[name], files[name]), "Add its patch")
    write_matrix(folder, options.env, [test])
    cost_of([*NPUMATRIX, "run"], folder)
    bad, commits = random.Random(options.seed).randrange(COMMITS), []
    for number in range(COMMITS):
        patched = with_statements(files[name], {test: MISTAKES[0].format(bad=f"{number} >= {bad}")})
        commits.append(commit(folder / "branch", patch_for(name, files[name], patched), f"Change {number}"))
    cost = cost_of([*NPUMATRIX, "run", "--triage", "--budget", "1h"], folder, (1,))
    (cause,) = results_in(folder)[1].values()
    verdict = "named" if cause["commit"] == commits[bad] else f"NOT named ({cause['commit']})"
    print(f"Commit {bad + 1} of {COMMITS} was bad, and is {verdict}, in {cost.cpu:.0f} CPU seconds with the run.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path, help="a clone of Ascend/pytorch")
    parser.add_argument("op_plugin", type=Path, help="a clone of Ascend/op-plugin")
    parser.add_argument("--env", default="2.7.1")
    parser.add_argument("--files", type=int, default=14)
    parser.add_argument("--operators", type=int, default=22)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", default="2")
    parser.add_argument("--keep", type=Path, help="work in this new folder, and keep the results")
    options = parser.parse_args()
    files = choose_files(options)
    with tempfile.TemporaryDirectory() as temporary:
        top = (options.keep or Path(temporary)).resolve()
        folder = top / "origins"
        commit(folder / "up", files, "Add the tests")
        commit(folder / "branch", {"README": ""}, "Begin")
        write_matrix(folder, options.env, ["test"])
        cost_of([*NPUMATRIX, "run", "-j", options.jobs], folder, (0, 1, 3))
        journal = map(json.loads, (folder / "results/latest/journal.jsonl").read_text().splitlines())
        passing = [line["id"] for line in journal if line["event"] == "result" and line["outcome"] == "passed"]
        measure_origins(folder, options, files, passing)
        plain = (test for test in passing if f"def {test.rpartition('::')[2]}(" in files[test.partition("::")[0]])
        measure_commit(top / "commit", options, files, next(plain))


if __name__ == "__main__":
    main()
