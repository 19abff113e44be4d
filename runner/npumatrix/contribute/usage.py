"""Which tests use an API, and which APIs a test file is about."""

import ast
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from npumatrix.contribute import syntax
from npumatrix.inside.linking import Names
from npumatrix.sources import patching
from npumatrix.sources.checkout import Checkout
from npumatrix.sources.diffs import Patch

_DOCSTRING = re.compile(
    r"(\w+(?:\.[A-Za-z_]\w*)+(?:\(\))?)|[:：]\s*((?:\w+(?:\(\))?\s*[,，、]\s*)+\w+\b(?!\.\w))", re.ASCII
)
_TEST_FOLDERS = ("test", "tests")
_TEST_SUPPORT = ("torch.testing.", "torch_npu.testing.", "unittest.", "pytest.")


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
    """The APIs that the file is about, each with why that seems so, and others that its tests call."""
    names = syntax.imported_names(tree)
    tests = {name: node for name, node in syntax.definitions(tree) if node.name.startswith("test")}
    called = Counter(api for node in tests.values() for api in _called(node, names))
    packages = {name.partition(".")[0] for name in names.values()}
    proposed = dict.fromkeys(_documented(ast.get_docstring(tree) or "", packages), "in the docstring")
    for name, node in tests.items():
        own = _called(node, names) + _methods_called(node, names, name, list(called))
        named = Names(own, {}).mentions(f"{file}::{name.replace('.', '::')}")
        for api in named.subject or [api for group in named.in_class for api in group]:
            if not any(
                known.endswith(f".{api.rpartition('.')[2]}") or known.startswith(f"{api}.") for known in proposed
            ):
                proposed[api] = f"called by {node.name}"
    return proposed, [api for api, _ in called.most_common() if api not in proposed]


def _called(test: ast.AST, names: dict[str, str]) -> list[str]:
    found = (syntax.dotted_name(node.func, names) for node in ast.walk(test) if isinstance(node, ast.Call))
    return list(dict.fromkeys(api for api in found if api and "." in api and not api.startswith(_TEST_SUPPORT)))


def _methods_called(test: ast.AST, names: dict[str, str], title: str, called: Sequence[str]) -> list[str]:
    """Methods are credited to a class that the test's own class is named after."""
    classes = [api for api in called if api.rpartition(".")[2][:1].isupper() and api.rpartition(".")[2] in title]
    calls = (node.func for node in ast.walk(test) if isinstance(node, ast.Call))
    methods = [call.attr for call in calls if isinstance(call, ast.Attribute) and not syntax.dotted_name(call, names)]
    return [f"{owner}.{method}" for owner in classes[:1] for method in dict.fromkeys(methods)]


def _documented(docstring: str, packages: set[str]) -> list[str]:
    """Full names, and lists of bare names, which belong to the last class or module named before them."""
    found: list[str] = []
    owner = ""
    for name, listing in _DOCSTRING.findall(docstring):
        if listing:
            found += [f"{owner}.{member}" for member in re.findall(r"\w+", listing) if owner]
        elif name.partition(".")[0] in packages:
            if not name.endswith("()"):
                owner = name
                found.append(name)
            elif not owner:  # after the subject, a call is how the tests get at it
                found.append(name.removesuffix("()"))
    return [api for api in dict.fromkeys(found) if not any(other.startswith(f"{api}.") for other in found)]
