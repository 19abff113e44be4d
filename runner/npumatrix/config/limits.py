"""How large a TOML, JSON or YAML file may be.

Some parsers take memory far beyond a file's size. The largest real file, torch_npu's list of disabled tests, has 4 MiB.
"""

from npumatrix.base.errors import UsageError

LARGEST_MIB = 32
LARGEST = LARGEST_MIB * 2**20


def check_size(size: int, name: object, largest_mib: int = LARGEST_MIB) -> None:
    if size > largest_mib * 2**20:
        raise UsageError(
            "{name} is larger than the limit of {largest_mib} MiB. Check that it is the right file.",
            name=name,
            largest_mib=largest_mib,
        )
