"""Finds the APIs that each function of a file uses.

Types are followed just far enough for tests: through imports, constructors, assignments, `with`, the attributes of
`self`, base classes, and what the file's own helpers return.
"""

import ast
import functools
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import tomli

from npumatrix.inside.linking import leaf
from npumatrix.subjects import syntax

TENSOR, MODULE = "torch.Tensor", "torch.nn.Module"

# Functions that return an instance of a class, although they are not named like one.
FACTORIES = {
    "torch.jit.script": "torch.jit.ScriptModule",
    "torch.jit.trace": "torch.jit.ScriptModule",
    "torch.jit.load": "torch.jit.ScriptModule",
    "torch.fx.symbolic_trace": "torch.fx.GraphModule",
    "torch.export.export": "torch.export.ExportedProgram",
}

# Stand for the class of a value that is no tensor. The first may hold tensors, as a list does. The second comes from
# another library, as does all that it holds or returns.
_PLAIN, _FOREIGN = "builtins.Plain", "builtins.Foreign"
# What these packages return may be a tensor.
_GIVE_TENSORS = re.compile(r"(\w*torch\w*|copy|pickle|functools|itertools|operator|random|typing)\.|.*[tT]ensor")
_LOGGER = re.compile(r"(?i).*logger")
_LITERALS = (ast.Constant, ast.JoinedStr, ast.List, ast.Tuple, ast.Set, ast.Dict, ast.ListComp, ast.DictComp)


@dataclass
class Uses:
    """What some code uses. Each name comes with the first line on which it does."""

    # Full names that start at an import, such as torch.fx.Graph.
    names: dict[str, int] = field(default_factory=dict)
    # Members of objects whose maker is known, such as torch.fx.Graph.placeholder.
    members: dict[str, int] = field(default_factory=dict)
    # Attributes of any object, whether or not its class is known.
    attributes: dict[str, int] = field(default_factory=dict)
    # Of those, the ones whose object's class is not known, and may be Tensor.
    untyped: dict[str, int] = field(default_factory=dict)
    # The ones whose object may be torch's at all.
    maybe_torchs: set[str] = field(default_factory=set)
    # The last parts of those names and attributes that are called or subclassed, and not only read.
    called: set[str] = field(default_factory=set)
    # The file's own functions, classes and constants.
    helpers: set[str] = field(default_factory=set)

    def add(self, other: "Uses") -> None:
        self.names = other.names | self.names
        self.members = other.members | self.members
        self.attributes = other.attributes | self.attributes
        self.untyped = other.untyped | self.untyped
        self.maybe_torchs |= other.maybe_torchs
        self.called |= other.called
        self.helpers |= other.helpers

    def touches(self, api: str) -> bool:
        """Return whether the code uses something of an API's name, which may be the API under another of its names."""
        name = leaf(api)
        if name in self.attributes or is_special(name):
            return True
        return any(name in used.split(".") for used in self.names)

    def has_only_namesakes_of(self, api: str) -> bool:
        """Return whether the code uses the name of one of torch's APIs, but only on others' objects and modules."""
        name = leaf(api)
        if not api.startswith("torch") or name in self.maybe_torchs or name in self.helpers:
            return False
        used = [used for used in self.names if name in used.split(".")]
        return bool(used or name in self.attributes) and all(map(_is_foreign, used))


def _is_foreign(maker: str) -> bool:
    """Return whether a class or function is another library's, and unlikely to give a tensor."""
    return maker not in ("", _PLAIN) and not _GIVE_TENSORS.match(maker)


@functools.cache
def members_of(owner: str) -> frozenset[str]:
    """Return the public members of TENSOR or MODULE."""
    listed = tomli.loads(Path(__file__).with_name("members.toml").read_text())
    return frozenset(listed["tensor" if owner == TENSOR else "module"].split())


def is_class(api: str) -> bool:
    """Return whether a name is written like that of a class."""
    name = leaf(api).lstrip("_")
    return name[:1].isupper() and not ("_" in name and name.isupper())


def is_special(name: str) -> bool:
    """Return whether a name is that of a method which Python calls by itself, such as `__len__`."""
    return name.startswith("__") and name.endswith("__")


