"""What is read from a host, on a stand-in: CANN's parts, the kind of chip, and the signs of a broken driver."""

import platform
from pathlib import Path

import pytest

from npumatrix import devices
from npumatrix.base.errors import SetupError
from npumatrix.devices.ascend import compatibility
from npumatrix.devices.ascend.host import AscendHost
from npumatrix.envs.recipe import Recipe
from support.ascend import StandInHost

NNAL = "usr/local/Ascend/nnal/atb/set_env.sh"


@pytest.fixture(autouse=True)
def sysroot(tmp_path, monkeypatch):
    monkeypatch.setenv("NPUMATRIX_SYSROOT", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    for name in ("ASCEND_HOME_PATH", "ATB_HOME_PATH", devices.VISIBLE):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def host(tmp_path):
    return StandInHost(tmp_path)


def cann(*scripts):
    return devices.NPU.installed_cann(scripts, devices.ON_HOST)


def test_the_ops_package_has_a_version_of_its_own(host):
    assert cann().ops_version == ""
    info = host.cann / f"{platform.machine()}-linux/ascend_ops_install.info"
    info.write_text("innerversion=V100\nversion=9.1.0\n")
    assert (cann().version, cann().ops_version) == ("9.0.0", "9.1.0")


@pytest.mark.parametrize("sourced", [None, "usr/local/Ascend/cann-9.1.0", "usr/local/Ascend/ascend-toolkit/latest"])
def test_nnal_is_found_beside_cann(host, monkeypatch, sourced):
    if sourced:
        monkeypatch.setenv("ASCEND_HOME_PATH", str(host.install_cann(sourced, "9.1.0")))
    host.write(NNAL, 'export ATB_HOME_PATH="atb $1"\n')
    assert cann().variables["ATB_HOME_PATH"] == "atb --cxx_abi=1"


def test_nnal_is_not_added_to_what_the_user_has_chosen(host, monkeypatch):
    host.write(NNAL, "export ATB_HOME_PATH=found\n")
    assert "ATB_HOME_PATH" not in cann(str(host.cann / "set_env.sh")).variables
    monkeypatch.setenv("ATB_HOME_PATH", "mine")
    assert cann().variables["ATB_HOME_PATH"] == "mine"


def test_a_broken_nnal_leaves_cann_usable(host):
    host.write(NNAL, "false\n")
    assert cann().scripts == (str(host.cann / "set_env.sh"),)


@pytest.mark.parametrize(("chip", "family"), [("910B3", "910b"), ("Ascend910", "a3"), ("Ascend910_9392", "a3")])
def test_the_default_image_follows_the_chip(host, chip, family):
    host.write("state/table", (host.state / "table").read_text().replace("910B3", chip))

    def image(device, named=""):
        return Recipe("one", device, "container", "3.11", named, "", "", (), (), Path("/")).base_image()

    assert f"-{family}-ubuntu" in image("npu")
    assert "-910b-ubuntu" in image("cpu")
    assert image("npu", "mine:1-910b-x") == "mine:1-910b-x"


def pci(vendor, device):
    folder = "sys/bus/pci/devices/0000:c1:00.0"
    return {f"{folder}/vendor": f"{vendor}\n", f"{folder}/device": f"{device}\n"}


def write(root, files):
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)


@pytest.mark.parametrize(
    "files",
    [
        pci("0x19e5", "0xd802"),
        pci("0x19e5", "0xd803"),
        {"dev/davinci_manager": ""},
        {"dev/davinci3": ""},
        {"usr/local/Ascend/driver/version.info": ""},
        {"etc/ascend_install.info": ""},
        {"usr/local/bin/npu-smi": "not executable"},
    ],
)
def test_a_host_with_chips_and_no_npu_smi_never_makes_a_cpu_run(tmp_path, files):
    write(tmp_path, files)
    assert devices.choose("auto", devices.NPU.is_present) == "npu"
    with pytest.raises(SetupError, match=f"{tmp_path}.* shows that this is an Ascend host"):
        AscendHost().read_chips()


@pytest.mark.parametrize(
    "files", [pci("0x19e5", "0xa250"), pci("0x8086", "0xd802"), {"usr/local/Ascend/cann/set_env.sh": ""}]
)
def test_other_devices_and_a_bare_toolkit_are_no_chips(tmp_path, files):
    write(tmp_path, files)
    assert devices.choose("auto", devices.NPU.is_present) == "cpu"


@pytest.mark.parametrize(
    ("torch_npu", "cann_version", "code"),
    [
        ("2.7.1", "8.3.RC2", None),
        ("2.12.0+git1234567", "9.1.0", None),
        ("", "9.1.0", None),
        ("2.7.1", "9.1.0-beta.1", "cann-mismatch"),
        ("2.11.0rc1", "9.1.0", "cann-mismatch"),
        ("2.12.0.post3", "8.2.RC1", "cann-too-old"),
        ("2.7.1.post11", "9.0.0", "cann-too-old"),
        ("2.14.0", "9.0.0", "cann-too-old"),
        ("2.7.1.post11", "9.10.0", "cann-pair-unknown"),
        ("2.12.0rc1", "9.0.0", "cann-pair-unknown"),
        ("2.7.1", "unknown", "cann-pair-unknown"),
    ],
)
def test_only_a_pair_that_is_known_to_work_has_no_warning(torch_npu, cann_version, code):
    doubt = compatibility.doubt(torch_npu, cann_version)
    assert (doubt.code if doubt else None) == code


@pytest.mark.parametrize(
    ("torch_npu", "aborts"),
    [("2.7.1.post11", False), ("2.10.0.post6", False), ("2.10.0.post7", True), ("2.11.0", False), ("2.13.0rc1", True)],
)
def test_only_a_chip_needs_the_cpu_build_for_a_new_wheel(torch_npu, aborts):
    assert devices.NPU.needs_cpu_build(torch_npu) == aborts
    assert not devices.SIMULATOR.needs_cpu_build(torch_npu)
