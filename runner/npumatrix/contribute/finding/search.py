"""Searches one version's sources for the tests of an API, and puts the best first."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from npumatrix.base.errors import SetupError
from npumatrix.contribute import installed
from npumatrix.contribute.finding import entries, spelling, uses
from npumatrix.contribute.finding.entries import DatabaseEntry
from npumatrix.contribute.finding.uses import Use
from npumatrix.inside.linking import IdNames, contains, is_named_after, leaf, words
from npumatrix.plan.trees.checkouts import Checkouts
from npumatrix.sources.checkout import Checkout
from npumatrix.sources.diffs import Patch
from npumatrix.subjects import plumbing
from npumatrix.subjects.uses import TENSOR, is_class, members_of

_ON_DEVICE = re.compile(rb"npu(?<!inpu)|NPU(?<!INPU)|cuda|CUDA|\bdevice\b")
_ASSERTS = re.compile(rb"assert|[cC]heck|compare")
_NEVER_ON_NPU = re.compile(rb"@(onlyCPU|unittest\.skip\(|onlyMPS|onlyMeta|slowTest)")
# Tests here are about a compiler, another backend or several processes, whatever API they use.
_FIELDS = re.compile(r"dynamo|inductor|onnx|jit|export|fx|functorch|distributed|quantiz|mobile|lazy|mps|xpu|meta|numpy")
_LONG_TEST = 80
# The generated tests that say most about an entry's values, the best last.
_TELLING = (
    *("test_variant_consistency_eager", "test_noncontiguous_samples", "test_numpy_ref", "test_ref_small_input"),
    *("test_reference_numerics", "test_reference_numerics_normal", "test_parity", "test_forloop_goes_right_direction"),
    *("test_forward", "test_cpu_gpu_parity"),
)
# The one that calls an entry's method, its in-place form and its aliases.
_FOR_VARIANTS = ("test_variant_consistency_eager",)


class NextStep(Enum):
    COVERED = auto()
    # No test names it, but some are generated from its entry.
    GENERATED = auto()
    # The test's file has a patch, which may be enough.
    MAY_NEED_PATCH = auto()
    NEEDS_PATCH = auto()
    NEEDS_TEST = auto()
    NO_SUCH_API = auto()


@dataclass(frozen=True)
class Candidate:
    source: str
    use: Use
    # The tests of this source need a patch to run on the NPU.
    is_upstream: bool
    is_generated: bool = False


@dataclass
class SearchResult:
    next_step: NextStep = NextStep.NEEDS_TEST
    # The best comes first.
    candidates: list[Candidate] = field(default_factory=list)
    entry: DatabaseEntry | None = None
    # The name that a misspelt one may stand for.
    meant: str = ""
    # Each source that could not be searched, and why.
    errors: dict[str, SetupError] = field(default_factory=dict)


class Search:
    def __init__(self, api: str, checkouts: Checkouts, env: str) -> None:
        self._api = api
        self._checkouts = checkouts
        self._env = env
        self._upstream = {patch_set.to for patch_set in checkouts.config.patches.values()}
        self._torch = installed.torch_of_version(checkouts.config.env[env].torch, checkouts.cache)
        self._trees: dict[str, tuple[Checkout, list[Patch]]] = {}

    def run(self, sources: Sequence[str]) -> SearchResult:
        found = SearchResult()
        for source in sources:
            try:
                found.candidates += self._named_in(source)
            except SetupError as error:
                found.errors[source] = error
        if entry := self._entry():
            found.entry = entry
            found.candidates += self._generated_from(entry)
        found.candidates.sort(key=self._rank, reverse=True)
        found.next_step = self._next_step(found)
        if not self._is_known_name(found):
            self._check_name(found)
        return found

    def _named_in(self, source: str) -> list[Candidate]:
        patches = self._checkouts.patches(self._checkouts.config.patch_sets_in(self._env), source, self._env)
        tree = self._checkouts.source(source, self._env)
        found = [Candidate(source, use, source in self._upstream) for use in uses.find(self._api, tree, patches)]
        self._trees[source] = tree, patches
        return found

    def _entry(self) -> DatabaseEntry | None:
        roots = [tree.root for tree, _ in self._trees.values()] + ([self._torch.packages] if self._torch else [])
        root = next((root for root in roots if (root / entries.FOLDER).is_dir()), None)
        return entries.find(self._api, root) if root else None

    def _generated_from(self, entry: DatabaseEntry) -> Iterator[Candidate]:
        """Yield the best of each source's tests that are generated from an entry. There are hundreds."""
        telling = {name: rank for rank, name in enumerate(_FOR_VARIANTS if entry.is_variant else _TELLING, 1)}

        def merit(use: Use) -> tuple[int, int]:
            return telling.get(leaf(use.owner), 0), self._merit(use)

        for source, (tree, patches) in self._trees.items():
            if best := max(uses.generated_from(entry, tree, patches), key=merit, default=None):
                yield Candidate(source, best, source in self._upstream, is_generated=True)

    def _rank(self, candidate: Candidate) -> tuple[bool, int, int]:
        is_ready = not candidate.is_upstream or candidate.use.patch.changes_test
        merit = self._merit(candidate.use) + 6 * candidate.is_generated + is_ready
        return self._covers(candidate), merit, -len(candidate.use.code)

    def _merit(self, use: Use) -> int:
        """Return how well a test would serve to show the API at work on the NPU."""
        signs = [
            (4, use.is_test),
            (4, is_named_after(self._api, use.id)),
            (4, self._is_in_name(use)),
            (2, use.certain),
            (2, _ON_DEVICE.search(use.code)),
            (1, _ASSERTS.search(use.code)),
            (1, use.patch.applies),
            (-1, use.code.count(b"\n") > _LONG_TEST),
            (-4, _NEVER_ON_NPU.search(use.code)),
            (-5, any(name not in self._api for name in _FIELDS.findall(use.file))),
        ]
        return sum(weight for weight, is_shown in signs if is_shown)

    def _is_in_name(self, use: Use) -> bool:
        spelt = words(leaf(self._api))
        return any(contains(words(name), spelt) or "".join(spelt) in words(name) for name in IdNames.of(use.id))

    def _is_about(self, use: Use) -> bool:
        """Return whether a test seems to be about the API, and does not merely build its inputs with it."""
        if is_named_after(self._api, use.id):
            return True
        if plumbing.is_everyday(self._api):
            return False
        is_distinctive = len(words(leaf(self._api))) > 1 or is_class(self._api)
        return self._is_in_name(use) or (is_distinctive and not plumbing.is_common_word(self._api))

    def _covers(self, candidate: Candidate) -> bool:
        use = candidate.use
        is_for_npu = use.patch.changes_test if candidate.is_upstream else use.is_of_npu_file
        return is_for_npu and not candidate.is_generated and self._is_about(use) and not _NEVER_ON_NPU.search(use.code)

    def _next_step(self, found: SearchResult) -> NextStep:
        if any(map(self._covers, found.candidates)):
            return NextStep.COVERED
        if found.entry:
            return NextStep.GENERATED
        best = next((candidate for candidate in found.candidates if candidate.is_upstream), None)
        if best is None:
            return NextStep.NEEDS_TEST
        return NextStep.MAY_NEED_PATCH if best.use.patch.applies else NextStep.NEEDS_PATCH

    def _is_known_name(self, found: SearchResult) -> bool:
        if found.entry and not found.entry.is_variant:
            return True
        if self._api.removeprefix(f"{TENSOR}.") in members_of(TENSOR):
            return True
        return any(candidate.use.certain and not candidate.is_generated for candidate in found.candidates)

    def _check_name(self, found: SearchResult) -> None:
        """Ask this version's torch whether the API exists or, if that is not possible, ask the tests."""
        if self._torch and installed.can_look_up(self._api):
            missing = self._torch.missing([self._api])
            if missing:
                found.next_step, found.candidates, found.meant = NextStep.NO_SUCH_API, [], missing[self._api]
            if missing is not None:
                return
        if not found.entry:
            texts = [source for tree, _ in self._trees.values() for _, source in uses.python_files(tree)]
            found.meant = spelling.likely_meant(self._api, texts)
