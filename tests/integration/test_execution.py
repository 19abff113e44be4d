"""What test processes see, how they start, and how runs end."""

import json
import resource
import shutil
import subprocess

import pytest

from support.project import PASSING, wait_for, wheel


@pytest.mark.parametrize(
    ("source", "keys", "arguments", "reason"),
    [
        ("import pytest\ndef test_a(): pytest.skip('no way')\n", {}, [], "everything was skipped"),
        ("x = 1\n", {}, [], "no tests were collected"),
        ("x = 1\n", {"tests": ["test_a.py"]}, [], '"test_a.py" matches no test'),
        (PASSING, {}, ["-k", "nothing"], '-k "nothing" matches no test'),
        (PASSING, {}, ["-k", "and and"], "Wrong expression"),
        (PASSING, {"tests": [".", "test_a.py::test_gone"]}, [], '"test_a.py::test_gone" matches no test'),
        (PASSING, {"tests": [".", "test_aa.py"]}, [], 'Did you mean "test_a.py"?'),
    ],
)
def test_running_nothing_is_not_success(project, source, keys, arguments, reason):
    project.suite({"test_a.py": source}, **keys)
    assert reason in project.run(*arguments, expect=3).stdout


def test_the_users_settings_do_not_reach_the_tests(project, tmp_path):
    source = """
        import importlib.util, site
        def test_clean():
            assert not importlib.util.find_spec("leaked")
            assert not site.ENABLE_USER_SITE
        def test_asserts_run(): assert False
    """
    project.write("leak/leaked.py", "")
    project.suite({"test_a.py": source})
    project.write("conftest.py", "raise SystemExit('the project has a conftest of its own')\n")
    project.write("pytest.ini", "[pytest]\npython_functions = check_\n")
    leaks = {"PYTHONPATH": str(project.root / "leak"), "PYTEST_ADDOPTS": "-k clean", "PYTHONOPTIMIZE": "1"}
    run = project.run(expect=1, NPUMATRIX_CACHE=str(project.root / "cache"), **leaks)
    assert run.outcomes == {"test_clean": "passed", "test_asserts_run": "failed"}


@pytest.mark.parametrize("fork", [True, False])
def test_a_checkouts_own_torch_folder_is_not_imported(project, toy_pair, fork):
    source = """
        import multiprocessing, helper, torch
        def where(): return torch.__file__
        def test_torch():
            assert "site-packages" in where()
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                assert pool.apply_async(where).get(60) == where()
    """
    files = {"conftest.py": "", "torch/__init__.py": "raise ImportError('unbuilt')", "test/helper.py": ""}
    files |= {"test/conftest.py": "import helper", "test/a/test_x.py": source, "test/b/test_x.py": PASSING}
    project.suite(files, envs=[], extra=f"[env.one]\n{toy_pair}", fork=fork)
    run = project.run()
    assert run.outcomes == {"test_torch": "passed", "test_ok": "passed"}
    assert {line["start"] for line in run.lines} == {"forked" if fork else "fresh"}


def test_a_preload_that_hangs_or_dies_costs_only_the_files_that_import_it(project, tmp_path):
    modules = {
        "torch/__init__.py": "",
        "torch/deadly.py": "import os; os.abort()",
        "torch/stuck.py": "import time; time.sleep(1000)",
    }
    package = wheel(tmp_path / "wheels", "torch", "0.0.1", modules)
    files = {"test_dies.py": f"import torch.deadly\n{PASSING}", "test_fine.py": f"import torch\n{PASSING}"}
    files["test_hangs.py"] = f"import torch.stuck\n{PASSING}"
    project.suite(files, timeout=6, envs=[], extra='[env.one]\ntorch = "0.0.1"\n')
    run = project.run(expect=3, UV_FIND_LINKS=str(package.parent))
    assert run.outcomes == {"test_dies.py": "error", "test_hangs.py": "timeout", "test_ok": "passed"}
    assert "SIGABRT" in run.tests["test_dies.py"]["message"]


def test_a_file_that_sets_variables_at_import_gets_a_fresh_process(project):
    files = {
        "test_computed.py": "import os\nos.environ['MODE'] = str(1)\ndef test_computed(): pass\n",
        "test_helper.py": "import settings\ndef test_helper(): pass\n",
        "settings.py": "import os\nos.environ.setdefault('MODE', '2')\n",
        "test_late.py": "import os\ndef test_late(): os.environ['MODE'] = '3'\n",
    }
    project.suite(files)
    starts = {name: line["start"] for name, line in project.run().tests.items()}
    assert starts == {"test_computed": "fresh", "test_helper": "fresh", "test_late": "forked"}


