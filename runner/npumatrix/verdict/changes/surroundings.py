"""What a column ran on and with: the facts that may explain why its results changed."""

from collections.abc import Iterator
from itertools import chain

from npumatrix.store.events import Prepared
from npumatrix.store.run import Run
from npumatrix.verdict.cells import proof

# How much of a commit or a digest is shown.
SHORT = 12


def changes(old: Run, old_env: str, new: Run, new_env: str) -> Iterator[tuple[str, str, str]]:
    """Yield the name of each fact that differs, what it was, and what it is."""
    before, after = facts(old, old_env), facts(new, new_env)
    for name in before | after:
        if before.get(name, "") != after.get(name, ""):
            yield name, before.get(name, ""), after.get(name, "")


def facts(run: Run, env: str) -> dict[str, str]:
    column = run.header.columns[env]
    found = {"device": proof.device_of(run, env), "isolation": column.isolation}
    # A column may have several builds, which get ready in any order.
    builds = list(map(_facts_of_build, run.prepared[env]))
    for name in dict.fromkeys(chain.from_iterable(builds)):
        found[name] = ", ".join(sorted({build[name] for build in builds if name in build}))
    for source in run.sources_of(env):
        if source.committed:
            found[f"source {source.name}"] = source.commit[:SHORT]
        else:
            found[f"source {source.name}"] = f"uncommitted {source.digest[:SHORT]}"
    for patch in run.plan.patches if run.plan else ():
        if patch.env == env:
            found[f"patch {patch.name}"] = patch.sha256[:SHORT]
    return found


def _facts_of_build(build: Prepared) -> dict[str, str]:
    found = {
        "Python": build.python,
        "CANN": build.cann,
        "CANN's ops package": build.cann_ops,
        "driver": build.host.driver,
        "chips": build.host.chips,
        "torch_npu's commit": build.torch_npu_commit[:SHORT],
        "torch_npu's wheel": build.torch_npu_sha256[:SHORT],
        "repairs": ", ".join(build.repairs),
    }
    for package in build.packages:
        name, _, version = package.partition("==")
        found[f"package {name}"] = version
    for name, value in build.variables.items():
        found[f"variable {name}"] = value
    for name in build.inherited:
        found[f"variable {name}"] = f"{build.variables.get(name, '')} (inherited)".lstrip()
    return found
