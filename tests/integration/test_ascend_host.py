"""Finding, sharing and losing chips, on a stand-in host. test_simulator.py has what needs the real wheels."""

import json
import os
import shutil

import pytest

from support.project import PASSING, wait_for, wheel

TELL = """
    import json, os, time
    def test_tell(request):
        with open("NOTES/" + request.node.path.stem, "w") as note: json.dump(dict(os.environ), note)
"""
# Waits until COUNT tests are running at once.
GATHER = """
    import os, pathlib, time
    def test_gather():
        chips = os.environ["ASCEND_RT_VISIBLE_DEVICES"]
        pathlib.Path("NOTES", f"{chips} {os.environ['MASTER_PORT']} {os.getpid()}").touch()
        while len(os.listdir("NOTES")) < COUNT: time.sleep(0.05)
"""


def told(project, name="test_a"):
    return json.loads((project.notes / name).read_text())


def gathered(project):
    return [note.name.split() for note in project.notes.iterdir()]


def toy_suite(project, toy_pair, files, **keys):
    project.suite(files, envs=[], extra=f"[env.one]\n{toy_pair}", **keys)


def test_cann_is_sourced_without_the_users_pythonpath_or_shell_options(project, ascend):
    project.suite({"test_a.py": TELL})
    project.run(PYTHONPATH="/the/users/own", SHELLOPTS="nounset")
    assert told(project)["PYTHONPATH"] == f"{ascend.cann}/python/site-packages"
    assert "" not in told(project)["LD_LIBRARY_PATH"].split(":")


def test_jobs_have_their_own_folders_but_share_the_compile_cache(project, ascend):
    project.suite({"test_a.py": TELL, "test_b.py": TELL})
    project.run()
    first, second = told(project), told(project, "test_b")
    for name in ("ASCEND_WORK_PATH", "ASCEND_PROCESS_LOG_PATH"):
        assert first[name] != second[name]
    assert first["ASCEND_CACHE_PATH"] == second["ASCEND_CACHE_PATH"]
    assert os.path.isdir(first["ASCEND_CACHE_PATH"])


def test_a_host_without_real_device_nodes_is_reported_as_simulated(project, ascend):
    project.suite({"test_a.py": TELL})
    env = project.run("--device", "npu").report["envs"]["one"]
    assert (env["device"], env["cann"], env["hosts"][0]["driver"]) == ("sim", "9.0.0", "25.2.0")
    assert (told(project)["NPUMATRIX_DEVICE"], told(project)["NPUMATRIX_SIMULATED"]) == ("npu", "1")


def test_npu_smi_gets_canns_variables_when_it_needs_them(project, ascend):
    script = ascend.install_cann("opt/cann", "9.0.0") / "set_env.sh"
    ascend.smi.write_text(
        ascend.smi.read_text().replace("\n", '\n[ -f "$ASCEND_HOME_PATH/set_env.sh" ] || exit 127\n', 1)
    )
    shutil.rmtree(ascend.cann)
    project.defaults["set_env"] = [str(script)]
    project.suite({"test_a.py": PASSING})
    assert project.run().outcomes == {"test_ok": "passed"}


def test_one_failed_call_of_npu_smi_fails_nothing(project, ascend):
    ascend.smi.write_text(ascend.smi.read_text().replace("\n", f'\n! mkdir "{ascend.state}/failed" || exit 1\n', 1))
    project.suite({"test_a.py": PASSING})
    assert project.run().outcomes == {"test_ok": "passed"}


def test_a_port_that_is_fixed_in_vars_is_kept_with_a_warning(project, ascend):
    project.suite({"test_a.py": TELL}, vars={"HCCL_IF_BASE_PORT": "29310"})
    assert "HCCL_IF_BASE_PORT is fixed in vars" in project.run().stdout
    assert told(project)["HCCL_IF_BASE_PORT"] == "29310"


