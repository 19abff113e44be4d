import socket
import subprocess
import sys

import pytest

from support.ascend import TORCH_VERSION, stand_in_torch
from support.cluster import LOOPBACK, two_nodes
from support.project import commit, toml, variables_for_tests, wait_for, wait_to_read, wheel
from support.toy_wheel import PACK, TEST_OF_WHEEL

SOURCE = """
    import math, os, time, extra
    def test_sqrt(): assert math.sqrt(extra.value) == 2
    def test_wait():
        open("NOTES/" + os.environ.get("NPUMATRIX_HOST_NAME", "here"), "w").close()
        while os.path.exists("NOTES/hold"): time.sleep(0.1)
    def test_floor(): assert math.floor(NUMBER) < 5
"""


def test_the_default_never_imports_ray_or_torch():
    check = "import sys, npumatrix.cli.run; assert not {'ray', 'torch', 'docker'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_an_address_with_no_cluster_is_a_clear_error(project):
    project.suite({})
    assert "is not HOST:PORT" in project.run("--ray", "local", expect=2).stderr
    with socket.socket() as unused:
        unused.bind(("127.0.0.2", 0))
        assert "no Ray cluster answers" in project.run("--ray", f"127.0.0.2:{unused.getsockname()[1]}", expect=3).stderr


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    with two_nodes(tmp_path_factory.mktemp("cluster"), 2, variables_for_tests()) as started:
        yield started


@pytest.fixture
def cluster(shared_cluster, project, ascend, tmp_path):
    """The cluster, and a project whose run on a single host gave `cluster.local`."""
    package = wheel(project.root, "extra", "1", {"extra.py": "value = 4"})
    files = {f"test_{n}.py": SOURCE.replace("NUMBER", str(n)) for n in range(6)}
    project.suite(files, apis=["math.sqrt", "math.floor"], defaults={"packages": ["pytest==8.3.2", package.name]})
    shared_cluster.local = project.run(expect=1)
    project.variables |= LOOPBACK | {"NPUMATRIX_SYSROOT": str(tmp_path / "no-ascend")}
    return shared_cluster


def start_held(project, cluster):
    """Start a run, and return when every living node has a test that waits for the note "hold" to go."""
    (project.notes / "hold").touch()
    process = project.start("run", "--ray", cluster.address)
    workers = len(cluster.nodes) - 1
    wait_for(lambda: process.poll() is not None or len(list(project.notes.glob("node-*"))) == workers, 300)
    wait_for(lambda: process.poll() is not None or project.journal_has('::test_wait"}'))
    return process


@pytest.mark.ray
@pytest.mark.xdist_group("ray")
class TestOnACluster:
    """The last two tests each destroy a part of the cluster."""

    def test_a_stopped_run_resumes_to_the_single_host_table(self, project, cluster):
        process = start_held(project, cluster)
        process.terminate()
        assert "not-run" in project.finish(process, 3).stdout
        (project.notes / "hold").unlink()
        resumed = project.run("--ray", cluster.address, "--resume", expect=1)
        assert resumed.cells == cluster.local.cells
        assert {line["host"] for line in resumed.lines} == {"node-a", "node-b"}
        assert all(len(line["chips"]) == 1 and (resumed.folder / line["log"]).exists() for line in resumed.lines)
        assert "[node-a] " in (resumed.folder / "debug.log").read_text()
        triaged = project.call("triage", "--ray", cluster.address, expect=1)
        assert [cause["origin"] for cause in triaged.report["causes"]] == ["test"], triaged.stderr

    def test_a_job_goes_to_the_node_that_has_its_venv(self, project, cluster):
        matrix = project.root / "matrix.toml"
        matrix.write_text(matrix.read_text() + "[env.two]\n")
        single = ("--ray", cluster.address, "--env", "two", "src/test_0.py::test_sqrt")
        assert len({project.run(*single).lines[0]["host"] for _ in range(3)}) == 1

    def test_a_local_build_source_is_sent_and_a_nightly_triages_in_its_budget(self, project, shared_cluster, tmp_path):
        project.write("code/pack.py", PACK)
        project.write("code/torch_npu/__init__.py", "ANSWER = 41\n")
        built_from = commit(project.root / "code")
        # The nodes share this machine's files, so the build shows that it needs none of the driver's.
        command = "git fsck && git diff --exit-code HEAD && test ! -e .git/objects/info/alternates && python pack.py"
        build = toml({"source": "code", "build": command})
        env = f'[source.code]\ngit = "code"\n[env.built]\ntorch = "{TORCH_VERSION}"\ntorch_npu = {build}\n'
        (torch,) = stand_in_torch(tmp_path / "wheels").glob("torch-*")
        project.suite({"test_a.py": TEST_OF_WHEEL}, envs=(), extra=env, defaults={"packages": ["pytest", str(torch)]})
        project.variables |= LOOPBACK
        run = project.run("--ray", shared_cluster.address, "--budget", "10m", "--triage", expect=1)
        assert run.report["envs"]["built"]["torch_npu_commit"] == built_from
        assert (run.outcomes, run.report["causes"][0]["origin"]) == ({"test_answer": "failed"}, "test"), run.stderr

    def test_a_lost_nodes_tests_run_elsewhere(self, project, cluster):
        process = start_held(project, cluster)
        cluster.kill("node-b")
        wait_to_read(process.stderr, "(raylet)")  # Ray's own news of the loss, which must stay out of the table
        (project.notes / "hold").unlink()
        survived = project.finish(process, 1)
        assert survived.cells == cluster.local.cells
        assert sorted(line["id"] for line in survived.lines) == sorted(line["id"] for line in cluster.local.lines)
        assert "was lost" in survived.stdout
        assert "(raylet)" not in survived.stdout

    def test_a_lost_head_is_an_incomplete_run_with_its_reports(self, project, cluster):
        process = start_held(project, cluster)
        cluster.kill("head")
        run = project.finish(process, 3)
        assert "head" in run.stderr
        assert {line["outcome"] for line in run.lines} == {"passed", "not-run"}
