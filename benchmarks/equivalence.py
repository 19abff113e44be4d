"""30 real torch_npu test files on the CPU: forked against fresh, and observed against not."""

import argparse
import json
import re
import subprocess
import tempfile
import tomllib
from collections import Counter
from pathlib import Path

from measure import NPUMATRIX, ROOT, cost_of, median, show

# Files that need the NPU, a compiler or the network.
UNFIT = r"torch_npu|\.npu\b|[\"']npu|No available accelerator|testutils|torch\.hub|urlopen|socket|torch\.distributed"
VARIANTS = {"forked, observed": "", "forked, not observed": "observe = false", "fresh, observed": "fork = false"}


def choose_files(clone: Path, ref: str) -> list[str]:
    """Those that compile or export come first, then those with the most tests."""

    def git(*arguments: str) -> str:
        return subprocess.check_output(["git", "-C", clone, *arguments], text=True)

    names = [line.partition(":")[2] for line in git("grep", "-LE", UNFIT, ref, "--", "test/*test_*.py").splitlines()]
    texts = {name: git("show", f"{ref}:{name}") for name in names if "_inductor" not in name}
    ranks = {
        name: (bool(re.search(r"torch\.(compile|export)", text)), text.count("def test"))
        for name, text in texts.items()
    }
    return sorted(ranks, key=ranks.__getitem__, reverse=True)[:30]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path, help="a clone of Ascend/pytorch")
    parser.add_argument("--env", default="2.7.1")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    default = tomllib.loads((ROOT / "matrix.toml").read_text())
    env = default["env"][options.env] | {"packages": default["defaults"]["packages"], "device": "cpu"}
    files = choose_files(options.clone, f"v{env['torch']}")
    matrix = f'[env."{options.env}"]\n' + "".join(f"{key} = {json.dumps(value)}\n" for key, value in env.items())
    matrix += (
        f'[source.s]\ngit = {json.dumps(str(options.clone.resolve()))}\nref = "v{{torch}}"\n[suite.s]\nsource = "s"\n'
    )
    matrix += f"tests = {json.dumps(files)}\napis = {json.dumps(default['suite']['bundled']['apis'])}\nsplit = false\n"
    costs, outcomes = {name: [] for name in VARIANTS}, {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        forked = list(VARIANTS)[:2]
        for place, variant in enumerate([forked[0], *forked * options.repeats, list(VARIANTS)[2]]):
            (folder / "matrix.toml").write_text(matrix + VARIANTS[variant])
            cost = cost_of([*NPUMATRIX, "run", "-j2"], folder, (0, 1, 3))
            costs[variant] += [cost] * bool(place)  # the first only warms the caches
            lines = map(json.loads, (folder / "results/latest/tests.jsonl").read_text().splitlines())
            outcomes[variant] = {line["id"]: line["outcome"] for line in lines}
    base = "forked, not observed"
    rows = [
        [
            variant,
            median(costs[variant]).cpu,
            median(costs[variant]).cpu / median(costs[base]).cpu,
            dict(Counter(outcomes[variant].values())),
            sorted(outcomes[variant].items() ^ outcomes[base].items()) or "none",
        ]
        for variant in VARIANTS
    ]
    show(rows, ["Variant", "CPU s", f"÷ {base}", "Outcomes", "Differences"])


if __name__ == "__main__":
    main()
