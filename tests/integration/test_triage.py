"""`triage`: origins by experiment, the commit, and what it must leave alone."""

import pytest

import npumatrix
from support import real
from support.project import commit, diff, wheel

UPSTREAM = "".join(
    [
        "import os\n",
        *(f"# {line}\n" for line in range(8)),
        "def test_fine(): pass\n",
        *(f"# {line}\n" for line in range(10, 18)),
        "def test_patched(): check(True)\n",
        *(f"# {line}\n" for line in range(20, 28)),
        "def test_broken(): check(False)\n",
        "def check(is_right): assert is_right\n",
    ]
)
ORDERED = """
    import os, pathlib
    def check(is_right): assert is_right
    def test_first(): pass
    def test_polluter(): os.environ["POLLUTED"] = "1"
    def test_between(): pass
    def test_another(): pass
    def test_victim(): check("POLLUTED" not in os.environ)
    def test_once():
        mark = pathlib.Path("NOTES/ran")
        had_run = mark.exists()
        mark.touch()
        check(had_run)
    def test_by_turns():
        with open("NOTES/turns", "a") as turns:
            turns.write(".")
            check(turns.tell() % 2 == 0)
"""
BRANCHES = """
    [env.one]
    [source.up]
    git = "up"
    [source.branch]
    git = "{branch}"
    [patches.ours]
    from = "branch:patches"
    to = "up"
    [suite.main]
    source = "up"
    patches = ["ours"]
    tests = ["test"]
"""


def found_in(outcome):
    """Each failing test's finding, by the last part of its id."""
    causes = {cause["id"]: cause for cause in outcome.report["causes"]}
    return {name: causes[line["cause"]] for name, line in outcome.tests.items() if line.get("cause")}


def patch(project, file, before, after):
    project.write(f"branch/patches/{file}.patch", diff(f"test/{file}", before, after))


def test_each_origin_is_shown_and_no_outcome_changes(project):
    project.write("up/test/test_a.py", UPSTREAM)
    project.write("up/test/test_b.py", ORDERED)
    patched = UPSTREAM.replace("import os", "import sys").replace("check(True)", "check(None)") + "# the end\n"
    patch(project, "test_a.py", UPSTREAM, patched)
    commit(project.root / "up"), commit(project.root / "branch")
    project.matrix(BRANCHES.format(branch="branch"))
    run = project.run(expect=1)
    outcomes, journal = run.outcomes, (run.folder / "journal.jsonl").read_bytes()

    # The branch moves on, and the run is still triaged as it was.
    patch(project, "test_a.py", UPSTREAM, UPSTREAM + "# mended\n")
    commit(project.root / "branch")
    found = found_in(project.call("triage", expect=1))

    assert {name: cause["origin"] for name, cause in found.items()} == {
        "test_patched": "patch",
        "test_broken": "test",
        "test_victim": "order",
        "test_once": "flaky",
        "test_by_turns": "flaky",
    }
    assert found["test_patched"]["patch"] == "patches/test_a.py.patch"
    assert found["test_patched"]["hunk"] == "@@ -16,7 +16,7 @@"
    assert found["test_victim"]["after"] == "test/test_b.py::test_polluter"
    assert (run.outcomes, (run.folder / "journal.jsonl").read_bytes()) == (outcomes, journal)

    # A second triage has nothing left to run.
    logs = {log: log.read_text() for log in (run.folder / "logs/triage").rglob("*.log")}
    assert npumatrix.triage(run.folder).exit_status == 1
    assert logs == {log: log.read_text() for log in (run.folder / "logs/triage").rglob("*.log")} != {}
    assert found_in(run) == found


