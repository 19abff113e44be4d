from pathlib import Path

import pytest
import tomli

from npumatrix.base.errors import UsageError
from npumatrix.config import starter
from npumatrix.config.load import load

GOOD = """
[defaults]
vars = {A = "1", B = "1"}
timeout = 5
[env."2.11.0rc1"]
torch = "2.11.0"
torch_npu = "2.11.0rc1"
vars = {B = "二"}
[source.code]
git = "我的 仓库"
ref = "v{torch}"
[suite.s]
source = "code"
tests = ["test"]
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_files_as_editors_save_them(tmp_path, encoding):
    (tmp_path / "m.toml").write_text(GOOD, encoding=encoding, newline="\r\n")
    config = load(tmp_path / "m.toml")
    env = config.env["2.11.0rc1"]
    assert (env.timeout, env.vars) == (5, {"A": "1", "B": "二"})
    assert config.path(config.source["code"].git) == tmp_path / "我的 仓库"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("timeout", "timeuot", 'defaults.timeuot: unknown key. Did you mean "timeout"?'),
        ("[suite.s]", "[suites.s]", 'suites: unknown key. Did you mean "suite"?'),
        ('torch = "2.11.0"', "torch = 2.10", 'env."2.11.0rc1".torch: 2.10 must be text. Put it in quotes: "2.10".'),
        ('"2.11.0rc1"]', "2.11.0]", 'env.2.11: a name with dots needs quotes, as in [env."2.7.1"].'),
        (
            'torch = "2.11.0"',
            'torch = "2.9.0"',
            'torch_npu 2.11.0rc1 does not go with torch 2.9.0. Set torch = "2.11.0"',
        ),
        ('torch = "2.11.0"', "", "torch_npu needs the torch version"),
        ('torch_npu = "2.11.0rc1"', 'torch_npu = "torch_npu-2.11.0-x.whl"', "no wheel at"),
        ('source = "code"', 'source = "cod"', 'suite.s.source: no source "cod". Did you mean "code"?'),
        ('["test"]', '["test"]\nenvs = ["2.11.0"]', 'suite.s.envs: no environment "2.11.0". Did you mean "2.11.0rc1"?'),
        ('["test"]', '"test"', 'suite.s.tests: must be a list. Write ["test"].'),
        ('["test"]', '"patched"', "needs a patch set"),
        ('["test"]', "[]", "suite.s.tests: must not be empty."),
        ('["test"]', '["../x"]', "leaves its source"),
        ('["test"]', '["test"]\nmap = {"a.b" = ["*"]}', "suite.s.map: no API"),
        ("{torch}", "{troch}", 'source.code.ref: no placeholder "troch". Did you mean "torch"?'),
        ("timeout = 5", 'device = "NPU"', 'defaults.device: "NPU" is not allowed. Did you mean "npu"?'),
        ("timeout = 5", "timeout = 0", "defaults.timeout: must be greater than 0"),
        ("timeout = 5", 'packages = ["--no-deps"]', "is not a requirement"),
        ("timeout = 5", 'packages = ["torch==2.0"]', "competes with"),
        ("timeout = 5", "timeout = ", "not valid TOML"),
        ('"2.11.0rc1"]', '"../up"]', "a name has up to"),
        ('vars = {B = "二"}', 'refs = {cod = "x"}', 'refs: no source "cod". Did you mean "code"?'),
        ('vars = {B = "二"}', 'repairs = ["transfer"]', 'Did you mean "transfer-to-npu"?'),
        ('torch_npu = "2.11.0rc1"', 'torch_npu = {source = "code"}', "torch_npu.build: missing"),
        ('torch_npu = "2.11.0rc1"', 'torch_npu = {source = "x", build = "b"}', 'torch_npu.source: no source "x"'),
        ('["test"]', '["test"]\napis = ["auto"]', 'write apis = "auto", with no brackets'),
        ('["test"]', '["test"]\napis = ["a.b"]\nunsupported = ["a.bb"]', "suite.s.unsupported: no API"),
        ('["test"]', '["test"]\nexclude = ["t.py::test_x"]', "only files can be left out"),
        ('["test"]', '["test"]\nchanged_since = "last week"', "is not a ref or a date"),
        ('["test"]', '["test"]\nchanged_since = "2026-02-30"', "is not a ref or a date"),
        ('["test"]', '["test"]\ninclude = [{source = "code", path = []}]', 'Did you mean "paths"?'),
        ('["test"]', '["test"]\nbuiltin = "conformance"', "suite.s.source: a builtin suite brings its own tests"),
        ('["test"]', '["test"]\ntolerances = {"a" = {fp16 = {rtol = 1}}}', 'no dtype "fp16"'),
        ('["test"]', '["test"]\n[surface]\ndocs = "docs"', 'surface.docs: "docs" names no source'),
        ("[defaults]", 'extends = "gone.toml"\n[defaults]', "extends: there is no file at"),
        ("[defaults]", 'extends = "m.toml"\n[defaults]', "leads back to this file"),
        ("[defaults]", 'without = ["suite"]\n[defaults]', "Name the other file in `extends`"),
    ],
)
def test_each_mistake_names_its_file_key_and_remedy(tmp_path, old, new, message):
    (tmp_path / "m.toml").write_text(GOOD.replace(old, new))
    with pytest.raises(UsageError) as caught:
        load(tmp_path / "m.toml")
    assert str(caught.value).startswith(f"{tmp_path / 'm.toml'}: ")
    assert message in str(caught.value)


def extended(tmp_path, text):
    (tmp_path / "base").mkdir(exist_ok=True)
    (tmp_path / "base/m.toml").write_text(GOOD)
    (tmp_path / "top.toml").write_text(f'extends = "base/m.toml"\n{text}')
    return load(tmp_path / "top.toml")


def test_extends_merges_tables_key_by_key(tmp_path):
    config = extended(tmp_path, '[defaults]\nvars = {A = "2"}\n[suite.s]\ntests = ["other"]\n')
    env, suite = config.env["2.11.0rc1"], config.suite["s"]
    assert (env.timeout, env.vars, suite.source, suite.tests) == (5, {"A": "2", "B": "二"}, "code", ["other"])
    assert config.files == (tmp_path / "top.toml", tmp_path / "base/m.toml")


def test_an_inherited_path_starts_at_its_own_file(tmp_path):
    assert extended(tmp_path, "").location_of("code", "2.11.0rc1") == str(tmp_path / "base/我的 仓库")


def test_a_path_replaces_an_inherited_repository(tmp_path):
    assert extended(tmp_path, '[source.code]\npath = "."\n').source["code"].git is None


def test_without_leaves_out_inherited_tables(tmp_path):
    config = extended(tmp_path, 'without = ["suite", "env.2.11.0rc1"]\n[env.other]\n')
    assert (list(config.env), config.suite) == (["other"], {})


def test_a_mistake_in_the_extended_file_names_that_file(tmp_path):
    with pytest.raises(UsageError, match=r"base/m\.toml: suite\.s\.source: no source"):
        extended(tmp_path, 'without = ["source"]\n')


def test_the_digest_follows_what_the_files_say(tmp_path):
    plain = extended(tmp_path, "").digest
    assert extended(tmp_path, "# a comment\n").digest == plain
    (tmp_path / "base/m.toml").write_text(GOOD.replace("timeout = 5", "timeout = 6"))
    assert load(tmp_path / "top.toml").digest != plain


@pytest.mark.parametrize("latest", [False, True])
def test_the_matrices_that_init_writes(tmp_path, latest):
    starter.write(tmp_path, latest=latest)
    matrix, nightly = load(tmp_path / "matrix.toml"), load(tmp_path / "nightly.toml")
    newest = list(matrix.env)[-1]
    assert (newest, matrix.ref_of("torch_npu", newest)) == (
        ("2.14.0", "master") if latest else ("2.12.0rc1", "v2.12.0")
    )
    assert nightly.env == load(tmp_path / "release.toml").env
    newest_wheels = tomli.loads(Path(starter.__file__).with_name("latest.toml").read_text())["env"]
    assert {name: env.torch_npu for name, env in nightly.env.items()} == {
        name: newest_wheels[name]["torch_npu"] for name in list(newest_wheels)[: len(matrix.env)]
    }
    assert [name for name, suite in nightly.suite.items() if suite.enabled] == ["new", "patched", "conformance"]
    assert not any(suite.since or suite.exclude for suite in load(tmp_path / "release.toml").suite.values())
    assert {env.vars["CI"] for env in matrix.env.values()} == {""}
    assert all(suite.finds_its_apis and not suite.apis for suite in nightly.suite.values())


def test_init_writes_nothing_where_it_would_replace_a_link(tmp_path):
    (tmp_path / "release.toml").symlink_to("unmounted/release.toml")
    with pytest.raises(UsageError, match=r"release\.toml: already there"):
        starter.write(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["release.toml"]


def test_a_mistake_stops_a_run_before_anything_is_made(project, own_cache):
    project.suite({})
    assert 'Did you mean "one"?' in project.run("--env", "ome", expect=2).stderr
    project.suite({}, oops=1)
    assert "matrix.toml: suite.main.oops" in project.run(expect=2).stderr
    assert not own_cache.exists()
    assert not (project.root / "results").exists()


def test_test_files_declare_the_apis_of_a_suite_wherever_it_is_inherited(project):
    project.suite(
        {"test_a.py": 'APIS = ["a.b"]\nUNSUPPORTED: list = ("a.c",)'}, apis_from=["src/test_a.py"], apis=["a.d"]
    )
    heir = project.write("elsewhere/matrix.toml", 'extends = "../matrix.toml"')
    before = load(heir)
    assert (before.suite["main"].apis, before.suite["main"].unsupported) == (["a.b", "a.c", "a.d"], ["a.c"])
    project.write("src/test_a.py", 'APIS = ["a.b", "a.c"]')
    assert load(heir).digest != before.digest


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "declares no API"),
        ("APIS = [f()]", "line 1: write a plain"),
        ("(", "not valid"),
        ('APIS = ["a b"]', "dotted"),
    ],
)
def test_a_bad_declaration_of_apis_is_refused(project, text, complaint):
    project.suite({"test_a.py": text}, apis_from=["src/test_a.py"])
    with pytest.raises(UsageError, match=f"suite.main.apis.*{complaint}"):
        load(project.root / "matrix.toml")