def test_a_wheel_for_another_cann_is_warned_of(project, ascend):
    package = wheel(project.root, "torch_npu", "2.7.1", {"torch_npu/__init__.py": ""})
    project.suite({"test_a.py": PASSING}, defaults={"packages": ["pytest==8.3.2", f"./{package.name}"]})
    assert "torch_npu 2.7.1 was released for CANN 8.3.RC1, and this is CANN 9.0.0" in project.run().stdout


def test_an_environment_can_have_an_older_cann_with_its_numpy(project, ascend):
    script = ascend.install_cann("opt/old/ascend-toolkit", "8.1.RC1") / "set_env.sh"
    project.suite({"test_a.py": PASSING}, extra=f'[env.old]\nset_env = ["{script}"]\n')
    envs = project.run().report["envs"]
    numpy = {name: next(p for p in env["packages"] if p.startswith("numpy=="))[7] for name, env in envs.items()}
    assert (envs["old"]["cann"], numpy) == ("8.1.RC1", {"one": "2", "old": "1"})


@pytest.mark.parametrize(
    ("path", "script", "complaint"),
    [
        ("usr/local/Ascend/cann/set_env.sh", "echo no licence >&2; return 4", "no licence"),
        ("usr/local/Ascend/cann/set_env.sh", "true", "did not set ASCEND_HOME_PATH"),
        ("usr/local/bin/npu-smi", "#!/bin/sh\necho 'dcmi model initialized failed. ret is -8020'", "is occupied"),
        ("usr/local/bin/npu-smi", "#!/bin/sh\necho driver gone >&2; exit 1", "driver gone"),
    ],
)
def test_a_broken_host_is_never_a_quiet_cpu_run(project, ascend, path, script, complaint):
    ascend.write(path, script)
    project.suite({"test_a.py": PASSING})
    run = project.run(expect=3)
    assert complaint in run.stdout
    assert set(run.outcomes.values()) == {"error"}
    assert complaint in project.call("doctor", expect=3).stdout


def test_only_healthy_idle_visible_chips_are_used_by_their_runtime_id(project, ascend):
    ascend.set_chips([2, 3, 5, 7], health={3: "Alarm"}, busy=[5])
    project.suite({"test_a.py": TELL})
    run = project.run(ASCEND_RT_VISIBLE_DEVICES="1,2,3")
    assert (told(project)["ASCEND_RT_VISIBLE_DEVICES"], run.tests["test_tell"]["chips"]) == ("3", [7])
    assert "ascending" in project.run(ASCEND_RT_VISIBLE_DEVICES="3,1", expect=3).stdout


def test_waiting_for_a_chip_has_a_message_and_a_deadline(project, ascend):
    ascend.set_chips([0], busy=[0])
    project.suite({"test_a.py": PASSING}, extra="[chips]\nwait = 1\n")
    assert "no free chip after 1 s (chip 0: in use by others)" in project.run(expect=3).stdout
    project.suite({"test_a.py": PASSING})
    process = project.start("run")
    assert any("waiting up to" in line for line in process.stderr)
    ascend.set_chips([0])
    project.finish(process, 0)


def test_two_runs_fill_eight_chips_and_never_share_one(project, ascend):
    ascend.set_chips(range(8))
    source = """
        import os, pathlib, time
        def test_alone():
            chip = os.environ["ASCEND_RT_VISIBLE_DEVICES"]
            claims = [pathlib.Path("NOTES", name) for name in (f"chip {chip}", os.environ["HCCL_IF_BASE_PORT"])]
            for claim in claims: claim.mkdir()
            pathlib.Path("NOTES", f"began {os.getpid()}").touch()
            # Tests leave in waves of eight, so the runs end only if every chip is refilled each time.
            wave = (len(list(pathlib.Path("NOTES").glob("began*"))) + 7) // 8
            pathlib.Path("NOTES", f"wave {wave} {os.getpid()}").touch()
            while len(list(pathlib.Path("NOTES").glob(f"wave {wave} *"))) < 8: time.sleep(0.05)
            for claim in claims: claim.rmdir()
    """
    project.suite({f"test_{n}.py": source for n in range(12)}, timeout=120)
    for process in [project.start("run") for _ in range(2)]:
        assert [line["outcome"] for line in project.finish(process, 0).lines] == ["passed"] * 12


