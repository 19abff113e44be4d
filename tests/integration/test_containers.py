"""What is particular to containers. test_faults.py runs in them too."""

import json
import os
import stat
import subprocess

import pytest

from npumatrix.envs import docker_engine
from support.project import PASSING, wait_for

WAITING = "import time\ndef test_wait(): time.sleep(1000)\n"


def containers_of(process):
    template = '{{.ID}} {{.Label "npumatrix.owner"}}'
    listing = subprocess.check_output(["docker", "ps", "--all", "--format", template], text=True)
    return [line.split()[0] for line in listing.splitlines() if f" pid {process.pid} " in line]


def test_no_engine_is_a_clear_error(project):
    project.suite({"test_a.py": PASSING})
    run = project.run("--isolation", "container", expect=3, DOCKER_HOST=f"unix://{project.root}/no.sock")
    assert "no Docker engine answers" in run.stdout


@pytest.mark.docker
@pytest.mark.usefixtures("containers")
class TestWithDocker:
    def test_no_base_image_is_a_clear_error(self, project):
        project.suite({"test_a.py": PASSING}, defaults={"image": "127.0.0.1:1/Not A Valid Name"})
        assert "change the key image" in project.run(expect=3).stdout

    def test_the_image_is_reused_and_no_container_stays(self, project):
        project.suite({"test_a.py": "import os\ndef test_inside(): assert os.path.exists('/opt/npumatrix/venv')\n"})
        project.run()
        process = project.start("run")
        assert "building" not in project.finish(process, 0).stderr
        assert containers_of(process) == []
        assert project.call("shell", "one", "--", "sh", "-c", "echo $VIRTUAL_ENV").stdout == "/opt/npumatrix/venv\n"

    def test_the_users_images_and_one_that_goes_meanwhile_are_not_listed(self, monkeypatch):
        client, empty_tar = docker_engine.connect(), bytes(1024)
        stays, goes, users = "test-stays-000000000000", "test-goes-000000000000", "test-users-000000000000"
        for tag, label in ((stays, docker_engine.STAMP), (goes, docker_engine.STAMP), (users, "other")):
            changes = [f"LABEL test={tag} {label}={{}}"]
            client.api.import_image_from_data(empty_tar, docker_engine.IMAGE, tag, changes=changes)
        client.api.tag(f"npumatrix:{stays}", "npumatrix", "kept-by-the-user")
        list_images = client.api.images

        def list_then_remove_one(name):
            listed = list_images(name)
            client.images.remove(f"npumatrix:{goes}")
            return listed

        monkeypatch.setattr(client.api, "images", list_then_remove_one)
        tags = set(map(docker_engine.own_tag, docker_engine.own_images(client)))
        for tag in (stays, users, "kept-by-the-user"):
            client.images.remove(f"npumatrix:{tag}")
        assert {tag for tag in tags if ":test-" in tag or "user" in tag} == {f"npumatrix:{stays}"}

    def test_the_next_run_reaps_what_a_killed_one_left(self, project):
        project.suite({"test_a.py": WAITING, "test_b.py": PASSING})
        process = project.start("run")
        wait_for(lambda: project.journal_has("test_wait"))
        project.run("-k", "ok")
        assert containers_of(process)
        process.kill()
        project.finish(process)
        project.run("-k", "ok")
        wait_for(lambda: not containers_of(process), 20)

    def test_only_the_leased_chip_and_the_driver_go_in(self, project, ascend, base_image, unavailable):
        if os.geteuid():
            unavailable("making device nodes needs root")
        ascend.set_chips([3, 5], busy=[3])
        (ascend.root / "dev").mkdir()
        for node in ("davinci3", "davinci5", "davinci_manager", "devmm_svm", "hisi_hdc"):
            os.mknod(ascend.root / "dev" / node, stat.S_IFCHR | 0o666, os.stat("/dev/null").st_rdev)
        ascend.write("Dockerfile", f"FROM {base_image}\nCOPY usr/local/Ascend/cann /usr/local/Ascend/cann\n")
        ascend.write(".dockerignore", "dev\n")
        project.sh(f"docker build --quiet --tag npumatrix-stand-in-cann '{ascend.root}'")
        source = """
            import glob, os, time, tbe
            def test_inside():
                assert sorted(glob.glob("/dev/davinci*")) == ["/dev/davinci5", "/dev/davinci_manager"]
                assert os.environ["ASCEND_RT_VISIBLE_DEVICES"] == "0"
                assert "25.2.0" in open("/usr/local/Ascend/driver/version.info").read()
                time.sleep(2)
        """
        files = {"test_a.py": source, "test_b.py": source}
        project.suite(files, workers_per_chip=2, defaults={"image": "npumatrix-stand-in-cann"})
        process = project.start("run")
        wait_for(lambda: project.journal_has('"began"') or process.poll() is not None, 600)
        (container,) = containers_of(process)
        settings = json.loads(subprocess.check_output(["docker", "inspect", container]))[0]
        assert not settings["HostConfig"]["Privileged"]
        assert settings["Config"]["User"] == f"{os.getuid()}:{os.getgid()}"
        assert [line["chips"] for line in project.finish(process, 0).lines] == [[5], [5]]