class FileUses:
    """What each definition of a file uses."""

    def __init__(self, tree: ast.Module) -> None:
        self.imports = syntax.imported_names(tree)
        # By `Class.function`, or by the name of a constant.
        self.own: dict[str, Uses] = {}
        self.definitions = dict(syntax.definitions(tree))
        # What the file's own names hold: the class of a helper's result, of an attribute of `self`, of a constant.
        self._classes: dict[str, str] = {}
        self._by_leaf: dict[str, list[str]] = defaultdict(list)

        self._note_base_classes(tree)
        self._read_statements(tree.body, "")
        # Helpers come first, so that tests know what they return.
        for name, node in sorted(self.definitions.items(), key=lambda item: item[1].name.startswith("test")):
            if isinstance(node, ast.ClassDef):
                self._read(name, [*node.decorator_list, *node.bases], is_global=False)
                self._read_statements(node.body, f"{name}.")
            else:
                self._read(name, [node], is_global=False)

    def everything(self) -> Uses:
        uses = Uses()
        for own in self.own.values():
            uses.add(own)
        return uses

    def reached_from(self, function: str) -> Uses:
        """Return what a function uses, itself or through the file's helpers."""
        uses = Uses()
        seen: set[str] = set()
        waiting = [function]
        while waiting:
            name = waiting.pop()
            if name in seen:
                continue
            seen.add(name)
            uses.add(self.own[name])
            for helper in sorted(self.own[name].helpers):
                waiting += self._definitions_called(helper, function)
        return uses

    def _definitions_called(self, helper: str, caller: str) -> list[str]:
        """Return the definitions that a short name may mean, preferring the one in the caller's own class."""
        sibling = f"{caller.rpartition('.')[0]}.{helper}"
        if sibling in self.own:
            return [sibling]
        found = list(self._by_leaf.get(helper, ()))
        # To use a class, such as a model, is to use its methods.
        if isinstance(node := self.definitions.get(helper), ast.ClassDef) and not helper.startswith("Test"):
            found += dict(syntax.definitions(node, f"{helper}."))
        return found

    def _note_base_classes(self, tree: ast.Module) -> None:
        for name, node in self.definitions.items():
            if not isinstance(node, ast.ClassDef):
                continue
            if not node.bases:
                self._classes[leaf(name)] = _PLAIN
            elif base := syntax.dotted_name(node.bases[0], self.imports):
                self._classes[leaf(name)] = base

    def _read_statements(self, body: list[ast.stmt], prefix: str) -> None:
        for statement in body:
            if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name):
                self._read(prefix + statement.targets[0].id, [statement], is_global=True)
            elif isinstance(statement, ast.If | ast.Try):
                # Its definitions are read on their own.
                self._read_statements([*statement.body, *statement.orelse], prefix)
            elif not isinstance(statement, syntax.Definition):
                self._read(prefix or syntax.MODULE_LEVEL, [statement], is_global=True)

    def _read(self, name: str, nodes: Sequence[ast.AST], *, is_global: bool) -> None:
        if name not in self.own:
            self.own[name] = Uses()
            self._by_leaf[leaf(name)].append(name)
        reader = _UsesReader(self.own[name], self.imports, self._classes, is_global)
        for node in nodes:
            try:
                reader.visit(node)
            except RecursionError:
                continue  # An expression nested a thousand deep says nothing about a test's subject.
        if reader.returns:
            self._classes[leaf(name)] = reader.returns


