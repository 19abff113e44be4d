"""The conformance suite on the simulator: what it covers, what it costs, and which planted faults it catches.

python benchmarks/conformance.py [--env 2.7.1] [--docs TORCH_NPU_CHECKOUT] [--only column|faults|fixes] [--api GLOB]
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

from measure import NPUMATRIX, ROOT, cost_of, show
from npumatrix.config.load import load
from npumatrix.store.events import Comparison, Result
from npumatrix.store.run import Run
from npumatrix.support_docs import pages
from npumatrix.verdict.causes.suspects import suspects
from npumatrix.verdict.cells.table import Table

PACKAGE = ROOT / "runner/npumatrix"
MATRIX = f'extends = {json.dumps(str(ROOT / "matrix.toml"))}\n[suite.conformance]\nbuiltin = "conformance"\n'


def bare(env: str, *arguments: str) -> list[str]:
    return [*NPUMATRIX, "shell", env, "--device", "sim", "--", "env", "-u", "PYTHONSAFEPATH", "python", *arguments]


def column(folder: Path, env: str, glob: str, docs: Path | None) -> None:
    """Run a whole column, and the same comparisons in one process."""
    run = [*NPUMATRIX, "run", "--device", "sim", "--env", env, "--suite", "conformance", "-j1"]
    if glob != "*":
        run += ["--api", glob]
    ours = cost_of(run, folder, statuses=(0, 1, 3))
    show_coverage(folder, env, docs)
    peer = cost_of(bare(env, "conformance_bare.py", "compare", glob), folder)
    show([[env, ours.cpu, peer.cpu, ours.cpu / peer.cpu]], ["", "npumatrix, CPU s", "one process, CPU s", "ratio"])


def show_coverage(folder: Path, env: str, docs: Path | None) -> None:
    cells = [cell for cell in Table(Run.load(folder / "results/latest")).cells if not cell.is_file]
    compared = {cell.api for cell in cells if cell.grade == "compared"}
    rows: list[list[object]] = [["APIs compared by value", len(compared)]]
    if docs:
        claims = pages.claims(docs, load(folder / "matrix.toml").env[env].torch)
        listed = {(api, dtype) for api, claim in claims.items() for dtype in claim.dtypes}
        measured = {(cell.api, dtype) for cell in cells for dtype in cell.dtypes}
        from_databases = {api for api in compared & set(claims) if not api.startswith("torch.distributions")}
        rows.append(["documented ones, from torch's databases", len(from_databases)])
        rows.append(["documented ones, with the distributions", len(compared & set(claims))])
        rows.append([f"of the docs' {len(listed)} dtype claims, measured", len(listed & measured)])
    rows.append(["passing without proof", sum(cell.status == "unproven" for cell in cells)])
    rows.append(["of those, by a fallback", sum(cell.proof == "fallback" for cell in cells)])
    show(rows, [env, ""])
    show([[cell.api, cell.reason] for cell in cells if cell.status in ("fail", "error")], ["Failing", "Reason"])


def faults(folder: Path, env: str, glob: str, count: int) -> None:
    """Plant wrong results in seeded operators, one at a time."""
    cost_of(bare(env, "conformance_bare.py", "faults", glob, str(count)), folder)
    planted = [json.loads(line) for line in (folder / "faults.jsonl").read_text().splitlines()]
    missed, misranked = [], []
    for fault in planted:
        ranking = suspects(map(as_result, fault["failures"]))
        if not fault["failures"]:
            missed.append(fault["operator"])
        elif not ranking or ranking[0].operator != f"aten::{fault['operator']}":
            misranked.append(f"{fault['operator']} ({ranking[0].operator if ranking else 'none'})")
    caught = len(planted) - len(missed)
    in_float16 = [dtype for fault in planted for dtype in fault["float16"]]
    rows: list[list[object]] = [
        ["caught", caught, len(planted), ", ".join(missed)],
        ["ranked first", caught - len(misranked), caught, ", ".join(misranked)],
        ["failures of float16 faults that are in float16", in_float16.count("torch.float16"), len(in_float16), ""],
    ]
    show(rows, [env, "", "of", "the others"])


def fixes(folder: Path, env: str) -> None:
    """Plant bugs that op-plugin once had, one at a time."""
    cost_of(bare(env, "conformance_bare.py", "fixes"), folder)
    rows = [json.loads(line) for line in (folder / "fixes.jsonl").read_text().splitlines()]
    show(rows, ["", "Fix", "Operator", "Input", "Caught by"])
    for group in dict.fromkeys(row[0] for row in rows):
        catchers = [row[-1] for row in rows if row[0] == group]
        print(f"{group}: {sum(map(bool, catchers))} of {len(catchers)} caught")


def as_result(failure: dict) -> Result:
    comparison = Comparison(failure["aspect"], "wrong", tuple(failure["operators"]))
    return Result("", "", "", "", "failed", marks=tuple(failure["apis"]), comparison=comparison)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="2.7.1", help="An environment of the default matrix.")
    parser.add_argument("--docs", type=Path, help="A checkout of torch_npu's master, to count what its docs list.")
    parser.add_argument("--api", default="*", help="Only the APIs that match this glob, for a quick sample.")
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--only", choices=("column", "faults", "fixes"))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "matrix.toml").write_text(MATRIX)
        shutil.copytree(PACKAGE / "conformance", folder / "conformance")
        shutil.copytree(PACKAGE / "inside", folder / "npumatrix_inside")
        for script in ("conformance_bare.py", "kernel_fixes.py"):
            shutil.copy(ROOT / "benchmarks" / script, folder)
        # Building the environment and the simulator is not part of the measurement.
        cost_of(bare(options.env, "-c", ""), folder)
        if options.only in (None, "column"):
            column(folder, options.env, options.api, options.docs)
        if options.only in (None, "faults"):
            faults(folder, options.env, options.api, options.faults)
        if options.only in (None, "fixes"):
            fixes(folder, options.env)


if __name__ == "__main__":
    main()
