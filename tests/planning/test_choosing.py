"""Which files and functions a suite runs, and what is said about those that it cannot."""

import json

import pytest

from npumatrix.base.errors import Exit, UsageError
from npumatrix.plan.past import FilePast
from support.project import PASSING, commit, diff, toml

OLD = "2020-01-01T00:00:00Z"
TWO_TESTS = "class TestA:\n    def test_one(self):\n        assert 1\n\n    def test_two(self):\n        assert 2\n"
APPENDED = TWO_TESTS + "\n    def test_three(self):\n        assert 3\n"
ABOUT_NEG = '"""Tests torch.neg."""\nimport torch\ndef test_neg(): torch.neg(torch.ones(1))\n'
ABOUT_FLIP = ABOUT_NEG.replace("neg", "flip")
DOCS_PAGE = "|API名称|是否支持|\n|--|--|\n|torch.neg|是|\n|torch.cosh|否|\n"


def git_suite(project, extra="", **keys):
    lines = "".join(f"{key} = {toml(value)}\n" for key, value in ({"source": "s", "tests": ["test"]} | keys).items())
    project.matrix(f'[env.one]\n[source.s]\ngit = "repo"\n[suite.s]\n{lines}{extra}')


def branches(project, tests):
    project.write("repo/test_a.py", PASSING)
    commit(project.root / "repo", "v-one")
    project.write("repo/test_b.py", PASSING)
    commit(project.root / "repo", "v-two")
    source = '[source.s]\ngit = "repo"\nref = "v-{env}"\n'
    project.matrix(f'[env.one]\n[env.two]\n{source}[suite.s]\nsource = "s"\ntests = {toml(tests)}\n')


def test_exclude_takes_files_folders_and_globs(project, plan):
    names = ["test_a.py", "test_b.py", "far/test_c.py", "near/test_slow_d.py", "near/test_e.py"]
    project.suite(dict.fromkeys(names, PASSING), exclude=["test_b.py", "far", "**/test_slow_*.py"])
    assert list(plan().files()) == ["near/test_e.py", "test_a.py"]


def test_a_misspelt_exclude_is_a_warning(project, plan):
    project.suite({"test_a.py": PASSING}, exclude=["test_b.py"])
    assert plan().notices == [("", "exclude-unmatched", False)]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("pytest.ini", "[pytest]\npython_files = check_*.py\n"),
        ("setup.cfg", "[tool:pytest]\npython_files =\n    check_*.py\n"),
        ("pyproject.toml", '[tool.pytest.ini_options]\npython_files = ["check_*.py"]\n'),
    ],
)
def test_python_files_decides_which_files_are_tests(project, plan, name, settings):
    project.suite({name: settings, "sub/check_a.py": PASSING, "sub/test_data.py": ""})
    assert list(plan().files()) == ["sub/check_a.py"]


def test_a_listed_file_that_one_branch_lacks_is_mentioned(project, plan):
    branches(project, ["test_a.py", "test_b.py"])
    assert plan().notices == [("one", "entry-absent", False)]
    assert plan(envs=("one",)).notices == [("", "entry-elsewhere", False)]


@pytest.mark.parametrize("envs", [(), ("one",)])
def test_a_listed_file_that_no_branch_has_is_a_problem(project, plan, envs):
    branches(project, ["test_a.py", "test_typo.py"])
    assert plan(envs=envs).notices == [("", "matches-nowhere", True)]


def test_case_paths_names_an_entry_that_matches_no_file(project, plan):
    files = {"test/test_a.py": PASSING, "test/test_b.py": PASSING}
    project.suite(files | {"p.yml": "whitelist:\n  - test_a.py\n  - test_B.py\nblacklist:\n"}, case_paths="src:p.yml")
    result = plan()
    assert list(result.files()) == ["test/test_a.py"]
    assert 'no file matches test/test_B.py. Did you mean "test/test_b.py"?' in result.text


@pytest.mark.parametrize(
    ("key", "content", "message"),
    [
        ("case_paths", "whitelist: [a]\nwhitelist: [b]\n", "whitelist more than once"),
        ("case_paths", "whitelist: " + "[" * 5000 + "]" * 5000, "nested too deeply"),
        ("case_paths", "#" * 2**20 + "\n", "larger than the limit of 1 MiB"),
    ],
    ids=["repeated key", "deep YAML", "large YAML"],
)
def test_a_list_that_cannot_be_trusted_is_a_usage_error(project, plan, key, content, message):
    project.suite({"test_a.py": PASSING, "list": content}, **{key: "src:list"})
    with pytest.raises(UsageError, match=message):
        plan()


