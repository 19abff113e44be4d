"""`doctor --first-run`, on a stand-in host and on the simulator. Neither can confirm anything about real hardware."""

import os
import re
import signal

import pytest

from npumatrix.doctor.first_run.assumptions import ASSUMPTIONS
from support import real
from support.project import ROOT, Project, wait_for

# One check is about which packages are installed, and measuring adds one.
pytestmark = pytest.mark.unmeasured

NAMES = [assumption.name for assumption in ASSUMPTIONS]
# Each chip holds more memory while the process that last filled it lives, or for two more readings if it lingers.
SMI = r"""#!/bin/sh
[ "$2" = -m ] && exit
cd "$STAND_IN_STATE"
edits=
for card in 0 1; do
    [ -f user-of-$card ] || continue
    if [ -d "/proc/$(cat user-of-$card)" ]; then
        [ -f lingering ] && touch left-1 left-2
    elif ! rm left-1 2>/dev/null && ! rm left-2 2>/dev/null; then
        rm user-of-$card
        continue
    fi
    edits="$edits /^| $card 910B3/{n;s/3300/9000/};"
done
sed "$edits" table
echo "licence $HUB_TOKEN" >&2
"""
# Each fault of toy_cann.py and of the npu-smi above, and the assumption that it breaks.
FAULTS = {
    "fork-breaks-autograd": "fork",
    "folders-at-import": "job-folders",
    "lazy-compiler": "compiler-start",
    "private-cache": "compile-cache",
    "swapped-ids": "runtime-ids",
    "any-port": "hccl-ports",
    "one-job-per-chip": "shared-chips",
}


class FirstRun:
    """The file that a first run has written, which must confirm and refute nothing."""

    def __init__(self, project):
        self.text = (project.root / "sent.txt").read_text()
        self.reasons = dict(re.findall(r"^([\w-]+): not checked\n-+\n\nAssumption: .*\nReason: (.*)", self.text, re.M))
        assert list(self.reasons) == NAMES
        assert not re.search("confirmed|refuted", self.text.replace("This run confirmed nothing, because", "", 1))

    def rehearsals(self, outcome):
        return {name for name, reason in self.reasons.items() if f"As a rehearsal, the check {outcome}." in reason}


def start(project, *arguments, **variables):
    no_engine = f"unix://{project.root}/no.sock"
    return project.start("doctor", "--first-run", "sent.txt", *arguments, DOCKER_HOST=no_engine, **variables)


def first_run(project, *arguments, **variables):
    outcome = project.finish(start(project, *arguments, **variables), expect=3)
    assert "This run confirmed nothing" in outcome.stdout
    found = FirstRun(project)
    assert "fault of npumatrix itself" not in found.text
    found.output = outcome.output
    return found


@pytest.fixture
def host(project, ascend, toy_pair):
    """A stand-in host on which the experiments run."""
    project.matrix(f"[env.one]\n{toy_pair}")
    (ascend.cann / "python/site-packages/tbe.py").write_text((ROOT / "tests/support/toy_cann.py").read_text())
    ascend.smi.write_text(SMI)
    return ascend


def plant(host, *faults):
    for fault in faults:
        (host.state / fault).touch()


def test_a_sound_stand_in_host_passes_the_checks_and_confirms_nothing(project, host):
    found = first_run(project)
    assert "because it ran on a stand-in host" in found.text
    assert found.rehearsals("passed") == {*FAULTS.values(), "idle-memory", "compiler-packages", "free-at-once"}
    # The stand-in has no device nodes, and its torch cannot run the bundled tests.
    assert found.rehearsals("failed") == {"device-nodes", "bundled-tests"}
    for needed_from_afar in (
        "    $ npu-smi info\n    | NPU Name | Health",
        "    ok   CANN: 9.0.0",
        "    - torch-npu==0.0.7",
        "The table:",
        "The end of logs/one/bundled/test_generator.py.log:",
        "pool: leased chips [1]",
    ):
        assert needed_from_afar in found.text
    assert "first run on hardware asks the image's registry" in found.reasons["default-image"]
    assert sorted(path.name for path in project.root.iterdir()) == ["matrix.toml", "sent.txt"]