def test_a_cpu_run_skips_what_needs_the_npu_and_says_so_everywhere(project):
    files = {
        "test_npu.py": "import torch_npu\ndef test_x(): pass\n",
        "deep/conftest.py": "import torch_npu\n",
        "deep/test_deep.py": PASSING,
        "test_mixed.py": "try: import torch_npu\nexcept ImportError: pass\n"
        "def test_optional(): pass\ndef test_inside(): import torch_npu\n",
    }
    never = (
        '[source.gone]\ngit = "absent"\n[suite.npu]\nsource = "gone"\ntests = ["t.py"]\nneeds = "npu"\napis = ["a.b"]\n'
    )
    project.suite(files, extra=never, defaults={"device": "auto"})
    run = project.run()
    skipped = ["test_npu.py", "deep/test_deep.py", "test_inside", "t.py"]
    assert run.outcomes == {"test_optional": "passed"} | dict.fromkeys(skipped, "skipped")
    assert all("CPU run" in run.tests[name]["message"] for name in skipped)
    assert (run.column()["a.b"], run.report["envs"]["one"]["device"]) == ("skip", "cpu")
    outputs = [
        (run.folder / name).read_text()
        for name in ("report.json", "report.md", "report.csv", "report.html", "junit/one.xml")
    ]
    for text in (run.stdout, project.call("report", "--format", "pr").stdout, *outputs):
        assert "no evidence about the NPU" in text


def test_asking_for_an_npu_that_is_not_there_replaces_the_last_good_run(project):
    project.suite({"test_a.py": PASSING}, apis=["math.sqrt"])
    project.run()
    assert "npu-smi" in project.run("--device", "npu", expect=3).stdout
    assert "no test reached an NPU" in project.call("report", expect=3).stdout


def test_two_runs_at_once_keep_their_results_apart(project, own_cache):
    project.suite({"test_a.py": "def test_a(): pass\ndef test_b(): pass\n"})
    runs = [project.finish(process, 0) for process in [project.start("run", "-k", k) for k in ("not test_b", "test_b")]]
    assert [list(run.outcomes) for run in runs] == [["test_a"], ["test_b"]]
    assert sum(run.stderr.count("building") for run in runs) == 1


def test_a_full_disk_stops_the_run_and_it_can_be_resumed(project):
    source = """
        import os, time, pytest
        @pytest.mark.parametrize("n", range(300))
        def test_n(n):
            while not os.path.exists("NOTES/go"): time.sleep(0.1)
    """
    project.suite({"test_a.py": source})
    process = project.start("run")
    wait_for(lambda: project.journal_has('"began"'))
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (40_000, 40_000))
    (project.notes / "go").touch()
    stopped = project.finish(process, expect=3)
    assert "--resume" in stopped.stderr
    assert "INCOMPLETE" in project.call("report", expect=3).stdout
    assert list(project.run("--resume").outcomes.values()) == ["passed"] * 300


def test_resume_refuses_a_changed_environment(project, tmp_path):
    package = wheel(tmp_path, "extra", "1", {"extra.py": "x = 1"})
    project.suite({"test_a.py": PASSING}, defaults={"packages": [str(package)]})
    project.run()
    wheel(tmp_path, "extra", "1", {"extra.py": "x = 2"})
    assert "changed" in project.run("--resume", expect=2).stderr
    assert "other options" in project.run("--resume", "-k", "ok", expect=2).stderr


def test_a_test_that_kills_its_supervisor_is_a_crash(project):
    project.suite(
        {
            "test_a.py": "import os, time\ndef test_a(): time.sleep(1); os.kill(os.getppid(), 9); time.sleep(99)\n"
            + PASSING
        }
    )
    assert project.run(expect=1).outcomes == {"test_a": "crashed", "test_ok": "passed"}


@pytest.mark.parametrize(
    "bomb",
    [
        "class Bomb:\n    def __del__(self, abort=os.abort): abort()\nbomb = Bomb()",
        "libc = ctypes.CDLL(None); libc['__cxa_atexit'](libc.abort, None, None)",
        "ctypes.CDLL('NOTES/bomb.so')",
    ],
    ids=["python destructor", "c exit handler", "library destructor"],
)
def test_every_stage_of_a_forked_processs_exit_can_be_seen_to_crash(project, bomb, unavailable):
    shutil.which("gcc") or unavailable("gcc is not installed")
    code = "void abort(void); __attribute__((destructor)) void bomb(void) { abort(); }"
    subprocess.run(["gcc", "-shared", "-xc", "-", "-o", project.notes / "bomb.so"], input=code, text=True, check=True)
    project.suite({"test_a.py": f"import ctypes, os\n{bomb}\n{PASSING}"})
    run = project.run(expect=3)
    assert run.outcomes == {"test_ok": "passed", "test_a.py": "error"}
    assert run.tests["test_a.py"]["start"] == "forked"


