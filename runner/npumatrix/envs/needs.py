"""Installing what a source says that its tests need, as far as that goes with the pair."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from npumatrix.base import tools
from npumatrix.base.text import headline
from npumatrix.envs.facts import UnmetNeed
from npumatrix.envs.pip import Pip
from npumatrix.envs.recipe import Need, local_path, package_name

# These are compiled against one build of torch, and so must come from where torch came from.
_BUILT_WITH_TORCH = ("torchvision", "torchaudio")
_REFUSALS = ("No solution found", "Failed to build")
_NETWORK_FAULTS = ("Failed to fetch", "Failed to download `", "Request failed")
_REASON_WIDTH = 300


def install(needs: Sequence[Need], pip: Pip, fixed: Sequence[str], torch_options: Sequence[str]) -> list[UnmetNeed]:
    """Install as many needs as possible, and return the others.

    `fixed` are the arguments that keep the rest of the environment as the matrix wants it. `torch_options` are those
    with which torch's CPU build was found.
    """
    unmet = []
    usable = []
    for need in needs:
        if objection := _objection(need.requirement):
            unmet.append(UnmetNeed(need.requirement, need.file, objection))
        else:
            usable.append(need)

    if torch_options:
        for need in usable:
            if package_name(need.requirement) in _BUILT_WITH_TORCH:
                # If this fails, the install below tries the ordinary index, and reports its own failure.
                pip.install("--no-deps", *torch_options, need.requirement)

    installer = _Installer(pip, fixed)
    # Every pin that can be kept is in place before any other is loosened.
    for need, reason in list(installer.add(usable)):
        loosened = Need(_without_version(need.requirement), need.file)
        has_other_version = loosened.requirement != need.requirement and not list(installer.add([loosened]))
        unmet.append(UnmetNeed(need.requirement, need.file, reason, need.indexes, has_other_version))
    return unmet


class _Installer:
    def __init__(self, pip: Pip, fixed: Sequence[str]) -> None:
        self._pip = pip
        self._accepted = list(fixed)

    def add(self, needs: Sequence[Need]) -> Iterator[tuple[Need, str]]:
        """Install needs, halving the list until those that cannot be had are found. Yield each of those, and why."""
        requirements = [need.requirement for need in needs]
        output = self._pip.install(*self._accepted, *requirements)
        if not _is_refusal(output):
            output.checked("installing the packages that the tests need")
            self._accepted += requirements
        elif len(needs) > 1:
            middle = len(needs) // 2
            yield from self.add(needs[:middle])
            yield from self.add(needs[middle:])
        elif needs:
            yield needs[0], _reason(output.stderr)


def _is_refusal(output: tools.Output) -> bool:
    """Return whether an install can never work. An outage must not leave an incomplete environment in the cache."""
    said = " ".join(output.stderr.split())
    is_outage = any(fault in said for fault in _NETWORK_FAULTS)
    return output.status != 0 and not is_outage and any(refusal in said for refusal in _REFUSALS)


def _reason(stderr: str) -> str:
    _, _, explanation = " ".join(stderr.split()).partition("No solution found when resolving dependencies")
    if explanation:
        return headline(explanation.removeprefix(" cause:").strip(" :╰─▶"), _REASON_WIDTH)
    errors = re.findall(r"\w+Error: .*", stderr)
    return headline(": ".join(["it could not be built from source", *errors[-1:]]), _REASON_WIDTH)


def _objection(requirement: str) -> str:
    """Return why a line is not even tried, if it is not."""
    if path := local_path(requirement):
        return "" if Path(path).exists() else f"there is nothing at {path}"
    if "://" in requirement:
        return "it is a download from outside the configured indexes"
    try:
        Requirement(requirement)
    except InvalidRequirement:
        return "it is neither a package's name nor a wheel"
    return ""


def _without_version(requirement: str) -> str:
    if local_path(requirement):
        return requirement
    parsed = Requirement(requirement)
    return requirement.replace(str(parsed.specifier), "", 1)