def test_a_contributor_gets_a_chip_while_a_nightly_has_work_left(project, ascend):
    ascend.set_chips([0])
    slow = "import os, time\ndef test_slow(): time.sleep(0 if os.path.exists('NOTES/served') else 0.5)\n"
    project.suite({f"test_{n}.py": slow for n in range(40)} | {"test_mine.py": PASSING})
    nightly = project.start("run")
    wait_for(lambda: project.journal_has('"began"'))
    project.run("src/test_mine.py")
    assert nightly.poll() is None
    nightly.terminate()
    project.finish(nightly, 3)


def test_a_suite_can_ask_for_several_chips(project, ascend):
    ascend.set_chips(range(5))
    project.suite({f"test_{n}.py": GATHER.replace("COUNT", "2") for n in range(2)}, chips=2, timeout=60)
    project.run()
    assert sorted(chips for chips, _, _ in gathered(project)) == ["0,1", "2,3"]
    project.suite({}, chips=6)
    assert "needs 6 working chips" in project.run(expect=3).stdout


def test_workers_can_share_a_chip_but_not_ports(project, ascend):
    ascend.set_chips([0])
    project.suite({f"test_{n}.py": GATHER.replace("COUNT", "3") for n in range(3)}, workers_per_chip=3, timeout=60)
    project.run()
    assert len({port for _, port, _ in gathered(project)}) == 3


def test_a_fatal_error_in_the_output_ends_the_process(project, ascend, toy_pair):
    source = """
        import os, torch, torch_npu
        def test_loudly():
            torch.ones(1, device="npu")
            os.environ["SPOILED"] = "1"
            os.write(2, b"EZ9999: inner error")
            assert False
        def test_after(): assert "SPOILED" not in os.environ
    """
    toy_suite(project, toy_pair, {"test_a.py": source})
    assert project.run(expect=1).outcomes == {"test_loudly": "failed", "test_after": "passed"}


def test_a_chip_that_stays_bad_leaves_the_pool(project, ascend, toy_pair):
    source = """
        import os, pathlib, torch, torch_npu
        def test_breaks_it():
            torch.ones(2, device="npu")
            pathlib.Path(os.environ["STAND_IN_STATE"], "broken-" + os.environ["ASCEND_RT_VISIBLE_DEVICES"]).touch()
        def test_after(): assert torch.ones(2, device="npu").sum().item() == 2
    """
    toy_suite(project, toy_pair, {"test_a.py": source})
    run = project.run()
    assert [(line["outcome"], line["chips"]) for line in run.lines] == [("passed", [0]), ("passed", [1])]
    assert "left the pool" in run.report["warnings"][0]

    run = project.run(expect=3)
    assert run.outcomes == {"test_breaks_it": "passed", "test_after": "error"}
    assert "computed a wrong result" in project.run(expect=3).stdout


def test_files_start_fresh_on_a_host_where_a_forked_probe_fails(project, ascend, toy_pair):
    toy_suite(project, toy_pair, {"test_a.py": PASSING})
    (ascend.state / "no-fork").touch()
    run = project.run()
    assert run.tests["test_ok"]["start"] == "fresh"
    assert "forking failed" in run.stdout


def test_doctor_describes_a_sound_host(project, ascend, toy_pair):
    toy_suite(project, toy_pair, {"test_a.py": PASSING})
    output = project.call("doctor", "--probe", DOCKER_HOST=f"unix://{project.root}/no.sock").stdout
    for finding in (
        "GNU patch",
        "9.0.0, from",
        "25.2.0",
        "runtime 1: 910B3, free",
        "computed the right result",
        "0 faults",
    ):
        assert finding in output


def test_shell_has_cann_and_a_chip(project, ascend):
    project.suite({"test_a.py": PASSING})
    script = "import os, sys, tbe; print(os.environ['ASCEND_RT_VISIBLE_DEVICES']); sys.exit(7)"
    assert project.call("shell", "one", "--", "python", "-c", script, expect=7).stdout == "0\n"
