"""The interface of a device."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple

from npumatrix.base import tools
from npumatrix.base.cache import Cache
from npumatrix.base.errors import SetupError
from npumatrix.devices.ascend.cann import Cann, run_on_host
from npumatrix.devices.ascend.pool import ChipHost
from npumatrix.devices.ascend.smi import Chip
from npumatrix.devices.simulator import faults
from npumatrix.messages import Message
from npumatrix.messages import devices as messages
from npumatrix.store.events import Device as DeviceName

Level = Literal["ok", "note", "FAIL"]


class Check(NamedTuple):
    """One line of what `doctor` prints."""

    level: Level
    name: str
    finding: str

    @classmethod
    def of(cls, name: str, look: Callable[[], str], if_wrong: Level = "FAIL") -> "Check":
        """Return what `look` finds, or the error that it raises."""
        try:
            return cls("ok", name, look())
        except (SetupError, OSError) as error:
            return cls(if_wrong, name, str(error))


@dataclass(frozen=True)
class Shell:
    """Runs commands where the tests will run: on this host, or in a container."""

    run: Callable[[list[str]], tools.Output]
    in_container: bool = False


ON_HOST = Shell(run_on_host)


@dataclass(frozen=True)
class InstalledPair:
    """The torch and torch_npu of an environment that has been built."""

    name: str
    # Gives a folder of this host that holds these parts of the environment's site-packages.
    open: Callable[[Sequence[str]], AbstractContextManager[Path]]
    # What the environment's processes would inherit.
    variables: Mapping[str, str]
    # Set where opening is costly, to name the pair without that.
    identity: str = ""


@dataclass(frozen=True)
class ContainerAccess:
    """What a container must be given to use a device."""

    # A path in the container -> the host's file, folder or device node. Mounts are read-only.
    mounts: Mapping[str, Path]
    nodes: Mapping[str, Path]
    groups: Sequence[int] = ()


class Device:
    """A kind of thing that tests compute on. These defaults are those of one that has no chips and needs no CANN."""

    name: ClassVar[DeviceName]
    # Whether tests take the NPU path: CANN is sourced, chips are leased, and each is probed.
    on_npu: ClassVar[bool] = False
    # Whether its work is done by this host's cores, so that those limit how many jobs run at once.
    uses_host_cores: ClassVar[bool] = True
    # Whether a probe of one chip speaks for all, and no chip can go bad.
    chips_are_alike: ClassVar[bool] = False

    def is_simulated(self) -> bool:
        """Return whether this takes the NPU path with no real chip under it."""
        return False

    def discover(self, cache: Cache, set_env: Sequence[str]) -> ChipHost:
        """Return this machine's chips of this kind, with their health. Only a device that is `on_npu` has any."""
        raise NotImplementedError

    def installed_cann(self, set_env: Sequence[str], shell: Shell) -> Cann | None:
        """Source the installed CANN, whose needs decide what goes into an environment."""
        return None

    def cann_for(self, pair: InstalledPair, installed: Cann | None, cache: Cache) -> Cann | None:
        """Return the CANN on which a built environment's tests run."""
        return installed

    def cann_for_building(self, installed: Cann | None, variables: Mapping[str, str], cache: Cache) -> Cann | None:
        """Return the CANN under which torch_npu's wheel is built, in a process that would inherit `variables`."""
        return installed

    def warnings(self, cann: Cann | None, torch_npu: str, variables: Mapping[str, str]) -> list[Message]:
        """Return what a user should know about running this version of torch_npu here, with these variables."""
        if variables.get(faults.VARIABLE, "").strip():
            return [messages.FAULTS_IGNORED()]
        return []

    def variables(self, cann: Cann | None, given: Mapping[str, str], runtime_ids: Sequence[int]) -> dict[str, str]:
        """Return the variables that make a process use this device. They win over those that it is `given`."""
        raise NotImplementedError

    def job_variables(self, folder: Path) -> dict[str, str]:
        """Return the variables that keep what the device writes in a job's own folder."""
        return {}

    def probe_variables(self, given: Mapping[str, str]) -> dict[str, str]:
        """Return the variables that a probe gets, beyond those that a job is `given`."""
        return {}

    def needs_cpu_build(self, torch_npu: str) -> bool:
        """Return whether this version of torch_npu is known not to work here beside torch's CUDA build."""
        return False

    def image_family(self) -> str:
        """Return the word for this machine's chips in the tags of CANN's images, whose kernels serve one family."""
        return "910b"

    def container_access(self, cann: Cann | None, chips: Sequence[Chip]) -> ContainerAccess:
        return ContainerAccess({}, {})

    def checks(self, cache: Cache, set_envs: Sequence[Sequence[str]]) -> Iterator[Check]:
        """Check what this device needs of the host, for `doctor`."""
        yield from ()
