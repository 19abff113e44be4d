"""Three costs of running a real branch with release.toml on the simulator. This says nothing about real hardware.

split: 3,000 tests of the patched test_ops.py in 8 parts, against one `python FILE` that selects the same tests.
edit:  a run of one patched file after its patch was edited, against the same run with no edit.
chips: how much of the time for which 8 chips are held is spent in tests, for a seeded sample of the branch's files.
"""

import argparse
import json
import random
import re
import subprocess
import tempfile
from pathlib import Path

import msgspec

from measure import NPUMATRIX, ROOT, Cost, cost_of, median, paired_ratio, show
from npumatrix.plan import past
from npumatrix.store.run import Run

BRANCH = "v2.7.1"
TEST_FILE = re.compile(r"(test/(?:.+/)?test_\w+\.py)|test_upstream/(test/(?:.+/)?test_\w+\.py)\.patch")
PARTS = 8
# They make about 3,000 tests, which are among the file's quickest. So the cost of starting a part counts for much.
FUNCTIONS = {
    "TestCommon::test_compare_cpu": "PRIVATEUSE1",
    "TestCommon::test_errors": "PRIVATEUSE1",
    "TestCommon::test_meta_consistency_out_dtype_mismatch": "PRIVATEUSE1",
    "TestCommon::test_non_standard_bool_values": "PRIVATEUSE1",
    "TestCommon::test_out_requires_grad_error": "PRIVATEUSE1",
    "TestCommon::test_promotes_int_to_float": "PRIVATEUSE1",
    "TestCommon::test_python_ref_errors": "PRIVATEUSE1",
    "TestRefsOpsInfo::test_refs_are_in_decomp_table": "CPU",
}
ENDINGS = (0, 1, 3)
EDITED = "test/test_complex.py"
ROUNDS = 3


class Bench:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.folder, self.start_in = options, folder, folder
        sources = [f"--source=torch_npu={options.clone.resolve()}", f"--source=pytorch={options.pytorch.resolve()}"]
        self._common = [f"--config={ROOT / 'release.toml'}", "--device=sim", *sources]

    def run(self, *words: str) -> Cost:
        command = [*NPUMATRIX, "run", *self._common, "--env=2.7.1", f"--results={self.folder / 'results'}", *words]
        return cost_of(["env", f"--chdir={self.start_in}", *command], self.folder, ENDINGS)

    def shell(self, script: str) -> Cost:
        command = [*NPUMATRIX, "shell", *self._common, "2.7.1", "--suite=patched", "--", "sh", "-c", script]
        return cost_of(command, self.folder, ENDINGS)

    @property
    def latest(self) -> Path:
        return self.folder / "results/latest"


def split(bench: Bench) -> None:
    words = "--suite=patched", f"-j{bench.options.jobs}", *(f"test/test_ops.py::{name}" for name in FUNCTIONS)
    # A short first night finds the tests. The second divides them as if the first had, and is the one that counts.
    bench.run("--budget=60s", *words)
    first = Run.load(bench.latest)
    (state,) = first.files.values()
    tests = state.collections[0].tests
    division = {past.choice_of_tests(state.unit, first.header.selection): tests[:: -(-len(tests) // PARTS)]}
    remembered = past.FilePast(content=state.unit.content, divisions=division)
    (bench.latest / "next-run.json").write_bytes(msgspec.json.encode([(state.unit.key, remembered)]))
    ours = bench.run(*words)
    report = json.loads((bench.latest / "report.json").read_text())
    print(f"{report['files'][0]['parts']} parts: {report['envs']['2.7.1']['counts']}, {report['chip_time']}")

    bench.shell("true")
    opening = bench.shell("true")
    patterns = " ".join(f"-k {name.replace('::', device + '.')}_" for name, device in FUNCTIONS.items())
    theirs = bench.shell(f"cd test && python test_ops.py {patterns}")
    print(*(bench.folder / "output.log").read_text().splitlines()[-3:])
    show([[ours.cpu, theirs.cpu - opening.cpu, ours.cpu / (theirs.cpu - opening.cpu)]], ["CPU s", "Its", "Ours ÷ it"])


def edit(bench: Bench) -> None:
    patch = bench.options.clone / "test_upstream" / f"{EDITED}.patch"
    original, words = patch.read_text(), ("--suite=patched", "--changed=HEAD")
    bench.start_in = bench.options.clone
    unedited, edited = [], []
    try:
        for number in range(1 + ROUNDS):
            patch.write_text(original.replace("\n+\n", f"\n+torch.manual_seed({number})\n", 1))
            edited.append(bench.run(*words))
            unedited.append(bench.run(*words))
    finally:
        patch.write_text(original)
    del edited[0], unedited[0]  # The first round only fills the cache.
    ratio = paired_ratio(edited, unedited)
    rows = [["No edit", *median(unedited)[:2]], ["After an edit", *median(edited)[:2], ratio.cpu, ratio.wall]]
    show(rows, ["", "CPU s", "Wall s", "CPU ÷ no edit", "Wall ÷ no edit"])


def chips(bench: Bench) -> None:
    options = bench.options
    listing = ["git", "-C", options.clone, "ls-tree", "-r", "--name-only", BRANCH]
    names = subprocess.run(listing, capture_output=True, text=True, check=True).stdout.splitlines()
    every_file = sorted({match[1] or match[2] for match in map(TEST_FILE.fullmatch, names) if match})
    files = random.Random(options.seed).sample(every_file, options.files)
    cost = bench.run("-j8", f"--budget={options.budget}", "--suite=new", "--suite=patched", *files)
    spent = Run.load(bench.latest).chip_time
    row = [cost.wall, spent.held, spent.in_tests / spent.held, spent.in_checks / spent.held]
    show([row], ["Wall s", "Chip s held", "In tests", "In the value check"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=("split", "edit", "chips"))
    parser.add_argument("clone", type=Path, help="a clone of Ascend/pytorch; for edit, a checkout of v2.7.1")
    parser.add_argument("pytorch", type=Path, help="a clone of PyTorch that has the tag v2.7.1")
    parser.add_argument("--jobs", type=int, default=2, help="for split")
    parser.add_argument("--budget", default="12m", help="for chips; in proportion to 90m for the whole branch")
    parser.add_argument("--files", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--keep", type=Path, help="work here, and keep the results")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = (options.keep or Path(temporary)).resolve()
        folder.mkdir(exist_ok=True)
        {"split": split, "edit": edit, "chips": chips}[options.what](Bench(options, folder))


if __name__ == "__main__":
    main()
