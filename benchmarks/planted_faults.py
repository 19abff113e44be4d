"""Plants seeded faults in the simulator, under tests of the APIs concerned, and checks where each one lands.

No fault may read as a proven pass, and no test that did not reach a fault may be blamed. The simulator's own log says
which test reached which fault. This says nothing about real hardware.
"""

import argparse
import json
import random
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from measure import NPUMATRIX, cost_of, show
from pairs import env_table

UNARY = """abs acos acosh asin asinh atan atanh ceil cos cosh erf erfc exp exp2 expm1 floor log log10 log1p log2 neg
reciprocal relu round rsqrt sigmoid sign sin sinh sqrt tan tanh trunc mean prod sum lgamma digamma"""
BINARY = "add atan2 div fmod maximum minimum mm mul pow remainder sub logaddexp"
# Each operator of torch, and the arguments that its tests give it.
OPERATORS = {
    **dict.fromkeys(UNARY.split(), "x"),
    **dict.fromkeys(BINARY.split(), "x, x / 2"),
    **dict.fromkeys(["cumsum", "cumprod", "amax", "amin"], "x, 0"),
    "acosh": "x + 1",
    "floor": "x + 1",
    "round": "x + 1",
    "trunc": "x + 1",
}
DTYPES = ("float32", "float16")
# How a test treats its operator's result. Each style goes with the faults that such a test can meet.
STYLES = {
    "compares": "torch.testing.assert_close(call(on_device).cpu(), call(on_cpu), atol=0.01, rtol=0.01)",
    "never-reads": "assert call(on_device).device.type == 'npu'",
    "tolerates": "with contextlib.suppress(RuntimeError): call(on_device)",
}
KINDS = {
    "wrong": ["compares"],
    "raises": ["compares", "never-reads", "tolerates"],
    "crash": ["compares", "never-reads"],
    "hang": ["compares", "never-reads"],
    "late": ["compares", "never-reads"],
}
# npumatrix gives up on a file after five timeouts, and a fault may hang both of its operator's tests.
MOST_HANGS_IN_A_FILE = 2
FAULTS_IN_A_RUN = 40

TEST = """
@pytest.mark.parametrize("dtype", {dtypes})
def test_{operator}(dtype):
    x = torch.tensor([[0.25, 0.5], [0.625, 0.75]], dtype=getattr(torch, dtype))
    on_cpu = [{arguments}]
    on_device = [value.npu() if torch.is_tensor(value) else value for value in on_cpu]
    def call(arguments): return torch.{operator}(*arguments)
    {check}
"""


@dataclass(frozen=True)
class Fault:
    operator: str
    kind: str
    # Empty for every dtype.
    dtype: str
    style: str

    @property
    def entry(self) -> str:
        if self.dtype:
            return f"{self.operator}:{self.dtype}={self.kind}"
        return f"{self.operator}={self.kind}"


@dataclass(frozen=True)
class Findings:
    # How each fault's cell read, such as "fail" or "raises".
    readings: dict[Fault, str]
    innocent_tests: int
    mistakes: list[str]


def draw_faults(count: int, chance: random.Random) -> list[Fault]:
    """Return faults of each kind in turn, each in an operator of its own."""
    faults = []
    for number, operator in enumerate(chance.sample(sorted(OPERATORS), count)):
        kind = list(KINDS)[number % len(KINDS)]
        style = chance.choice(KINDS[kind])
        # If one dtype raised and was tolerated, the other would rightly prove the API.
        dtype = "" if style == "tolerates" else chance.choice(["", *DTYPES, *DTYPES])
        faults.append(Fault(operator, kind, dtype, style))
    return faults


def write_tests(folder: Path, faults: list[Fault], chance: random.Random) -> None:
    """Write a test of every operator, so that faulty and sound ones follow each other in the same process."""
    planted = {fault.operator: fault for fault in faults}
    operators = chance.sample(sorted(OPERATORS), len(OPERATORS))
    files, hangs = [""], 0
    for operator in operators:
        fault = planted.get(operator)
        style = fault.style if fault else chance.choice(["compares", "never-reads"])
        files[-1] += TEST.format(operator=operator, dtypes=DTYPES, arguments=OPERATORS[operator], check=STYLES[style])
        hangs += fault is not None and fault.kind == "hang"
        # A late error in a file's last test is the easiest to lose.
        ends_on_late_error = fault is not None and fault.kind == "late" and chance.random() < 0.25
        if hangs == MOST_HANGS_IN_A_FILE or ends_on_late_error:
            files.append("")
            hangs = 0
    (folder / "tests").mkdir(parents=True)
    for number, text in enumerate(filter(None, files)):
        (folder / f"tests/test_part{number}.py").write_text("import contextlib, pytest, torch\n" + text)


