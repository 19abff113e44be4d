import socket
import subprocess
import sys

import pytest

from support.cluster import LOOPBACK, two_nodes
from support.project import wait_for, wait_to_read, wheel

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


@pytest.mark.ray
def test_a_cluster_gives_the_single_host_table_through_a_stop_and_a_lost_node(project, ascend, tmp_path):
    package = wheel(project.root, "extra", "1", {"extra.py": "value = 4"})
    files = {f"test_{n}.py": SOURCE.replace("NUMBER", str(n)) for n in range(6)}
    project.suite(files, apis=["math.sqrt", "math.floor"], defaults={"packages": ["pytest==8.3.2", package.name]})
    local = project.run(expect=1)
    project.variables |= LOOPBACK | {"NPUMATRIX_SYSROOT": str(tmp_path / "no-ascend")}

    def start_held(*arguments):
        for note in project.notes.iterdir():
            note.unlink()
        (project.notes / "hold").touch()
        process = project.start("run", "--ray", cluster.address, *arguments)
        wait_for(lambda: process.poll() is not None or len(list(project.notes.glob("node-*"))) == 2, 300)
        wait_for(lambda: process.poll() is not None or project.journal_has('::test_wait"}'))
        return process

    with two_nodes(tmp_path / "cluster", 2, project.variables) as cluster:
        process = start_held()
        process.terminate()
        assert "not-run" in project.finish(process, 3).stdout
        (project.notes / "hold").unlink()
        resumed = project.run("--ray", cluster.address, "--resume", expect=1)
        assert resumed.cells == local.cells
        assert {line["host"] for line in resumed.lines} == {"node-a", "node-b"}
        assert all(len(line["chips"]) == 1 and (resumed.folder / line["log"]).exists() for line in resumed.lines)

        matrix = project.root / "matrix.toml"
        matrix.write_text((one := matrix.read_text()) + "[env.two]\n")
        single = ("--ray", cluster.address, "--env", "two", "src/test_0.py::test_sqrt")
        assert len({project.run(*single).lines[0]["host"] for _ in range(4)}) == 1, "it left the node with its venv"
        matrix.write_text(one)

        process = start_held()
        cluster.kill("node-b")
        wait_to_read(process.stderr, "(raylet)")  # Ray's own news of the loss, which must stay out of the table
        (project.notes / "hold").unlink()
        survived = project.finish(process, 1)
        assert survived.cells == local.cells
        assert sorted(line["id"] for line in survived.lines) == sorted(line["id"] for line in local.lines)
        assert "was lost" in survived.stdout
        assert "(raylet)" not in survived.stdout
