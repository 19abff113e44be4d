"""Ascend chips, under an installed CANN and driver."""

import grp
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from npumatrix.base.cache import Cache
from npumatrix.base.errors import SetupError
from npumatrix.devices import simulator
from npumatrix.devices.ascend import cann as cann_module
from npumatrix.devices.ascend import compatibility, host, paths
from npumatrix.devices.ascend.cann import Cann
from npumatrix.devices.ascend.pool import ChipHost
from npumatrix.devices.ascend.smi import Chip
from npumatrix.devices.base import ON_HOST, Check, ContainerAccess, Device, Shell
from npumatrix.messages import Message, parts
from npumatrix.messages import devices as messages
from npumatrix.messages.translation import tr

_MANAGEMENT_NODES = ("/dev/davinci_manager", "/dev/devmm_svm", "/dev/hisi_hdc")
_DRIVER_FILES = ("/usr/local/dcmi", "/usr/local/bin/npu-smi", "/usr/local/sbin/npu-smi", "/etc/ascend_install.info")
# A 910B is called 910B1 to 910B4, and the first 910 has a letter too.
_A3_NAME = re.compile(r"(Ascend)?910(_93\w*)?")
_DRIVER_GROUP = "HwHiAiUser"


class NpuPath(Device):
    """What real chips and simulated ones have in common."""

    on_npu = True

    def variables(self, cann: Cann | None, given: Mapping[str, str], runtime_ids: Sequence[int]) -> dict[str, str]:
        variables = {"NPUMATRIX_DEVICE": "npu", host.VISIBLE: ",".join(map(str, runtime_ids))}
        if self.is_simulated():
            variables["NPUMATRIX_SIMULATED"] = "1"
        return variables

    def job_variables(self, folder: Path) -> dict[str, str]:
        return {"ASCEND_WORK_PATH": str(folder / "work"), "ASCEND_PROCESS_LOG_PATH": str(folder / "log")}

    def probe_variables(self, given: Mapping[str, str]) -> dict[str, str]:
        # CANN's operator compiler would otherwise start, and fail, only when some later test needs it.
        return {"ACL_OP_INIT_MODE": given.get("ACL_OP_INIT_MODE", "0")}


class Npu(NpuPath):
    name = "npu"
    uses_host_cores = False

    def is_present(self) -> bool:
        """Return whether this looks like an Ascend host, even a broken one."""
        return host.sign_of_chips() is not None

    def is_simulated(self) -> bool:
        return not host.has_real_nodes()

    def discover(self, cache: Cache, set_env: Sequence[str]) -> ChipHost:
        return host.AscendHost(set_env)

    def installed_cann(self, set_env: Sequence[str], shell: Shell) -> Cann:
        cann = cann_module.source(set_env, shell.run, in_container=shell.in_container)
        if cann.variables.get(simulator.HOME_VARIABLE) == cann.variables["ASCEND_HOME_PATH"]:
            raise SetupError(messages.SIMULATOR_SOURCED(script=cann.scripts[0]))
        return cann

    def warnings(self, cann: Cann | None, torch_npu: str, variables: Mapping[str, str]) -> list[Message]:
        assert cann is not None
        found = super().warnings(cann, torch_npu, variables)
        if doubt := compatibility.doubt(torch_npu, cann.version):
            found.append(doubt)
        return found

    def needs_cpu_build(self, torch_npu: str) -> bool:
        return compatibility.aborts_beside_cuda_build(torch_npu)

    def image_family(self) -> str:
        with suppress(SetupError):  # whatever needs a chip reports it
            for chip in host.AscendHost().chips:
                if _A3_NAME.fullmatch(chip.name):
                    return "a3"
        return super().image_family()

    def container_access(self, cann: Cann | None, chips: Sequence[Chip]) -> ContainerAccess:
        """Pass devices by hand even where Ascend Docker Runtime is installed, so that there is one path to trust."""
        nodes = _nodes_of(chips)
        groups = {node.stat().st_gid for node in nodes.values()}
        with suppress(KeyError):
            groups.add(grp.getgrnam(_DRIVER_GROUP).gr_gid)
        return ContainerAccess(_driver_files(), nodes, sorted(groups))

    def checks(self, cache: Cache, set_envs: Sequence[Sequence[str]]) -> Iterator[Check]:
        if self.is_present() and self.is_simulated():
            yield Check(
                "note", tr("device nodes"), tr("there is no real /dev/davinciN, so runs here count as simulated")
            )
        yield Check.of(tr("driver"), _driver_version, "note")
        yield Check.of(tr("cache path"), partial(_plain_path, cache.root), "note")
        for set_env in set_envs:
            yield Check.of("CANN", partial(self._describe_cann, set_env))

    def _describe_cann(self, set_env: Sequence[str]) -> str:
        cann = self.installed_cann(set_env, ON_HOST)
        version = f"{cann.version} (ops {cann.ops_version})" if cann.ops_version else cann.version
        return tr("{version}, from {scripts}", version=version, scripts=parts.with_and(cann.scripts))


def _driver_files() -> dict[str, Path]:
    driver = host.driver_folder()
    found = {}
    for path in (driver / "lib64", driver / "version.info", *map(paths.host_path, _DRIVER_FILES)):
        if path.exists():
            found[f"/{path.relative_to(paths.host_path('/'))}"] = path
    return found


def _nodes_of(chips: Sequence[Chip]) -> dict[str, Path]:
    nodes = {}
    for chip in chips:
        name = f"/dev/davinci{chip.physical}"
        if not paths.host_path(name).exists():
            raise SetupError(messages.NO_DEVICE_NODE(node=name))
        nodes[name] = paths.host_path(name)
    for name in _MANAGEMENT_NODES:
        if chips and paths.host_path(name).exists():
            nodes[name] = paths.host_path(name)
    return nodes


def _driver_version() -> str:
    version = host.driver_version()
    if not version:
        raise SetupError(
            tr("no version in {folder}/version.info. In a container, mount that file.", folder=host.driver_folder())
        )
    return version


def _plain_path(cache_root: Path) -> str:
    if not re.fullmatch(r"[\w./-]+", str(cache_root)):
        raise SetupError(
            tr(
                "CANN does not support spaces or special characters in a path: {path}. Move NPUMATRIX_CACHE.",
                path=cache_root,
            )
        )
    return tr("suitable for CANN's work folders")