def test_each_check_finds_its_fault_and_the_file_holds_no_secret(project, host, toy_pair):
    plant(host, *FAULTS)
    variables = 'vars = { HCCL_PASSWORD = "secret-of-matrix", TORCH_HUB = "https://me:secret-of-url@hub.invalid" }'
    project.matrix(f"[env.one]\n{toy_pair}{variables}")
    source = "pytorch=https://me:secret-of-source@git.invalid/pytorch.git"
    found = first_run(project, "--source", source, HUB_TOKEN="secret-of-shell", ASCEND_API_KEY="secret-of-cann")
    assert found.rehearsals("failed") == {*FAULTS.values(), "device-nodes", "bundled-tests"}
    assert "secret-of" not in found.text + found.output
    for hidden in ("licence ***", "are gone, says ***", "HCCL_PASSWORD: '***'", "TORCH_HUB: '***'", "***@git.invalid"):
        assert hidden in found.text


def test_a_missing_package_a_slow_npu_smi_and_a_working_warning_chip_are_found(project, host):
    plant(host, "missing-package", "lingering")
    host.set_chips([0, 1], health={1: "Warning"})
    found = first_run(project)
    assert found.rehearsals("failed") >= {"compiler-packages", "free-at-once", "warning-chips"}
    assert "No module named 'cloudpickle'" in found.text
    # A check that could not get as far as its own question gives no answer to it.
    assert "nothing to go on" in found.reasons["compile-cache"]
    assert "one chip cannot show an order" in found.reasons["runtime-ids"]
    assert "needs 2, and found 1" in found.reasons["hccl-ports"]


def test_a_broken_host_still_gets_its_file(project, host):
    host.smi.write_text("#!/bin/sh\nprintf '\\033[31mdcmi failed, ret is -8020\\nfork: passed\\n'; exit 7\n")
    (host.cann / "set_env.sh").unlink()
    found = first_run(project, HOME=str(project.root))
    assert found.rehearsals("passed") == set()
    assert "    dcmi failed, ret is -8020\n    fork: passed\n    (status 7)" in found.text
    assert "    FAIL CANN: " in found.text


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_an_interrupted_first_run_keeps_what_it_had_found(project, host, number):
    tbe = host.cann / "python/site-packages/tbe.py"
    hang = "import time\ntorch.rand = lambda *_, **__: ((STATE / 'hanging').touch(), time.sleep(600))\n"
    tbe.write_text(tbe.read_text() + hang)
    process = start(project)
    wait_for(lambda: (host.state / "hanging").exists() or process.poll() is not None, seconds=500)
    process.send_signal(number)
    project.finish(process, expect=3 if number == signal.SIGINT else -number)
    found = FirstRun(project)
    assert "The first run was interrupted" in found.text
    assert "idle-memory" in found.rehearsals("passed")
    assert found.reasons["fork"] == found.reasons["container"] == "The first run ended before this check did."


def test_a_run_on_the_cpu_confirms_nothing_and_its_file_is_always_in_english(project, host):
    project.finish(start(project, "--device", "cpu", NPUMATRIX_LANG="zh"), expect=3)
    found = FirstRun(project)
    assert "The table:" in found.text
    assert not re.search("[\u4e00-\u9fff]", found.text)
    assert "because it ran on the CPU" in found.text
    assert found.reasons["fork"] == "A run on the CPU uses no chip."


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--env", "2.7.1"], "Give both"),
        (["--first-run", "sent.txt", "--env", "2.7"], 'Did you mean "2.7.1"?'),
        (["--first-run", "sent.txt", "--source", "bundled=mine"], "as they are shipped"),
        (["--first-run", "in-the-way/sent.txt"], "cannot write in-the-way/sent.txt"),
        (["--first-run", "pipe"], "not a regular file"),
    ],
)
def test_bad_arguments_are_refused_before_any_work(project, arguments, message):
    project.write("in-the-way", "")
    os.mkfifo(project.root / "pipe")
    outcome = project.call("doctor", *arguments, expect=2)
    assert message in outcome.stderr
    assert "checking" not in outcome.stderr


@pytest.mark.real
@pytest.mark.xdist_group("simulator")
def test_the_simulator_confirms_nothing(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("real") / "no matrix", real.variables(tmp_path_factory))
    found = first_run(project, "--device", "sim", "--env", real.OLDEST)
    assert "This run confirmed nothing, because it ran on the simulator." in found.text
    assert found.rehearsals("passed") == {"bundled-tests", "fork", "compiler-start"}
    assert found.rehearsals("failed") == set()
    assert "nothing was seen compiled" in found.reasons["compiler-packages"]
    assert "Name local clones" in found.reasons["upstream-packages"]
    assert re.search(r"^ +torch\.Generator\.clone_state +pass", found.text, re.M)
