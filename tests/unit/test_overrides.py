"""`--wheel`: which environments a candidate wheel goes to."""

import pytest

from npumatrix.base.errors import UsageError
from npumatrix.config.load import load
from npumatrix.config.overrides import with_overrides

MATRIX = """
[source.code]
path = "."
[env.built]
torch = "2.7.1"
torch_npu = { source = "code", build = "make" }
[env.other]
torch = "2.9.0"
torch_npu = "2.9.0"
"""
CANDIDATE = "torch_npu-2.7.1.post12+git1234567-cp311-cp311-linux_aarch64.whl"


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "matrix.toml").write_text(MATRIX)
    return load(tmp_path / "matrix.toml")


def test_a_wheel_replaces_torch_npu_for_its_own_torch_only(config, tmp_path):
    (tmp_path / CANDIDATE).touch()
    built, other = with_overrides(config, wheels=[CANDIDATE]).env.values()
    assert (built.torch_npu, built.wheel_build, other.torch_npu) == (str(tmp_path / CANDIDATE), None, "2.9.0")
    assert config.env["built"].wheel_build


@pytest.mark.parametrize(
    ("names", "complaint"),
    [
        (["candidate.whl"], "is not named like a wheel"),
        (["torch-2.7.1-py3-none-any.whl"], "is not a wheel of torch_npu"),
        (["torch_npu-2.8.0-py3-none-any.whl"], "needs torch 2.8.0"),
        ([CANDIDATE, "torch_npu-2.7.1-py3-none-any.whl"], "are both for torch 2.7.1"),
    ],
)
def test_a_wheel_that_would_not_be_tested_is_refused(config, tmp_path, names, complaint):
    with pytest.raises(UsageError, match="there is no file"):
        with_overrides(config, wheels=names[:1])
    for name in names:
        (tmp_path / name).touch()
    with pytest.raises(UsageError, match=complaint):
        with_overrides(config, wheels=names)
