"""What a sign-off is about: each column's wheel, commits and hardware, and how much it tested."""

from collections import Counter
from dataclasses import dataclass
from typing import get_args

from npumatrix.store.events import Device, Prepared
from npumatrix.verdict.cells import proof
from npumatrix.verdict.cells.cell import Grade
from npumatrix.verdict.cells.table import Table
from npumatrix.verdict.release import evidence


@dataclass(frozen=True)
class ColumnScope:
    env: str
    device: Device
    # Each of these lists has one entry, unless the column's hosts differ.
    chips: list[str]
    cann: list[str]
    # The installed torch_npu: its version, the commit that it was built from, and its wheel's digest.
    wheel: list[str]
    wheel_commit: list[str]
    wheel_sha256: list[str]
    # Source -> the commit that its tests came from. Empty if it was not committed.
    commits: dict[str, str]
    # The tests come from a commit of torch_npu that the wheel was not built from.
    wheel_differs: bool
    # How many APIs have each grade, and how many tests each outcome.
    grades: dict[str, int]
    tests: dict[str, int]


def scope_of(table: Table, env: str) -> ColumnScope:
    run = table.run
    builds, sources = run.prepared[env], run.sources_of(env)
    wheel_commits = _distinct([build.torch_npu_commit for build in builds])
    of_torch_npu = [source.commit for source in sources if evidence.is_torch_npu(source)]
    versions = []
    for build in builds:
        for package in build.packages:
            name, _, version = package.partition("==")
            if name.replace("-", "_") == evidence.TORCH_NPU:
                versions.append(version)

    grades: Counter[str] = Counter(dict.fromkeys(get_args(Grade), 0))
    for row in table.rows.values():
        if not row[env].is_file and row[env].status != "n/a":
            grades[row[env].grade] += 1

    return ColumnScope(
        env=env,
        device=proof.device_of(run, env),
        chips=_distinct([build.host.chips for build in builds]),
        cann=_distinct([_cann(build) for build in builds]),
        wheel=_distinct(versions or [run.header.columns[env].torch_npu]),
        wheel_commit=wheel_commits,
        wheel_sha256=_distinct([build.torch_npu_sha256 for build in builds]),
        commits={source.name: source.commit if source.committed else "" for source in sources},
        wheel_differs=bool(versions) and any([commit] != wheel_commits for commit in of_torch_npu),
        grades=dict(grades),
        tests=dict(run.counts[env]),
    )


def _cann(build: Prepared) -> str:
    return f"{build.cann} (ops {build.cann_ops})" if build.cann_ops else build.cann


def _distinct(values: list[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, values)))
