"""The rows of the host guide's table "Still unconfirmed on hardware", each with its check."""

from collections.abc import Callable
from dataclasses import dataclass

from npumatrix.doctor.first_run.bench import Bench
from npumatrix.doctor.first_run.checks import chips, compiler, containers, forking, hccl, suites
from npumatrix.doctor.first_run.findings import Answer


@dataclass(frozen=True)
class Assumption:
    name: str
    # In the guide's words.
    statement: str
    check: Callable[[Bench], Answer]
    # Only a host with a fault can show it, so a first run is complete without it.
    needs_a_fault: bool = False


# In the order in which they are checked. Those that download come last, so that Ctrl-C there loses nothing else.
ASSUMPTIONS = (
    Assumption(
        "device-nodes",
        "A real chip has a character device `/dev/davinciN`.",
        chips.each_has_a_node,
    ),
    Assumption(
        "idle-memory",
        "An idle chip shows less than 6000 MB of HBM in use.",
        chips.idle_memory_is_low,
    ),
    Assumption(
        "bundled-tests",
        "What the bundled tests expect of the NPU is right.",
        suites.bundled_tests_pass,
    ),
    Assumption(
        "fork",
        "Forking after `import torch_npu` is safe once two forked probes have passed.",
        forking.fork_is_safe,
    ),
    Assumption(
        "job-folders",
        "CANN reads the variables for its work and log folders after the fork, and not at import.",
        forking.folders_are_read_after_fork,
    ),
    Assumption(
        "compiler-start",
        "`ACL_OP_INIT_MODE=0` makes the probe start CANN's operator compiler.",
        compiler.probe_starts_it,
    ),
    Assumption(
        "compiler-packages",
        "The Python packages that npumatrix adds are enough for the operator compiler.",
        compiler.packages_are_enough,
    ),
    Assumption(
        "compile-cache",
        "Several processes can share CANN's compile cache.",
        compiler.cache_can_be_shared,
    ),
    Assumption(
        "runtime-ids",
        "Runtime ids count from 0 in the order of `npu-smi`, unless `npu-smi info -m` says otherwise.",
        chips.runtime_ids_match,
    ),
    Assumption(
        "free-at-once",
        "`npu-smi` shows a chip as free as soon as its process has ended.",
        chips.is_free_at_once,
    ),
    Assumption(
        "warning-chips",
        "A chip whose health is Warning is unfit for tests.",
        chips.warning_chip_is_unfit,
        needs_a_fault=True,
    ),
    Assumption(
        "hccl-ports",
        "HCCL reads `HCCL_IF_BASE_PORT` after the fork, and keeps to the 32 ports that start there.",
        hccl.ports_follow_the_base,
    ),
    Assumption(
        "shared-chips",
        "`HCCL_NPU_SOCKET_PORT_RANGE` lets several workers use HCCL on the same chip.",
        hccl.workers_can_share_chips,
    ),
    Assumption(
        "upstream-packages",
        "Upstream's `test_cuda.py` needs no more packages than the default matrix installs.",
        suites.upstream_needs_no_more_packages,
    ),
    Assumption(
        "default-image",
        "The default base image exists under its tag.",
        containers.default_image_exists,
    ),
    Assumption(
        "container",
        "A container needs only the mounts that npumatrix gives it, the devices' group and 16 GB of shared memory.",
        containers.mounts_are_enough,
    ),
)