def test_a_password_that_equals_one_of_our_words_breaks_nothing(project):
    project.suite({"test_a.py": PASSING}, envs=["result"])
    assert project.run(A_PASSWORD="passed", B_PASSWORD="result").outcomes == {"test_ok": "passed"}


def test_a_terminal_that_cannot_show_a_name_gets_escapes(project):
    project.suite({"test_写.py": PASSING})
    assert "test_\\u5199.py" in project.finish(project.start("run", PYTHONIOENCODING="cp1252"), expect=0).stdout


def test_latest_points_at_a_run_from_its_start(project):
    project.suite(
        {"test_a.py": "import os, time\ndef test_a():\n    while not os.path.exists('NOTES/go'): time.sleep(0.1)\n"}
    )
    process = project.start("run")
    wait_for(lambda: project.journal_has('"began"'))
    assert not json.loads(project.call("report", "--format", "json", expect=3).stdout)["complete"]
    (project.notes / "go").touch()
    assert project.finish(process, 0).report["complete"]


def test_the_printed_command_names_only_its_own_file_of_those_that_were_given(project):
    project.suite({"test_a.py": "def test_a(): assert False", "test_b.py": "def test_b(): pass"})
    (cause,) = project.run("test_a.py", "test_b.py", expect=1).report["causes"]
    assert cause["command"].endswith(" -k test_a test_a.py")


def test_the_printed_command_reproduces_a_failure(project):
    source = (
        "import pytest\n@pytest.mark.parametrize('x', ['a b', \"$(touch owned)'\"])\ndef test_x(x): assert x == 'a b'\n"
    )
    project.suite({"test_a.py": source}, envs=["one", "two"])
    command = next(line for line in project.run(expect=1).stdout.splitlines() if "$ npumatrix" in line)
    again = project.sh(command.strip().removeprefix("$ "), expect=1)
    assert list(again.outcomes.values()) == ["failed"]
    assert not (project.root / "owned").exists()


def test_secrets_reach_no_result_file(project):
    source = """
        import os
        def test_leak():
            print(os.environ["MY_TOKEN"], "https://me:url-secret@example.invalid/x?token=query-secret")
            assert False, os.environ["MY_TOKEN"] + " " + os.environ["DB_PASSWORD"]
    """
    project.suite({"test_a.py": source}, vars={"DB_PASSWORD": "hunter2hunter2"})
    run = project.run(expect=1, MY_TOKEN="tok-1234567")
    stored = run.output + run.stored_text
    assert "***" in stored
    assert [s for s in ("tok-1234567", "hunter2hunter2", "url-secret", "query-secret") if s in stored] == []


def test_shards_merge_into_the_whole_table(project):
    files = {f"test_{n}.py": f"import math\ndef test_sqrt_{n}(): assert math.sqrt({n}) < 2\n" for n in range(5)}
    project.suite(files, envs=["one", "two"], apis=["math.sqrt"])
    whole = project.run(expect=1)
    shards = [project.run("--shard", f"{n}/3", "--durations", whole.folder, expect=None) for n in (1, 2, 3)]
    assert sum(len(shard.lines) for shard in shards) == len(whole.lines)
    moved = shutil.copytree(shards[2].folder, project.root / "downloaded")
    merged = project.call("merge", shards[0].folder.name, shards[1].folder, moved, expect=1)
    assert merged.cells == whole.cells
    assert all((merged.folder / line["log"]).exists() for line in merged.lines)

    partial = project.call("merge", shards[0].folder, shards[1].folder, expect=3)
    assert "shard 3/3 is missing" in partial.stdout
    assert sum(line["outcome"] == "not-run" for line in partial.lines) == len(shards[2].lines)
    assert "two of the runs" in project.call("merge", shards[0].folder, shards[0].folder, expect=2).stderr
    project.write("src/test_0.py", PASSING)
    other = project.run("--shard", "3/3", expect=None)
    assert "different commits" in project.call("merge", shards[0].folder, other.folder, expect=2).stderr


def test_a_dry_run_shows_the_files_and_builds_nothing(project, own_cache):
    project.suite({"test_a.py": PASSING})
    assert "test_a.py" in project.run("--dry-run").stdout
    assert not (project.root / "results").exists()
    assert not (own_cache / "envs").exists()