def test_the_commit_is_named_for_a_failure_and_for_a_patch_that_stopped_applying(project):
    test = "import helper\ndef test_a(): assert helper.VALUE == 1\n"
    project.write("up/test/test_a.py", test)
    project.write("up/test/test_b.py", "def test_b(): pass\n")
    project.write("up/test/helper.py", "VALUE = 1\n")
    patch(project, "test_b.py", "def test_b(): pass\n", "def test_b(): pass  # ours\n")
    branch = project.root / "branch"
    commit(project.root / "up"), commit(branch)
    # git takes this for a server, whose history has to be fetched.
    project.variables |= {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": f"url.file://{branch}.insteadOf"}
    project.variables["GIT_CONFIG_VALUE_0"] = "https://example.invalid/branch.git"
    project.matrix(BRANCHES.format(branch="https://example.invalid/branch.git"))
    project.run()

    commits = []
    for number in range(12):
        project.write("branch/README", str(number))
        if number in (2, 5, 8):
            patch(project, "helper.py", "VALUE = 1\n", f"VALUE = {1 + (number > 2)}  # {number}\n")
        if number == 3:
            patch(project, "test_a.py", test, f"# harmless\n{test}")
        if number == 9:
            patch(project, "test_b.py", "def test_other(): pass\n", "def test_b(): pass\n")
        commits.append(commit(branch))

    # Without experiments, a commit is only suspected.
    untriaged = found_in(project.run(expect=3))
    assert [cause["commit"] for cause in untriaged.values()] == [None, None]
    assert untriaged["test/test_b.py"]["suspects"] == [[commits[9], "change"]]
    found = found_in(project.call("triage", expect=3))
    assert (found["test_a"]["origin"], found["test_a"]["commit"]) == ("patch", commits[5])
    assert found["test_a"]["patch"] == "patches/helper.py.patch"
    assert (found["test/test_b.py"]["origin"], found["test/test_b.py"]["commit"]) == ("patch", commits[9])
    assert found_in(project.run(expect=3))["test_a"]["commit"] == commits[5]


def test_a_sharded_nightly_with_a_budget_names_the_origin_and_the_commit(project):
    test = "VALUE = 1\ndef test_a(): assert VALUE == 1\n"
    project.write("up/test/test_a.py", test)
    project.write("up/test/test_b.py", "def test_b(): pass\n")
    patch(project, "test_a.py", test, f"# harmless\n{test}")
    commit(project.root / "up"), commit(project.root / "branch")
    project.matrix(BRANCHES.format(branch="branch"))

    def night(*options, expect):
        shards = [project.root / f"host-{number}" for number in (1, 2)]
        for number, results in enumerate(shards, 1):
            words = "--shard", f"{number}/2", "--budget", "10m", "--triage", "--results", results
            project.run(*words, *options, expect=None)
        return project.call("merge", *(results / "latest" for results in shards), expect=expect)

    first = night(expect=0)
    patch(project, "test_a.py", test, test.replace("= 1", "= 2", 1))
    regression = commit(project.root / "branch")
    project.write("branch/README", "")
    commit(project.root / "branch")
    (cause,) = night("--durations", first.folder, expect=1).report["causes"]
    assert (cause["origin"], cause["commit"], cause["new"]) == ("patch", regression, True)


def test_a_commit_is_not_blamed_for_what_a_package_did(project, tmp_path):
    test = "import dependency\ndef test_a(): assert dependency.VALUE == 1\n"
    for version in (1, 2):
        package = wheel(tmp_path, "dependency", f"{version}.0", {"dependency.py": f"VALUE = {version}\n"})
        project.write("src/test_a.py", f"{test}# {version}\n")
        commit(project.root / "src")
        project.suite({}, defaults={"packages": [*project.defaults["packages"], str(package)]})
        run = project.run("--triage", "--budget", "5m", expect=version - 1)

    cause = found_in(run)["test_a"]
    assert (cause["versions"], cause["commit"], cause["suspects"]) == ([["dependency", "1.0", "2.0"]], None, None)


def test_what_has_changed_since_the_run_is_not_taken_for_chance(project):
    project.suite({"test_a.py": "def test_a(): assert False\n"})
    project.run(expect=1)
    project.write("src/test_a.py", "def test_a(): pass\n")
    triaged = project.call("triage", expect=1)
    assert "source src has changed since the run" in triaged.stderr
    assert found_in(triaged)["test_a"]["origin"] == "unknown"


ON_DEVICE = """
    import torch
    x = torch.tensor([[0.25, 0.5], [0.625, 0.75]])
    def same(call): torch.testing.assert_close(call(x.npu()).cpu(), call(x.clone()))
    def test_wrong(): same(lambda x: (x + 1).cosh_().t().sum(0))
    def test_composite(): same(lambda x: torch.softmax(x * 2, 0))
    def test_gradient(): same(lambda x: torch.autograd.grad(x.requires_grad_().sin().sum(), x)[0])
    def test_raises(): same(lambda x: x.abs().tan())
    def test_crashes(): same(lambda x: x.neg().erf().abs())
    def test_late(): same(lambda x: x.neg().expm1().abs())
    def test_own_mistake(): assert x.npu().half().mul(2).sum().item() == 0
    def test_mixes_devices(): x.npu() + x
    def test_in_a_thread():
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor() as pool:
            assert pool.submit(lambda: x.npu().cosh().sum().item()).result() < 5
"""


@pytest.mark.real
def test_the_operator_is_named_and_only_if_the_cpu_mends_the_test(tmp_path_factory):
    project = real.project(tmp_path_factory, {"test_a.py": ON_DEVICE}, pairs=[real.OLDEST], observe=False)
    faults = "cosh=wrong,softmax=wrong,cos=wrong,tan=raises,erf=crash,expm1=late"
    run = project.run("--triage", "-j1", expect=1, NPUMATRIX_SIM_FAULTS=faults)
    found = {name: (cause["origin"], cause.get("operator") or "") for name, cause in found_in(run).items()}
    assert found == {
        "test_wrong": ("device", "aten::cosh"),
        "test_composite": ("device", "aten::softmax"),
        "test_gradient": ("device", "aten::cos"),
        "test_raises": ("device", "aten::tan"),
        "test_crashes": ("device", "aten::erf"),
        "test_late": ("device", "aten::expm1"),
        "test_own_mistake": ("test", ""),
        "test_mixes_devices": ("test", ""),
        "test_in_a_thread": ("unknown", ""),
    }
