"""A run that is killed outright still knows its waivers."""

from support.nights import waiver_text

KILLS_THE_RUNNER_ONCE = """
    import os, pathlib, signal, time

    def test_known():
        assert False

    def test_kills_once():
        runner = pathlib.Path(os.environ["RUNNER_PID_FILE"])
        if runner.exists():
            pid = int(runner.read_text())
            runner.unlink()
            os.kill(pid, signal.SIGKILL)
            time.sleep(60)
"""


def test_resume_after_sigkill(project):
    project.suite({"test_a.py": KILLS_THE_RUNNER_ONCE})
    project.write("waivers.toml", waiver_text('test = "test_a.py::test_known"'))
    project.variables["RUNNER_PID_FILE"] = str(project.root / "pid")
    project.sh("sh -c 'echo $$ > pid; exec npumatrix run --waivers waivers.toml' || test $? = 137")
    assert project.run("--resume", expect=0).outcomes == {"test_known": "failed", "test_kills_once": "passed"}