@pytest.mark.parametrize("since", ["2021-01-01", "30 days ago", "HEAD~1", "old"])
def test_changed_since_takes_new_files_and_appended_tests(project, plan, since):
    for name in ("test_same.py", "test_appended.py", "test_commented.py"):
        project.write(f"repo/test/{name}", TWO_TESTS)
    commit(project.root / "repo", "old", GIT_COMMITTER_DATE=OLD)
    project.write("repo/test/test_appended.py", APPENDED)
    project.write("repo/test/test_commented.py", "# A licence\n" + TWO_TESTS)
    project.write("repo/test/test_new.py", TWO_TESTS)
    commit(project.root / "repo", "main")
    git_suite(project, changed_since=since)
    result = plan()
    assert result.files() == {"test/test_appended.py": ("TestA.test_three",), "test/test_new.py": ()}
    assert result.planned.too_old == {"one": ["test/test_commented.py", "test/test_same.py"]}


def test_changed_since_sees_uncommitted_work_in_a_path(project, plan):
    project.suite({"test_a.py": TWO_TESTS, "test_b.py": TWO_TESTS}, changed_since="HEAD")
    commit(project.root)
    project.write("src/test_a.py", APPENDED)
    assert plan().files() == {"test_a.py": ("TestA.test_three",)}


def test_changed_since_takes_new_and_edited_patches_whatever_the_age_of_upstream(project, plan):
    def patch(name, after):
        project.write(f"repo/patches/{name}.patch", "").write_text(diff(f"{name}.py", TWO_TESTS, after))

    for name in ("test_same", "test_edited", "test_new", "test_transferred", "test_unpatched"):
        project.write(f"upstream/{name}.py", TWO_TESTS)
    commit(project.root / "upstream")
    first = TWO_TESTS.replace("assert 1", "assert 11")
    patch("test_same", first)
    patch("test_edited", first)
    commit(project.root / "repo", GIT_COMMITTER_DATE=OLD)
    patch("test_edited", first.replace("assert 2", "assert 22"))
    patch("test_new", first)
    patch("test_transferred", "from torch_npu.contrib import transfer_to_npu\n" + first)
    commit(project.root / "repo")
    extra = '[source.up]\ngit = "upstream"\n[patches.p]\nfrom = "s:patches"\nto = "up"\n'
    git_suite(project, extra, source="up", tests="patched", patches=["p"], changed_since="2021-01-01")
    assert plan().files() == {
        "test_edited.py": ("TestA.test_two",),
        "test_new.py": ("TestA.test_one",),
        "test_transferred.py": (),
    }


def test_a_quiet_branch_says_that_nothing_has_changed(project, plan):
    project.write("repo/test/test_a.py", PASSING)
    commit(project.root / "repo", GIT_COMMITTER_DATE=OLD)
    git_suite(project, changed_since="7 days ago")
    assert plan().notices == [("one", "nothing-recent", False)]
    assert plan(suites=("s",), targets=("test/test_a.py",)).files() == {"test/test_a.py": ()}


def test_an_auto_suite_has_the_subjects_of_each_file(project, plan):
    project.suite({"test_a.py": ABOUT_NEG, "test_b.py": ABOUT_FLIP}, apis="auto")
    assert [unit.subjects for unit in plan().planned.units] == [("torch.neg",), ("torch.flip",)]


def test_api_narrows_an_auto_suite(project, plan):
    project.suite({"test_a.py": ABOUT_NEG, "test_b.py": ABOUT_FLIP}, apis="auto")
    assert list(plan(apis=("torch.fl*",)).files()) == ["test_b.py"]
    assert plan(apis=("torch.nge",)).notices == [("", "api-unmatched", True)]


def test_a_file_in_no_suite_has_its_subjects_inferred_unless_they_are_named(project, plan):
    project.matrix("[env.one]\n")
    project.write("test_a.py", ABOUT_NEG)
    inferred, named = (plan(targets=("test_a.py",), apis=apis).plan.jobs[0] for apis in ((), ("torch.ones",)))
    assert (inferred.setting.suite.infers_apis, inferred.unit.subjects) == (True, ("torch.neg",))
    assert (named.setting.suite.infers_apis, named.setting.suite.apis) == (False, ["torch.ones"])


