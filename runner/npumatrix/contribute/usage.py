"""Which tests use an API, and which APIs a test file is about."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from npumatrix.sources import patching
from npumatrix.sources.checkout import Checkout
from npumatrix.sources.diffs import Patch
from npumatrix.subjects import syntax
from npumatrix.subjects.inference import Inference

_TEST_FOLDERS = ("test", "tests")


@dataclass(frozen=True)
class Use:
    file: str
    line: int
    # The definition that holds the line, as Class.function.
    owner: str
    # False for an attribute of that name on an object whose type cannot be told.
    certain: bool
    coverage: str = ""

    @property
    def test(self) -> str:
        return self.file if self.owner == syntax.MODULE_LEVEL else f"{self.file}::{self.owner.replace('.', '::')}"


def find(api: str, checkout: Checkout, patches: Sequence[Patch]) -> Iterator[Use]:
    """The first use in each test or helper."""
    leaf = re.compile(rb"\b%s\b" % re.escape(api.rpartition(".")[2].encode()))
    by_target = {target: patch for patch in patches for target in patch.targets}
    files = [file for file in checkout.files if file.endswith(".py") and file not in checkout.lacking]
    in_test_folder = [file for file in files if file.partition("/")[0] in _TEST_FOLDERS]
    for file in in_test_folder or files:
        source = checkout.read(file) if (checkout.root / file).is_file() else b""
        if not leaf.search(source) or not (tree := syntax.parse(source)):
            continue
        owners, first = syntax.owners(tree, len(source.splitlines())), dict[str, tuple[int, bool]]()
        for line, certain in sorted(_mentions(api, tree), key=lambda found: (not found[1], found[0])):
            first.setdefault(owners[line], (line, certain))
        changed, state = _patched(by_target[file], checkout, file) if first and file in by_target else ([], "")
        for owner, (line, certain) in sorted(first.items(), key=lambda item: item[1]):
            yield Use(
                file, line, owner, certain, state.replace("file patched", "test patched") if owner in changed else state
            )


def _mentions(api: str, tree: ast.Module) -> Iterator[tuple[int, bool]]:
    names, (parent, _, leaf) = syntax.imported_names(tree), api.rpartition(".")
    is_method = parent.rpartition(".")[2].lstrip("_")[:1].isupper()
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute | ast.Name):
            name = syntax.dotted_name(node, names)
            if name == api:
                yield node.lineno, True
            elif is_method and name is None and isinstance(node, ast.Attribute) and node.attr == leaf:
                yield node.lineno, False


def _patched(patch: Patch, checkout: Checkout, file: str) -> tuple[list[str], str]:
    report, changes = patching.attempt(patch, patching.reader_of(checkout.root))
    if report.error:
        return [], f"patch fails: {patch.name}"
    return syntax.touched(checkout.read(file), changes.contents.get(file) or b""), f"file patched: {patch.name}"


def propose(tree: ast.Module, file: str) -> tuple[dict[str, str], list[str]]:
    """Return the APIs that a file is about, each with why that seems so, and the others that it uses."""
    inference = Inference(tree, file)
    subjects = inference.subjects()
    proposed = dict.fromkeys(inference.documented, "in the docstring")
    for test, apis in subjects.by_test:
        for api in apis:
            proposed.setdefault(api, f"named by {test}")
    others = [api for api in inference.used() if api not in subjects.apis]
    return {api: proposed[api] for api in subjects.apis}, others
