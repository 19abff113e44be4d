import pytest

from npumatrix.config.load import load
from npumatrix.errors import UsageError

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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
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
    ],
)
def test_each_mistake_names_its_file_key_and_remedy(tmp_path, old, new, message):
    (tmp_path / "m.toml").write_text(GOOD.replace(old, new))
    with pytest.raises(UsageError) as caught:
        load(tmp_path / "m.toml")
    assert str(caught.value).startswith(f"{tmp_path / 'm.toml'}: ")
    assert message in str(caught.value)


def test_a_mistake_stops_a_run_before_anything_is_made(project, own_cache):
    project.suite({})
    assert 'Did you mean "one"?' in project.run("--env", "ome", expect=2).stderr
    project.suite({}, oops=1)
    assert "matrix.toml: suite.main.oops" in project.run(expect=2).stderr
    assert not own_cache.exists()
    assert not (project.root / "results").exists()
