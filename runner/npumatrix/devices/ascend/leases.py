"""The folder of a host's leases, and the leases on its ports."""

import logging
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from npumatrix.base import stopping
from npumatrix.base.locks import try_lock

_POLL = 0.1
# Between Ray's ports and the kernel's ephemeral ones.
_FIRST_PORT = 20032
_PORTS_PER_BLOCK = 64
_PORT_BLOCKS = 140

log = logging.getLogger(__name__)


def lock_folder() -> Path:
    """Return the folder of the host's leases. It is not in the cache, which differs from user to user."""
    folder = Path(os.environ.get("NPUMATRIX_LEASES") or "/tmp/npumatrix-leases")
    with suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o1777)
    return folder


@contextmanager
def lease_ports() -> Iterator[int]:
    """Hold a block of 64 ports, and give the first."""
    with _hold_any([f"ports-{block}" for block in range(_PORT_BLOCKS)]) as block:
        yield _FIRST_PORT + block * _PORTS_PER_BLOCK


@contextmanager
def hold_fixed_ports() -> Iterator[None]:
    """Keep every other job on this host that fixes its own ports from running."""
    with _hold_any(["fixed-ports"]):
        yield


@contextmanager
def _hold_any(names: Sequence[str]) -> Iterator[int]:
    """Wait until one of these leases is free, hold it, and give its index."""
    folder = lock_folder()
    while True:
        for index, name in enumerate(names):
            if lock := try_lock(folder / name):
                log.debug("leased %s", name)
                with lock:
                    yield index
                return
        stopping.check_not_stopping()
        time.sleep(_POLL)
