"""Finding CANN, sourcing it, and what it needs from Python."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from npumatrix.ascend.host import host_path
from npumatrix.errors import SetupError
from npumatrix.text import last_lines
from npumatrix.tools import Output

# What the official images install, less pathlib2 (a Python 2 backport) and their pin on protobuf.
_PYTHON_NEEDS = ("absl-py", "attrs", "cffi", "cython", "decorator", "protobuf", "psutil", "pyyaml", "requests")
_LAYOUTS = ("cann/set_env.sh", "ascend-toolkit/set_env.sh")
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH", "CMAKE_PREFIX_PATH")

# bash without -u, as the scripts read unset variables. They also read "$@", and may change any shell variable.
_FIND = 'for script; do if [ -f "$script" ]; then printf %s "$script"; break; fi; done'
_SOURCE = r"""
set +eu
unset PYTHONPATH ASCEND_HOME_PATH
npumatrix_scripts=("$@")
set --
for npumatrix_script in "${npumatrix_scripts[@]}"; do
    case $npumatrix_script in
        */atb/*) source "$npumatrix_script" --cxx_abi=1 ;;
        *) source "$npumatrix_script" ;;
    esac >&2 || exit
done
cat "$ASCEND_HOME_PATH/$(uname -m)-linux/ascend_toolkit_install.info" 2>/dev/null
printf '\0'
env -0
"""


@dataclass(frozen=True)
class Cann:
    scripts: tuple[str, ...]
    version: str
    # The whole environment after sourcing.
    variables: dict[str, str]

    @property
    def python_needs(self) -> list[str]:
        major = re.match(r"\d+", self.version)
        return [*_PYTHON_NEEDS, "scipy", "sympy", "numpy" if major and int(major[0]) >= 9 else "numpy<2"]


def usual_scripts(*, in_container: bool) -> list[str]:
    if in_container:
        return [f"/usr/local/Ascend/{layout}" for layout in _LAYOUTS]
    prefixes = [Path.home() / "Ascend", host_path("/usr/local/Ascend")]
    if os.geteuid() == 0:
        prefixes.reverse()
    scripts = [str(prefix / layout) for prefix in prefixes for layout in _LAYOUTS]
    # An install that the user has already sourced comes first.
    if home := os.environ.get("ASCEND_HOME_PATH"):
        scripts[:0] = [f"{home}/set_env.sh", f"{home}/../set_env.sh"]
    return scripts


def source(scripts: Sequence[str], run: Callable[[list[str]], Output], *, in_container: bool = False) -> Cann:
    """`run` starts a command wherever the tests will run."""
    if not scripts:
        candidates = usual_scripts(in_container=in_container)
        scripts = [run(["bash", "-c", _FIND, "bash", *candidates]).checked("looking for CANN")]
        if not scripts[0]:
            raise SetupError(f"CANN was not found at {', '.join(candidates)}. Name its set_env.sh in [cann] set_env.")
    output = run(["bash", "-c", _SOURCE, "bash", *scripts])
    install_info, *assignments = output.stdout.split("\0")
    variables = dict(assignment.split("=", 1) for assignment in assignments if "=" in assignment)
    if output.status or not variables.get("ASCEND_HOME_PATH"):
        fault = f"failed with status {output.status}" if output.status else "did not set ASCEND_HOME_PATH"
        raise SetupError(f"sourcing {' and '.join(scripts)} {fault}:\n{last_lines(output.stderr)}".rstrip(":\n"))
    # An empty entry means the current folder.
    for name in filter(variables.__contains__, _SEARCH_PATHS):
        variables[name] = ":".join(dict.fromkeys(filter(None, variables[name].split(":"))))
    version = re.search(r"^version=(\S+)", install_info, re.MULTILINE)
    return Cann(tuple(scripts), version[1] if version else "unknown", variables)