class _UsesReader(ast.NodeVisitor):
    """Reads one definition in the order in which it runs, keeping track of the class of each variable."""

    def __init__(self, uses: Uses, imports: dict[str, str], shared: dict[str, str], is_global: bool) -> None:
        self.returns = ""
        self._uses = uses
        self._shared = shared
        self._aliases = imports if is_global else dict(imports)
        self._locals = shared if is_global else {}

    def visit_Name(self, node: ast.Name) -> None:
        if not isinstance(node.ctx, ast.Load):
            return
        if node.id in self._aliases:
            self._uses.names.setdefault(self._aliases[node.id], node.lineno)
        else:
            self._uses.helpers.add(node.id)

    def visit_Attribute(self, node: ast.Attribute) -> None:
        if name := syntax.dotted_name(node, self._aliases):
            self._uses.names.setdefault(name, node.lineno)
        else:
            self._note_attribute(node.value, node.attr, node.lineno)
            self.visit(node.value)

    def visit_Call(self, node: ast.Call) -> None:
        self.generic_visit(node)
        if name := syntax.dotted_name(node.func, self._aliases):
            self._uses.called.add(leaf(name))
        match node:
            case ast.Call(func=ast.Attribute(attr=attribute)):
                self._uses.called.add(attribute)
            case ast.Call(func=ast.Name(id="getattr"), args=[owner, ast.Constant(value=str(attribute)), *_]):
                self.visit_Attribute(ast.copy_location(ast.Attribute(owner, attribute), node))

    def visit_Assign(self, node: ast.Assign) -> None:
        self.generic_visit(node)
        for target in node.targets:
            self._bind(target, node.value)

    def visit_withitem(self, node: ast.withitem) -> None:
        self.generic_visit(node)
        if node.optional_vars:
            self._bind(node.optional_vars, node.context_expr)

    def visit_arg(self, node: ast.arg) -> None:
        # A parameter hides an import of its name. Its annotation is no use of anything.
        self._aliases.pop(node.arg, None)

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        self.generic_visit(node)
        if node.bases and (base := syntax.dotted_name(node.bases[0], self._aliases)):
            self._locals[node.name] = base
            self._uses.called.add(leaf(base))
        elif not node.bases:
            self._locals[node.name] = _PLAIN

    def visit_Return(self, node: ast.Return) -> None:
        self.generic_visit(node)
        if node.value:
            self.returns = self._class_of(node.value)

    def _note_attribute(self, owner: ast.expr, attribute: str, line: int) -> None:
        if _is_self(owner):
            self._uses.helpers.add(attribute)
            return
        self._uses.attributes.setdefault(attribute, line)
        owner_class = self._class_of(owner)
        if owner_class not in ("", _PLAIN, _FOREIGN):
            self._uses.members.setdefault(f"{owner_class}.{attribute}", line)
        is_logger = _LOGGER.fullmatch(getattr(owner, "id", "") or getattr(owner, "attr", ""))
        if is_logger or owner_class == _PLAIN or _is_foreign(owner_class):
            return
        self._uses.maybe_torchs.add(attribute)
        if not is_class(owner_class):
            self._uses.untyped.setdefault(attribute, line)

    def _bind(self, target: ast.expr, value: ast.expr) -> None:
        if isinstance(target, ast.Attribute) and _is_self(target.value):
            self._shared[target.attr] = self._class_of(value)
        elif isinstance(target, ast.Name):
            self._locals[target.id] = self._class_of(value)
            if alias := syntax.dotted_name(value, self._aliases):
                self._aliases[target.id] = alias
            elif self._locals is not self._shared:
                self._aliases.pop(target.id, None)

    def _class_of(self, node: ast.expr) -> str:
        """Return the class of an expression's value, or "" if that cannot be told."""
        match node:
            case ast.Name(id=name):
                return self._locals.get(name, self._shared.get(name, ""))
            case ast.Attribute(value=owner, attr=attribute) if _is_self(owner):
                return self._shared.get(attribute, "")
            case ast.Attribute(value=owner):
                return _FOREIGN if _is_foreign(self._class_of(owner)) else ""
            case ast.Call(func=function):
                return self._class_of_result(function)
            case ast.Constant(value=None):
                return ""  # a placeholder
        return _PLAIN if isinstance(node, _LITERALS) else ""

    def _class_of_result(self, function: ast.expr) -> str:
        if name := syntax.dotted_name(function, self._aliases):
            # Some classes are named like functions, as torch.no_grad is, so any result goes by its maker's name.
            return FACTORIES.get(name, name)
        match function:
            case ast.Attribute(value=owner, attr="to" | "npu" | "cuda" | "cpu" | "eval" | "train" | "half" | "float"):
                moved = self._class_of(owner)
                # What can be moved so is a tensor or a module, whichever helper made it.
                return "" if moved == _FOREIGN or (_is_foreign(moved) and not is_class(moved)) else moved
            case ast.Name(id=name) if name in self._locals and not is_class(name):
                return ""  # a variable that holds a module, whose result is no module
        made_by = self._class_of(function)
        # A method of the file's own class, or its instance when called, may give anything.
        return "" if made_by == _PLAIN and not is_class(getattr(function, "id", "")) else made_by


def _is_self(node: ast.expr) -> bool:
    return isinstance(node, ast.Name) and node.id in ("self", "cls")
