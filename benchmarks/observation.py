"""What observing costs, in CPU time of the whole run on the simulator, and whether it changes any outcome.

files   real test files of a torch_npu branch, with `observe` on and off
list    the same small tests with 26 APIs listed, and with 3,300
"""

import argparse
import json
import shutil
import tempfile
from collections import Counter
from pathlib import Path

from measure import NPUMATRIX, cost_of, show
from pairs import branch_of, env_table
from real_files import choose_branch_files

SHORT_LIST, LONG_LIST, TESTS = 26, 3300, 3000
SMALL_TESTS = f"""
import pytest, torch

@pytest.mark.parametrize("number", range({TESTS}))
def test_sin(number):
    x = torch.ones(2).npu()
    torch.testing.assert_close(torch.sin(x).cpu(), x.cpu().sin())
"""
# Prints real names of every kind: functions, classes, methods, properties and constants.
PRINT_NAMES = """
import torch
holders = "torch torch.Tensor torch.nn torch.nn.functional torch.nn.Module torch.linalg torch.special torch.fft"
holders += " torch.optim torch.distributions torch.npu torch.autograd torch.jit torch.fx torch.utils.data torch.nn.init"
holders += " torch.nn.utils torch.cuda torch.fx.Graph torch.fx.Node torch.jit.ScriptModule torch.distributed"
for holder in holders.split():
    for name in dir(eval(holder)):
        if not name.startswith("_"):
            print(f"{holder}.{name}")
"""


def run(folder: Path, matrix: list[str], name: str, *arguments: str) -> tuple[float, dict[str, str]]:
    """Run a matrix, and return its CPU time and each test's outcome. The results are kept under `name`."""
    (folder / "matrix.toml").write_text("\n".join(matrix) + "\n")
    cost = cost_of([*NPUMATRIX, "run", "-j1", *arguments], folder, (0, 1, 3))
    shutil.copytree(folder / "results/latest", folder / name, dirs_exist_ok=True)
    outcomes = {}
    for line in (folder / name / "tests.jsonl").read_text().splitlines():
        test = json.loads(line)
        outcomes[test["id"]] = test["outcome"]
    return cost.cpu, outcomes


def compare_files(folder: Path, options: argparse.Namespace) -> None:
    rows, differences = [], []
    for env in options.envs:
        ref = branch_of(env)
        files = choose_branch_files(options.clone, ref, options.files, options.seed)
        matrix = [*env_table(env), "[source.branch]", f"git = {json.dumps(str(options.clone.resolve()))}"]
        matrix += [f'ref = "{ref}"', "[suite.branch]", 'source = "branch"', f"tests = {json.dumps(files)}"]
        matrix += ['apis = "auto"', 'cwd = "test"', "split = false", "timeout = 300"]
        # Neither side should pay for building the environment or the checkout.
        run(folder, matrix, "warm-up", files[0])
        watched_cpu, watched = run(folder, matrix, f"{env}-on")
        unwatched_cpu, unwatched = run(folder, [*matrix, "observe = false"], f"{env}-off")
        print(f"{env}: {len(files)} files, {dict(Counter(watched.values()))}", flush=True)
        rows.append([env, watched_cpu, unwatched_cpu, watched_cpu / unwatched_cpu])
        for test in watched | unwatched:
            if watched.get(test) != unwatched.get(test):
                differences.append([env, test, watched.get(test), unwatched.get(test)])
    show(rows, ["", "CPU s, observing", "CPU s, not observing", "Ratio"])
    print(f"{len(differences)} outcomes differ")
    if differences:
        show(differences, ["", "Test", "Observing", "Not observing"])


def compare_lists(folder: Path, options: argparse.Namespace) -> None:
    (folder / "tests").mkdir(exist_ok=True)
    (folder / "tests/test_small.py").write_text(SMALL_TESTS)
    matrix = [*env_table(options.env), "[source.s]", 'path = "tests"', "[suite.s]", 'source = "s"', 'tests = ["."]']
    run(folder, matrix, "warm-up", "-k", "2999")
    cost_of([*NPUMATRIX, "shell", options.env, "--", "python", "-c", PRINT_NAMES], folder)
    printed = (folder / "output.log").read_text().splitlines()
    names = list(dict.fromkeys(["torch.sin", *(line for line in printed if line.startswith("torch."))]))
    rows: list[list[object]] = []
    costs = []
    for count in (SHORT_LIST, LONG_LIST):
        cpu, _ = run(folder, [*matrix, f"apis = {json.dumps(names[:count])}"], f"{count}-apis")
        costs.append(cpu)
        rows.append([len(names[:count]), cpu, cpu / costs[0]])
    show(rows, ["APIs listed", f"CPU s for {TESTS} tests", "Ratio"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--keep", type=Path, help="work here, and keep the results")
    comparisons = parser.add_subparsers(required=True)
    files = comparisons.add_parser("files")
    files.add_argument("clone", type=Path, help="a clone of Ascend/pytorch")
    files.add_argument("--envs", nargs="+", default=["2.7.1", "2.12.0rc1"])
    files.add_argument("--files", type=int, default=50, help="for each environment")
    files.add_argument("--seed", type=int, default=1)
    files.set_defaults(compare=compare_files)
    lists = comparisons.add_parser("list")
    lists.add_argument("--env", default="2.7.1")
    lists.set_defaults(compare=compare_lists)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = (options.keep or Path(temporary)).resolve()
        folder.mkdir(exist_ok=True)
        options.compare(folder, options)


if __name__ == "__main__":
    main()
