import json

from support.project import PASSING, commit, diff, git

FAILING = "def test_x():\n    assert 1 == 2\n"
FIXED = "import math\ndef test_sqrt():\n    assert math.sqrt(4) == 2\n"


def branches(project, **keys):
    project.write("repo/test/test_a.py", PASSING)
    commit(project.root / "repo", "v-one", GIT_COMMITTER_DATE="2020-01-01T00:00:00Z")
    project.write("repo/test/test_new.py", "def test_new(): pass\n")
    project.write("repo/large.json", "{}")
    commit(project.root / "repo", "v-two")
    more = "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
    project.matrix(
        f'[env.one]\n[env.two]\n[source.s]\ngit = "repo"\nref = "v-{{env}}"\n'
        f'[suite.s]\nsource = "s"\ntests = ["test/test_a.py", "test/test_new.py"]\n{more}'
    )


def test_each_environment_gets_its_own_branch_and_an_absent_file_is_no_error(project):
    branches(project)
    project.write("repo/test/test_a.py", FAILING)
    run = project.run()
    assert run.statuses["test/test_new.py", "one"] == "untested"
    assert run.statuses["test/test_new.py", "two"] == "unproven"
    assert [source["commit"] for source in run.report["sources"]] == [
        git(project.root / "repo", "rev-parse", b) for b in ("v-one", "v-two")
    ]
    assert git(project.root / "repo", "status", "--porcelain") == "M test/test_a.py"
    assert '"test/test_new.py" is not in this version' in run.stdout


def test_changed_since_runs_only_the_appended_test(project):
    project.suite({"test_a.py": FAILING}, changed_since="HEAD")
    commit(project.root)
    project.write("src/test_a.py", FAILING + PASSING)
    assert project.run().outcomes == {"test_ok": "passed"}


def test_a_missing_blob_matters_only_if_it_is_needed(project, own_cache):
    branches(project)

    def lose(path):
        name = git(project.root / "repo", "rev-parse", f"v-two:{path}")
        (project.root / "repo/.git/objects" / name[:2] / name[2:]).unlink()

    lose("large.json")
    assert set(project.run("--env", "two").outcomes.values()) == {"passed"}
    lose("test/test_new.py")
    run = project.run("--env", "two", expect=3, NPUMATRIX_CACHE=str(own_cache / "second"))
    assert run.outcomes == {"test_ok": "passed", "test/test_new.py": "error"}


def test_a_missing_branch_is_an_error_for_its_environment_only(project):
    branches(project)
    git(project.root / "repo", "branch", "--move", "v-one", "v-once")
    run = project.run(expect=3)
    assert 'Did you mean "v-once"?' in run.stdout
    assert (run.statuses["test/test_a.py", "one"], run.statuses["test/test_a.py", "two"]) == ("error", "unproven")


def test_tests_cannot_write_to_the_users_folder_another_column_or_the_next_run(project):
    source = """
        import pathlib
        def test_writes():
            for path in (pathlib.Path(__file__).with_name("litter"), pathlib.Path("litter")):
                assert not path.exists()
                path.touch()
    """
    project.suite({"test_写.py": source}, envs=["one", "two"])
    project.run()
    project.run()
    assert [path.name for path in (project.root / "src").iterdir()] == ["test_写.py"]


def patched_suite(project, files, patches, **keys):
    for name, text in patches.items():
        project.write(f"patches/{name}", "").write_text(text)
    extra = '[source.p]\npath = "patches"\n[patches.p]\nfrom = "p:."\nto = "src"\n'
    project.suite(files, patches=["p"], extra=extra, **keys)


def test_a_failed_patch_spoils_its_own_tests_and_those_that_import_them(project):
    files = {"test_good.py": FAILING, "test_bad.py": "def test_floor(): pass\n", "test_alone.py": PASSING}
    files["test_user.py"] = "import test_bad\ndef test_y(): pass\n"
    patches = {
        "good.diff": diff("test_good.py", FAILING, FIXED),
        "bad.patch": diff("test_bad.py", "something else\n", "x = 1\n"),
        "user.patch": diff("test_user.py", files["test_user.py"], files["test_user.py"] + "# patched\n"),
    }
    patched_suite(project, files, patches, tests="patched", apis=["math.sqrt", "math.floor"])
    run = project.run(expect=3)
    assert run.outcomes == {"test_sqrt": "passed", "test_bad.py": "error", "test_user.py": "error"}
    # Sources are prepared on threads of their own, whose commands belong in the log too.
    assert " s: patch --force" in (run.folder / "debug.log").read_text()
    assert run.column() == {"math.sqrt": "pass", "math.floor": "error"}
    assert {patch["name"]: len(patch["sha256"]) for patch in run.report["patches"]} == dict.fromkeys(patches, 64)
    assert (project.root / "src/test_good.py").read_text() == FAILING


def test_a_failed_patch_to_a_helper_spoils_the_suite(project):
    patched_suite(project, {"test_a.py": PASSING, "helper.py": "x = 1\n"}, {"h.patch": diff("helper.py", "y\n", "z\n")})
    assert project.run(expect=3).outcomes == {"test_a.py": "error"}


def test_an_empty_patch_set_is_an_error_unless_optional(project):
    patched_suite(project, {"test_a.py": PASSING}, {"README": ""})
    assert "holds no patch" in project.run(expect=3).stdout
    with (project.root / "matrix.toml").open("a") as matrix:
        matrix.write("optional = true\n")
    assert project.run().outcomes == {"test_ok": "passed"}


def test_torch_npus_own_lists_are_taken_as_they_are(project):
    source = """
        import unittest
        class TestOpsNPU(unittest.TestCase):
            def test_off_npu_float32(self): self.fail()
            def test_a2(self): self.fail()
            def test_910a(self): pass
            def test_also_off(self): self.fail()
            def test_also(self): pass
        class TestOther(unittest.TestCase):
            def test_off(self): pass
    """
    disabled = {
        "test_off (__main__.TestOps)": ["", [""]],
        "test_also_off (__main__.TestOps)": ["", [""]],
        "test_a2 (__main__.TestOpsNPU)": ["too slow", ["A2"]],
        "test_910a (__main__.TestOpsNPU)": ["", ["910A"]],
    }
    files = {"test/nn/test_a.py": source, "test/nn/test_no.py": FAILING, "test/test_out.py": FAILING}
    files |= {"off.json": json.dumps(disabled), "paths.yml": "whitelist:\n  - test/nn\nblacklist:\n  - nn/test_no*\n"}
    project.suite(files, disabled="src:off.json", case_paths="src:paths.yml")
    run = project.run()
    skipped, passed = ["test_off_npu_float32", "test_also_off", "test_a2"], ["test_910a", "test_also", "test_off"]
    assert run.outcomes == dict.fromkeys(skipped, "skipped") | dict.fromkeys(passed, "passed")
    assert run.tests["test_a2"]["message"] == "disabled by src:off.json: too slow"
    (project.root / "src/off.json").unlink()
    assert "cannot read off.json" in project.run(expect=3).stdout
