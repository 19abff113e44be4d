"""What failed and fuzzy patches mean for a suite's tests."""

from collections.abc import Collection

from npumatrix.messages import Message
from npumatrix.messages import planning as messages
from npumatrix.plan.choosing.entries import IsTest
from npumatrix.sources import patching
from npumatrix.sources.checkout import Checkout


class PatchFailures:
    """Which tests a tree's failed patches make errors of.

    A failed patch spoils its test files. One for a helper or data file spoils every test, as any may use it.
    """

    def __init__(self, tree: Checkout, is_test: IsTest) -> None:
        self._reports = tree.patches
        self._is_test = is_test
        self.by_file: dict[str, Message] = {}
        self.of_everything: Message | None = None
        # The files that any patch is for, whether it applied or not.
        self.targets: set[str] = set()
        for report in tree.patches:
            self.targets.update(report.targets)
            if report.error:
                failure = messages.PATCH_FAILED(patch=report.name, error=report.error)
                self.by_file |= dict.fromkeys(filter(is_test, report.targets), failure)
                if self._is_for_all(report) and not self.of_everything:
                    self.of_everything = failure

    def warnings(self, chosen: Collection[str]) -> list[Message]:
        """Warn of the failures that spoil no chosen file, and of fuzz in the patches that bear on one."""
        found = []
        relevant = []
        for report in self._reports:
            if chosen and (self._is_for_all(report) or any(target in chosen for target in report.targets)):
                relevant.append(report)
            elif report.error:
                found.append(messages.UNCHOSEN_PATCH_FAILED(patch=report.name, error=report.error))
        if fuzz := patching.fuzz_warning(relevant):
            found.append(fuzz)
        return found

    def _is_for_all(self, report: patching.PatchReport) -> bool:
        return not report.targets or not all(map(self._is_test, report.targets))