def write_matrix(folder: Path, env: str, timeout: int) -> None:
    lines = env_table(env)
    lines += ["[source.planted]", 'path = "tests"', "[suite.planted]", 'source = "planted"', 'tests = ["."]']
    lines += [f"apis = {json.dumps([f'torch.{operator}' for operator in OPERATORS])}", f"timeout = {timeout}"]
    (folder / "matrix.toml").write_text("\n".join(lines) + "\n")


def run(folder: Path, faults: list[Fault], chance: random.Random, env: str, timeout: int) -> Findings:
    write_tests(folder, faults, chance)
    write_matrix(folder, env, timeout)
    log = folder / "reached.log"
    log.touch()
    planted = ",".join(fault.entry for fault in faults)
    command = [*NPUMATRIX, "run", "-j1"]
    cost_of(command, folder, (0, 1), NPUMATRIX_SIM_FAULTS=planted, NPUMATRIX_SIM_FAULT_LOG=str(log))
    return check(folder / "results/latest", faults, log.read_text())


def check(results: Path, faults: list[Fault], log: str) -> Findings:
    """Compare a run's results with the simulator's log of the faults that each test reached."""
    reached_entries, reaching_tests = set(), set()
    for line in log.splitlines():
        entry, _, test = line.partition("\t")
        reached_entries.add(entry)
        reaching_tests.add(test.rpartition(" (")[0].rpartition("::")[2])

    cells = {cell["api"]: cell for cell in json.loads((results / "report.json").read_text())["cells"]}
    readings, mistakes = {}, []
    for fault in faults:
        cell = cells.pop(f"torch.{fault.operator}")
        readings[fault] = cell["label"]
        if fault.entry not in reached_entries:
            mistakes.append(f"no test reached {fault.entry}")
        if cell["status"] == "pass":
            mistakes.append(f"{fault.entry} reads as a proven pass")
    for api, cell in cells.items():
        if cell["status"] in ("fail", "error"):
            mistakes.append(f"{api} has no fault, and reads as {cell['status']}")

    innocent_tests = 0
    for line in (results / "tests.jsonl").read_text().splitlines():
        test = json.loads(line)
        if test["id"].rpartition("::")[2] in reaching_tests:
            continue
        innocent_tests += 1
        if test["outcome"] != "passed":
            mistakes.append(f"{test['id']} reached no fault, and reads as {test['outcome']}")
    return Findings(readings, innocent_tests, mistakes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--envs", nargs="+", default=["2.7.1", "2.12.0rc1"], help="the runs take these in turn")
    parser.add_argument("--timeout", type=int, default=10, help="the seconds after which a test counts as hung")
    parser.add_argument("--keep", type=Path, help="work in this new folder, and keep the results")
    options = parser.parse_args()
    chance = random.Random(options.seed)
    readings: Counter[tuple[str, str]] = Counter()
    innocent_tests, mistakes = 0, []
    with tempfile.TemporaryDirectory() as temporary:
        for number, planted in enumerate(range(0, options.faults, FAULTS_IN_A_RUN)):
            faults = draw_faults(min(FAULTS_IN_A_RUN, options.faults - planted), chance)
            folder = (options.keep or Path(temporary)).resolve() / f"run-{number}"
            findings = run(folder, faults, chance, options.envs[number % len(options.envs)], options.timeout)
            readings.update((fault.kind, reading) for fault, reading in findings.readings.items())
            innocent_tests += findings.innocent_tests
            mistakes += findings.mistakes
    show([[*pair, count] for pair, count in sorted(readings.items())], ["Fault", "Its API's cell", "Count"])
    print(f"{options.faults} faults, {innocent_tests} tests that reached none, {len(mistakes)} mistakes")
    if mistakes:
        sys.exit("\n".join(mistakes))


if __name__ == "__main__":
    main()
