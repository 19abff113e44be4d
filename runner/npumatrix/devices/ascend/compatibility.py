"""Which CANN, and which build of torch, each release of torch_npu goes with."""

import re

from packaging.version import Version

from npumatrix.messages import Message
from npumatrix.messages import devices as messages

# From the tables in torch_npu's COMPATIBILITY.md and READMEs.
_RELEASES_BY_CANN = {
    "9.1.0": ("2.12.0", "2.11.0", "2.10.0.post4", "2.9.0.post6", "2.7.1.post8"),
    "9.0.0": ("2.10.0", "2.9.0.post2", "2.8.0.post4", "2.7.1.post4"),
    "8.5.0": ("2.11.0rc1", "2.10.0rc2", "2.9.0", "2.8.0.post2", "2.7.1.post2", "2.6.0.post5"),
    "8.3.RC1": ("2.8.0", "2.7.1", "2.6.0.post3"),
    "8.2.RC1": ("2.6.0",),
}
_RELEASED_FOR = {Version(release): cann for cann, releases in _RELEASES_BY_CANN.items() for release in releases}
# The releases for torch 1 have reached their end of life.
_OLDEST = Version("2")
# From these on, torch_npu registers allocator options that torch's CUDA library has too, and the import aborts.
_NEED_THE_CPU_BUILD = ("2.10.0.post7", "2.11.0.post3", "2.12.0.post3")
_FIRST_TORCH_THAT_ALWAYS_DOES = Version("2.13.0.dev0")


def aborts_beside_cuda_build(torch_npu: str) -> bool:
    release = Version(torch_npu)
    if release >= _FIRST_TORCH_THAT_ALWAYS_DOES:
        return True
    return any(release.release == first.release and release >= first for first in map(Version, _NEED_THE_CPU_BUILD))


def doubt(torch_npu: str, cann: str) -> Message | None:
    """Return a warning, unless this torch_npu is known to go with this CANN."""
    if not torch_npu or Version(torch_npu) < _OLDEST:
        return None
    # A wheel that was built from a branch has its commit after the "+".
    release = Version(Version(torch_npu).public)
    series = _series(cann)
    if series and (expected := _RELEASED_FOR.get(release)):
        if series == _series(expected):
            return None
        return messages.CANN_MISMATCH(torch_npu=torch_npu, expected=expected, cann=cann)

    earlier = _predecessor(release)
    if series and earlier and series < _series(needed := _RELEASED_FOR[earlier]):
        return messages.CANN_TOO_OLD(torch_npu=torch_npu, earlier=str(earlier), needed=needed, cann=cann)
    return messages.CANN_PAIR_UNKNOWN(torch_npu=torch_npu, cann=cann)


def _predecessor(release: Version) -> Version | None:
    """Return the known release that this one follows. No release has needed an older CANN than its predecessor."""
    newest = max(_RELEASED_FOR)
    if release > newest:
        return newest
    same_torch = [known for known in _RELEASED_FOR if known.release == release.release]
    return max((known for known in same_torch if known < release), default=None)


def _series(cann: str) -> tuple[int, ...]:
    """Return (8, 3) for 8.3.RC1, and nothing for a version that is not known."""
    found = re.match(r"(\d+)\.(\d+)", cann)
    return tuple(map(int, found.groups())) if found else ()
