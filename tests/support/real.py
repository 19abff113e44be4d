"""Small projects on the real torch and torch_npu wheels, on the simulator. They say nothing about real hardware.

A run imports torch at least once for each pair, so let several tests share one:

    pytestmark = [pytest.mark.real, pytest.mark.xdist_group("my-feature")]

    @pytest.fixture(scope="module")
    def run(tmp_path_factory):
        project = real.project(tmp_path_factory, {"test_a.py": TEXT}, pairs=[real.NEWEST], apis=["torch.neg"])
        return project.run(expect=1, NPUMATRIX_SIM_FAULTS="neg=wrong")
"""

import os
import tomllib

from support.project import ROOT, Project, toml, variables_for_tests

_DEFAULT_MATRIX = tomllib.loads((ROOT / "matrix.toml").read_text())
OLDEST, *_, NEWEST = _DEFAULT_MATRIX["env"]
PAIRS = (OLDEST, NEWEST)


def variables(tmp_path_factory):
    """The environment of a run that shares the session's cache, and nothing with the host's own Ascend software."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if os.environ.get("PYTEST_XDIST_WORKER") else base
    return variables_for_tests() | {
        "NPUMATRIX_CACHE": os.environ.get("NPUMATRIX_TEST_CACHE") or str(shared / "cache"),
        "NPUMATRIX_LEASES": str(shared / "leases"),
        "NPUMATRIX_SYSROOT": str(shared / "no-ascend"),
    }


def env_tables(pairs=PAIRS):
    """These environments as the default matrix writes them, so that their venvs are shared."""
    tables = []
    for name in pairs:
        keys = "".join(f"{key} = {toml(value)}\n" for key, value in _DEFAULT_MATRIX["env"][name].items())
        tables.append(f'[env."{name}"]\n{keys}')
    return "".join(tables)


def project(tmp_path_factory, files, *, pairs=PAIRS, device="sim", defaults=None, extra="", **keys):
    """A project with one suite, "main", over these files. `keys` are the suite's, and `extra` is more TOML."""
    made = Project(tmp_path_factory.mktemp("real") / "my project", variables(tmp_path_factory))
    made.defaults = _DEFAULT_MATRIX["defaults"] | {"device": device}
    made.suite(files, envs=(), defaults=defaults, extra=f"{extra}\n{env_tables(pairs)}", **keys)
    return made


def tests_of(outcome, pair):
    """One pair's lines of tests.jsonl, by the last part of their id."""
    return {line["id"].rpartition("::")[2]: line for line in outcome.lines if line["env"] == pair}
