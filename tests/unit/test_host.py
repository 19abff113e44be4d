import os
import shutil
from types import SimpleNamespace

import pytest

from npumatrix import devices
from npumatrix.base.errors import SetupError
from npumatrix.cli import main
from support.ascend import StandInHost
from support.project import PASSING


def source_cann(scripts):
    return devices.NPU.installed_cann(scripts, devices.ON_HOST)


@pytest.mark.parametrize(
    ("user", "versions"), [(0, ["9.0", "8.1", "8.5", "8.0"]), (1000, ["8.5", "8.0", "9.0", "8.1"])]
)
def test_cann_is_found_in_both_layouts_and_under_both_prefixes(tmp_path, monkeypatch, user, versions):
    host = StandInHost(tmp_path)
    places = {"9.0": "usr/local/Ascend/cann", "8.1": "usr/local/Ascend/ascend-toolkit"}
    places |= {"8.5": "home/Ascend/cann", "8.0": "home/Ascend/ascend-toolkit"}
    installs = {version: host.install_cann(place, version) for version, place in places.items()}
    monkeypatch.setenv("NPUMATRIX_SYSROOT", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("ASCEND_HOME_PATH", raising=False)
    monkeypatch.setattr(os, "geteuid", lambda: user)
    for version in versions:
        assert source_cann([]).version == version
        shutil.rmtree(installs[version])
    with pytest.raises(SetupError, match="CANN was not found"):
        source_cann([])


def test_a_script_with_windows_line_ends_is_named_as_such(tmp_path):
    (tmp_path / "set_env.sh").write_bytes(b"export ASCEND_HOME_PATH=/opt/cann\r\n")
    with pytest.raises(SetupError, match="Windows line ends"):
        source_cann([str(tmp_path / "set_env.sh")])


def test_the_disk_is_checked_before_the_large_torch_is_fetched(project, own_cache, toy_pair, monkeypatch, capsys):
    project.suite({"test_a.py": PASSING}, envs=[], extra=f"[env.one]\n{toy_pair}")
    for name, value in project.variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=2**29))
    assert main(["run", "-c", str(project.root / "matrix.toml")]) == 3
    assert "has 0.5 GB free" in capsys.readouterr().out
    assert not list(own_cache.glob("envs/*"))
