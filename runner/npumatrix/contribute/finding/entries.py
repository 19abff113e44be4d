"""Finds an API's entry in PyTorch's op_db, module_db or optim_db, and the tests that are generated from it.

Such a test never names the API. The files are searched as text, since the largest takes seconds to parse.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from npumatrix.inside.linking import leaf
from npumatrix.subjects import syntax
from npumatrix.subjects.uses import TENSOR

FOLDER = "torch/testing/_internal"
_FILES = ("common_methods_invocations.py", "opinfo/definitions/*.py", "common_modules.py", "common_optimizers.py")
_ENTRY = re.compile(
    r"""\b(?P<kind>\w*(?:Op|Func|Ufunc)Info)\(\s*(?:\#.*\s*)*(?:name=)?["'](?P<operator>[\w.]+)["']"""
    r"|\b(?P<class_kind>ModuleInfo|OptimizerInfo)\(\s*(?P<class>[\w.]+),"
)
_ALIASES = re.compile(r"\baliases=[(\[]([^)\]]*)")
# The lists that hold each kind of entry. Every other kind is only in op_db.
_LISTS = {
    "UnaryUfuncInfo": ("op_db", "unary_ufuncs"),
    "BinaryUfuncInfo": ("op_db", "binary_ufuncs"),
    "ReductionOpInfo": ("op_db", "reduction_ops"),
    "SpectralFuncInfo": ("op_db", "spectral_funcs"),
    "ForeachFuncInfo": tuple(f"foreach_{kind}_op_db" for kind in ("unary", "binary", "pointwise", "reduce", "other")),
    "ModuleInfo": ("module_db",),
    "OptimizerInfo": ("optim_db",),
}
# What the test files call those of them that have a reference implementation.
_HAS_REFERENCE = re.compile(r"\bref=(?!None)")
_WITH_REFERENCE = {
    "UnaryUfuncInfo": "reference_filtered_ops",
    "BinaryUfuncInfo": "binary_ufuncs_with_references",
    "ReductionOpInfo": "filter(lambda op: op.ref is not None, reduction_ops",
    "SpectralFuncInfo": "spectral_funcs",
}


@dataclass(frozen=True)
class DatabaseEntry:
    file: str
    line: int
    # Its class and name, as in UnaryUfuncInfo("atanh").
    text: str
    lists: tuple[str, ...]
    # The API is a method, an in-place form or an alias, which few of the generated tests call.
    is_variant: bool


def find(api: str, root: Path) -> DatabaseEntry | None:
    """Return an API's entry. `root` is PyTorch's source, or the folder in which torch is installed."""
    for file in (file for pattern in _FILES for file in sorted((root / FOLDER).glob(pattern))):
        text = file.read_text(errors="replace")
        starts = list(_ENTRY.finditer(text))
        for start, end in zip(starts, [*map(re.Match.start, starts[1:]), len(text)], strict=False):
            arguments = text[start.end() : end]
            names = _names_of(start, arguments)
            if any(api in _forms_of(name) for name in names):
                kind = start["kind"] or start["class_kind"]
                lists = _LISTS.get(kind, ("op_db",))
                if _HAS_REFERENCE.search(arguments):
                    lists += (_WITH_REFERENCE.get(kind, "_ref_test_ops"),)
                shown = f'{kind}("{start["operator"]}")' if start["kind"] else f"{kind}({start['class']})"
                line = text.count("\n", 0, start.start()) + 1
                return DatabaseEntry(str(file.relative_to(root)), line, shown, lists, api != f"torch.{names[0]}")
    return None


def _names_of(start: re.Match[str], arguments: str) -> list[str]:
    """Return an entry's name and aliases, as they follow "torch."."""
    if start["class_kind"] == "OptimizerInfo":
        return [f"optim.{leaf(start['class'])}"]
    if start["class_kind"]:
        return [start["class"].removeprefix("torch.")]
    if start["kind"] == "ForeachFuncInfo":
        return [f"_foreach_{start['operator']}"]
    aliases = _ALIASES.search(arguments)
    return [start["operator"], *re.findall(r"[\w.]+", aliases[1] if aliases else "")]


def _forms_of(name: str) -> tuple[str, ...]:
    return f"torch.{name}", f"torch.{name}_", f"{TENSOR}.{name}", f"{TENSOR}.{name}_"


def generators_in(source: bytes, entry: DatabaseEntry) -> Iterator[tuple[str, syntax.Definition, int]]:
    """Yield each test of a file that is generated for every entry of a list that holds this one, and its decorator."""
    lists = "|".join(map(re.escape, entry.lists))
    # It takes the whole list, or that and others. One that filters the list may leave the entry out.
    decorator = re.compile(rf"@(?:\w*ops|modules|optims)\(\s*(?:\w+\s*\+\s*)*(?:{lists})\s*[,+)]".encode())
    lines = [source.count(b"\n", 0, found.start()) + 1 for found in decorator.finditer(source)]
    if not lines:
        return
    names = set(re.findall(decorator.pattern + rb"(?s:.*?)(def test\w*\()", source))
    tree = syntax.parse(syntax.abridged(source, lambda function: function.lstrip().startswith(tuple(names))))
    for name, node in syntax.definitions(tree) if tree else ():
        for line in lines:
            if syntax.first_line(node) <= line < node.lineno and node.name.startswith("test"):
                yield name, node, line
