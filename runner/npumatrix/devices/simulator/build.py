"""Builds a simulated CANN for one wheel, with the host's C++ compiler."""

import json
import os
import platform
import shlex
import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from npumatrix.base import files, tools
from npumatrix.base.cache import Cache, Fingerprint
from npumatrix.base.errors import SetupError
from npumatrix.base.text import last_lines
from npumatrix.devices import simulator
from npumatrix.devices.simulator.wheel import Wheel, symbols_of
from npumatrix.messages import devices as messages

KIND = "simulators"

_SOURCES = Path(__file__).parent
_LONGEST_COMPILE = 1800
# torch_npu links against these, or opens them. Each is a link to libascendcl.so, so that no real one is ever found.
_OTHER_LIBRARIES = (
    *("acl_op_compiler", "acl_tdt_channel", "ascend_dump", "ascend_hal", "ascend_ml", "ascend_protobuf", "ascendsk"),
    *("atb", "dcmi", "fmk_parser", "ge_runner", "graph", "hccl", "hcomm", "lcal", "msprofiler", "nnopbase", "opapi"),
)
# torch_npu looks these up by name rather than linking them. Each is the first call of its feature.
_LOOKED_UP = ("aclprofInit", "HcclGetRootInfo", "HcclCommInitRootInfoConfig", "HcclCommInitClusterInfoConfig")
# The start of a function's name -> the feature that it belongs to.
_FEATURES = {
    "Hccl": "HCCL",
    "aclprof": "the profiler",
    "Msprof": "the profiler",
    "_ZN": "torchair's graph engine",
}


@dataclass(frozen=True)
class SimulatedCann:
    """A built simulator, laid out as an installed CANN is."""

    home: Path

    @property
    def set_env(self) -> Path:
        return self.home / "set_env.sh"

    def operator_names(self) -> list[str]:
        """Return the aten operators of the torch that it was built for."""
        return list(json.loads((self.home / "operators.json").read_bytes()))


def find_compiler() -> list[str]:
    """Return the command of the host's C++ compiler."""
    candidates = [os.environ["CXX"]] if os.environ.get("CXX", "").strip() else ["c++", "g++", "clang++"]
    for candidate in candidates:
        command = shlex.split(candidate)
        if shutil.which(command[0]):
            return command
    raise SetupError(messages.NO_COMPILER(tried=", ".join(candidates)))


def obtain(
    cache: Cache, name: str, identity: str, open_wheel: Callable[[], AbstractContextManager[Wheel]]
) -> SimulatedCann:
    """Return the simulator for the wheel with this identity. Only a build opens the wheel, or needs a compiler."""

    def build(home: Path) -> dict[str, object]:
        with open_wheel() as wheel, tempfile.TemporaryDirectory(dir=home) as scratch:
            _Build(wheel, name, home, Path(scratch)).run()
        return {}

    entry = cache.obtain(KIND, identity, _fingerprint(), build, state=_state, label=f"the simulator for {name}")
    return SimulatedCann(entry.path)


def obtain_empty(cache: Cache) -> SimulatedCann:
    """Return a simulated CANN with no libraries, for a process that runs before there is a wheel to serve."""

    def build(home: Path) -> dict[str, object]:
        _lay_out_install(home)
        return {}

    return SimulatedCann(cache.obtain(KIND, "empty", _fingerprint(), build, state=_state).path)


def _lay_out_install(home: Path) -> None:
    """Write the files and folders that torch_npu and the runner look for in an installed CANN."""
    for folder in ("lib64", "opp", "runtime", "compiler"):
        (home / folder).mkdir()
    shutil.copy(_SOURCES / "set_env.sh", home)
    files.write(home / "python/site-packages/tbe.py", "")
    install_info = f"package_name=toolkit\nversion={simulator.CANN_VERSION}\n"
    files.write(home / f"{platform.machine()}-linux/ascend_toolkit_install.info", install_info)


def _fingerprint() -> Fingerprint:
    code = [path for path in files.walk(_SOURCES) if path != simulator.CHIP_LIMITS.name]
    digests = [files.file_digest(_SOURCES / path) for path in code]
    return {"the simulator's code": files.digest(digests)[:12], "architecture": platform.machine()}


def _state(home: Path) -> str:
    sizes = [(library.name, library.stat().st_size) for library in sorted(home.glob("lib64/*"))]
    return files.digest(sizes)


