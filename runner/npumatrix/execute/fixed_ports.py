"""Recognising jobs that use a port of their own choosing, and so must not run side by side."""

import posixpath
import re

from npumatrix.messages import testing
from npumatrix.plan.jobs import Job
from npumatrix.store.events import Notice
from npumatrix.store.recorder import Emit

# Each job gets values of its own for these, unless the matrix or the file sets them.
PORT_VARIABLES = ("HCCL_IF_BASE_PORT", "MASTER_PORT")
_SIGNS = re.compile(
    r"""
      (MASTER_PORT|HCCL_IF_BASE_PORT) (["']\]\s*=(?!=) | ["']\s*: | =)    # it sets the variable
    | putenv\(\s*["'](MASTER_PORT|HCCL_IF_BASE_PORT)
    | tcp://[\w.]+:\d{4,5}                                                # it names an address
    | import[^\n]*\b(with_comms|init_pg)\b                                # torch_npu's helpers use 29500
    """,
    re.VERBOSE,
)
_IMPORT = re.compile(r"^\s*(?:from|import) \.?(\w+)", re.MULTILINE)


def is_fixed(job: Job, text: str, emit: Emit) -> bool:
    """Whether the matrix, the file with this text, or a helper beside it fixes a port."""
    for variable in PORT_VARIABLES:
        if variable in job.setting.variables:
            emit([Notice.of(testing.FIXED_PORT(suite=job.unit.suite, variable=variable), job.unit.env)])
            return True
    if _SIGNS.search(text):
        return True
    folder = posixpath.dirname(job.unit.file)
    for module in {"conftest", *_IMPORT.findall(text)}:
        if _SIGNS.search(job.setting.text_of(posixpath.join(folder, f"{module}.py"))):
            return True
    return False
