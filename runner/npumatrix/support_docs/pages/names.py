"""Turns the names in the docs into the names by which tests call the APIs."""

import re
from collections.abc import Mapping

NAME = r"[A-Za-z_][A-Za-z0-9_.]*"

# The docs leave out the modules of these classes.
_FULL_NAMES = {
    "torch.torch": "torch",
    "Tensor": "torch.Tensor",
    "Optimizer": "torch.optim.Optimizer",
    "Function": "torch.autograd.Function",
    "FunctionCtx": "torch.autograd.function.FunctionCtx",
    "Node": "torch.autograd.graph.Node",
    "profile": "torch.autograd.profiler.profile",
    "torch.autograd.FunctionCtx": "torch.autograd.function.FunctionCtx",
    "torch.autograd.Node": "torch.autograd.graph.Node",
}
# The page of torch.cuda says that its names all stand for those of torch.npu, which is also torch_npu.npu.
_NPU_MODULES = {"torch.cuda": "torch.npu", "torch_npu.npu": "torch.npu"}


def full_name(title: str, link: str = "") -> str:
    """Return the dotted name that a title stands for. A short title is often spelled out in its link."""
    for linked in re.findall(rf"torch\.{NAME}", link.replace(".html", "")):
        if linked.endswith(f".{title}") and not title.startswith("torch."):
            return str(linked)
    if "." not in title:
        return f"torch.Tensor.{title}"
    return _replace_prefix(title, _FULL_NAMES)


def npu_name(name: str, npu_forms: Mapping[str, str]) -> str:
    """Return the name to use on the NPU. `npu_forms` has those that the docs give, which hold for members too."""
    return _replace_prefix(_replace_prefix(name, npu_forms), _NPU_MODULES)


def _replace_prefix(name: str, replacements: Mapping[str, str]) -> str:
    """Replace the longest run of leading parts that has a replacement."""
    prefix = name
    while prefix:
        if prefix in replacements:
            return replacements[prefix] + name.removeprefix(prefix)
        prefix = prefix.rpartition(".")[0]
    return name
