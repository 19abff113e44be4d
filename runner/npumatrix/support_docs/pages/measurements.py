"""What a run found out about an API, in the terms of the docs."""

from dataclasses import dataclass

from npumatrix.store.events import Claim
from npumatrix.support_docs.pages.entries import in_docs_order


@dataclass(frozen=True)
class Measurement:
    # Whether it was seen to work at all. None if the run does not settle that.
    works: bool | None = None
    working_dtypes: frozenset[str] = frozenset()
    broken_dtypes: frozenset[str] = frozenset()
    # Every dtype that the CPU can check was tried.
    tried_every_dtype: bool = False
    # Some of its work was done on the CPU, or all of it.
    falls_back: bool = False
    only_falls_back: bool = False
    # Why it may not rest on all the API's tests. The docs are then left as they are.
    why_incomplete: str = ""

    def revise(self, claim: Claim) -> Claim:
        """Return what the docs should say in place of `claim`. Whatever was not measured stays."""
        supported = self._supported(claim)
        if not supported:
            return Claim(supported, claim.dtypes, claim.falls_back)
        return Claim(supported, self._dtypes(claim), claim.falls_back or self.falls_back)

    def _supported(self, claim: Claim) -> bool | None:
        # The docs may well call an API unsupported because it never runs on the NPU.
        if claim.supported is False and self.only_falls_back:
            return False
        if self.works is not None:
            return self.works
        if claim.dtypes and self.broken_dtypes.issuperset(claim.dtypes) and not self.working_dtypes:
            return False
        return claim.supported

    def _dtypes(self, claim: Claim) -> tuple[str, ...]:
        if claim.dtypes:
            return in_docs_order(set(claim.dtypes) - self.broken_dtypes | self.working_dtypes) or claim.dtypes
        # An entry without a list claims every dtype. A new list denies all that it leaves out, tried or not.
        if self.broken_dtypes and self.tried_every_dtype:
            return in_docs_order(set(self.working_dtypes))
        return ()