class _Build:
    def __init__(self, wheel: Wheel, name: str, home: Path, scratch: Path) -> None:
        self._wheel = wheel
        self._name = name
        self._home = home
        self._libraries = home / "lib64"
        self._scratch = scratch
        self._compiler = find_compiler()

    def run(self) -> None:
        for part in (self._wheel.main_library, self._wheel.headers):
            if not part.exists():
                raise self._cannot_serve(f"it has no {part.relative_to(self._wheel.site_packages)}")
        _lay_out_install(self._home)
        self._build_runtime()
        self._build_operators()
        self._require_exports()

    def _build_runtime(self) -> None:
        refusals = self._scratch / "refusals.cpp"
        definitions = map(_refusing_definition, sorted({*self._wheel.cann_functions(), *_LOOKED_UP}))
        refusals.write_text('#include "cann/acl.h"\n' + "".join(definitions))
        constants = [
            f"-DSIMULATED_CHIPS={simulator.CHIPS}",
            f'-DSIMULATED_CHIP_NAME="Ascend{simulator.CHIP_NAME}"',
            f'-DSIMULATED_CANN="{simulator.CANN_VERSION}"',
            f'-DSIMULATED_DRIVER="{simulator.DRIVER_VERSION}"',
        ]
        self._link(self._libraries / "libascendcl.so", [*constants, self._all_sources_in("cann"), refusals])
        for name in _OTHER_LIBRARIES:
            (self._libraries / f"lib{name}.so").symlink_to("libascendcl.so")

    def _build_operators(self) -> None:
        # The real libraries are loaded by the time that ours is. Linking needs only their names.
        torch_libraries = ("c10", "torch_cpu", "torch_npu")
        for name in torch_libraries:
            self._link(self._scratch / f"lib{name}.so", ["-xc++", os.devnull])
        arguments: list[str | Path] = [
            f"-D_GLIBCXX_USE_CXX11_ABI={int(self._wheel.uses_new_string_abi())}",
            f"-I{self._wheel.headers}",
            self._all_sources_in("operators"),
            f"-L{self._scratch}",
            *(f"-l{name}" for name in (*torch_libraries, "ascendcl")),
        ]
        self._link(self._libraries / "libsimulated_operators.so", arguments)
        files.write(self._home / "operators.json", json.dumps(self._wheel.operator_names()))

    def _require_exports(self) -> None:
        """Check now that torch_npu exports what the operators call, since loading them would fail obscurely."""
        called = symbols_of([self._libraries / "libsimulated_operators.so"], "--undefined-only")
        exported = symbols_of([self._wheel.main_library], "--defined-only")
        for symbol in sorted(called - exported):
            if "at_npu" in symbol or "c10_npu" in symbol:
                raise self._cannot_serve(f"libtorch_npu.so does not export {symbol}")

    def _all_sources_in(self, folder: str) -> Path:
        """Return one file that includes a folder's sources, so that torch's headers are compiled only once."""
        combined = self._scratch / f"{folder}.cpp"
        sources = sorted((_SOURCES / folder).glob("*.cpp"))
        combined.write_text("".join(f'#include "{folder}/{source.name}"\n' for source in sources))
        return combined

    def _link(self, library: Path, arguments: Sequence[str | Path]) -> None:
        options = ["-std=c++2a", "-O1", "-DNDEBUG", "-w", "-shared", "-fPIC", f"-I{_SOURCES}", f"-L{self._libraries}"]
        linking = [f"-Wl,-soname,{library.name}", "-Wl,--no-as-needed", "-o", str(library)]
        output = tools.run([*self._compiler, *options, *linking, *arguments], timeout=_LONGEST_COMPILE)
        if output.status:
            errors = [line for line in output.stderr.splitlines() if "error" in line]
            detail = "\n".join(errors[:5]) or last_lines(output.stderr)
            raise SetupError(messages.SIMULATOR_NOT_BUILT(env=self._name, compiler=self._compiler[0], detail=detail))

    def _cannot_serve(self, reason: str) -> SetupError:
        return SetupError(messages.WHEEL_NOT_SIMULATED(env=self._name, reason=reason))


def _refusing_definition(function: str) -> str:
    """Return C++ that defines a function as refused. It is weak, so that a definition in cann/ wins."""
    limit = f"CANN's function {function}"
    for prefix, feature in _FEATURES.items():
        if function.startswith(prefix):
            limit = feature
    # A C++ function may return anything, or be a constructor, so only an exception can refuse it.
    refuse = "refuse_by_throwing" if function.startswith("_ZN") else "return refuse"
    return f'extern "C" __attribute__((weak)) AclError {function}() {{ {refuse}("{limit}"); }}\n'