def test_the_conformance_suite_needs_no_source_and_gets_its_tolerances(project, plan):
    tolerances = {"torch.cosh": {"float16": {"rtol": 0.5}}}
    project.matrix(f'[env.one]\n[suite.c]\nbuiltin = "conformance"\ntolerances = {toml(tolerances)}\n')
    on_npu = plan(device="sim", apis=("torch.cosh",))
    assert json.loads(on_npu.plan.jobs[0].setting.variables["NPUMATRIX_TOLERANCES"]) == tolerances
    assert plan(device="cpu").blocked == dict.fromkeys(on_npu.files(), "needs-npu")


def documented(project, docs="s:docs"):
    project.write("repo/docs/pytorch_2-7-1/torch.md", DOCS_PAGE)
    commit(project.root / "repo", "master")
    (project.root / "repo/docs/pytorch_2-7-1/torch.md").unlink()
    project.write("repo/test/test_a.py", ABOUT_NEG)
    commit(project.root / "repo", "release")
    git_suite(project, f'[surface]\ndocs = "{docs}"\nref = "master"\n[env.two]\ntorch = "2.9.0"\n', apis="auto")
    matrix = project.root / "matrix.toml"
    matrix.write_text(matrix.read_text().replace("[env.one]\n", '[env.one]\ntorch = "2.7.1"\n'))


def test_the_surface_has_each_versions_documented_apis(project, plan):
    documented(project)
    result = plan()
    assert {env: list(apis) for env, apis in result.planned.surface.items()} == {"one": ["torch.neg", "torch.cosh"]}
    assert result.notices == [("two", "no-docs-for-version", False)]


def test_docs_that_cannot_be_read_are_a_problem_and_the_tests_still_run(project, plan):
    documented(project, docs="s:dcos")
    result = plan(envs=("one",))
    assert (list(result.files()), result.notices) == (["test/test_a.py"], [("one", "no-surface", True)])


def test_a_dry_run_shows_environments_files_and_subjects_and_builds_nothing(project, plan, own_cache):
    project.suite({"test_a.py": ABOUT_NEG}, apis="auto", needs="npu")
    preview = plan.dry_run()
    assert "one: device cpu" in preview.text
    assert "skipped because the suite needs an NPU" in preview.text
    assert "    test_a.py\n      subjects: torch.neg\n" in preview.text
    assert (preview.status, (own_cache / "envs").exists()) == (Exit.GOOD, False)


def test_a_dry_run_of_a_misspelt_file_is_incomplete(project, plan):
    project.suite({"test_a.py": PASSING}, tests=["test_a.py", "test_c.py"])
    preview = plan.dry_run()
    assert (preview.status, '"test_c.py" matches no test' in preview.text) == (Exit.INCOMPLETE, True)


def test_fuzz_is_a_warning_of_the_run(project, plan):
    patch = diff("test_a.py", TWO_TESTS, TWO_TESTS.replace("assert 1", "assert 11")).replace("class TestA", "class X")
    project.write("patches/a.patch", "").write_text(patch)
    extra = '[source.p]\npath = "patches"\n[patches.p]\nfrom = "p:."\nto = "src"\n'
    project.suite({"test_a.py": TWO_TESTS}, patches=["p"], extra=extra)
    assert plan().notices == [("one", "patches-fuzzy", False)]


@pytest.mark.parametrize(
    ("past", "chosen"),
    [
        (FilePast(), None),
        (FilePast(failing=("test/test_a.py::TestANPU::test_two_npu_float32",)), ("TestA.test_two",)),
        (FilePast(failing=("test/test_a.py",)), ()),
        (FilePast(is_unfinished=True, functions=("TestA.test_one",)), ("TestA.test_one",)),
    ],
)
def test_an_old_test_stays_chosen_while_it_fails_or_is_left_out(project, plan, past, chosen):
    project.write("repo/test/test_a.py", TWO_TESTS)
    commit(project.root / "repo", GIT_AUTHOR_DATE=OLD, GIT_COMMITTER_DATE=OLD)
    git_suite(project, changed_since="7 days ago")
    plan.past["one", "s", "test/test_a.py"] = past
    assert plan().files().get("test/test_a.py") == chosen
