"""The errors that say by themselves what there is to fix, and often whose fault it is."""

import re
from typing import NamedTuple

from npumatrix.store.findings import Culprit, Origin


class Symptom(NamedTuple):
    """What the text of a failure shows."""

    # Failures with the same key have one cause. It becomes the cause's id, so a change here makes old causes new.
    key: tuple[str, ...]
    origin: Origin = "unknown"
    culprit: Culprit = Culprit()
    # The operator that its tests were generated for, where that is all that tells it from other causes.
    about: str = ""


_OWN_PACKAGE = r"(?:torch_npu|torch\.npu|torchair)\b[\w.]*"
# Each pattern captures the name of what is missing. The first that matches wins.
_MISSING: dict[Origin, tuple[str, ...]] = {
    "wheel": (
        rf"No module named '({_OWN_PACKAGE})'",
        rf"AttributeError: module '({_OWN_PACKAGE})' has no attribute '(\w+)'",
        rf"ImportError: cannot import name '(\w+)' from '({_OWN_PACKAGE})'",
        r"AttributeError: '_OpNamespace' '(npu|atb)' object has no attribute '(\w+)'",
        r"Unknown keyword argument '(\w+)' for operator '(npu::\w+)",
        r"(npu::\w+)\(\) expected at most \d+ argument",
        r"TypeError: (_?npu_\w+)\(\) got an unexpected keyword argument '(\w+)'",
    ),
    "environment": (
        # A part of torch that is missing may be a mistake of the test's, or belong to another version.
        r"(?:ModuleNotFound|Import)Error: No module named '(?!torch[.'])(\w+)",
        r"PackageNotFoundError: (?:No package metadata was found for )?(\S+)",
        r"([\w.+-]+): cannot open shared object file",
        r"\b(aclnn\w+) or \w+ not in libopapi\.so",
        r"Temporary failure in (name resolution)",
        r"(Ninja) is required to load C\+\+ extensions",
        r"requires the (\w+) package to be installed",
        r"(?:InvalidCxxCompiler: No working|Could not find a|Failed to find) (C\+\+|C) compiler",
        # A file in a temporary folder is one that the test itself should have made.
        r"FileNotFoundError: .*No such file or directory: '(?!.*(?:te?mp|pytest-))(?:[^']*/)?([^'/]+)'",
    ),
}
_MISSING_PATTERNS = [(origin, re.compile(pattern)) for origin, patterns in _MISSING.items() for pattern in patterns]

# What CANN and torch_npu say when they refuse a kind of input. The spelling is theirs.
_LIMITS = {
    "dtype": (
        r"not implemented for (?:[\w ]*dtype|DT_)",
        r"(?:dtype|DataType) support list|dtypeSupportList|to be in support list|to be promotable but",
        r"dtype or format is not supported|Cannot find bin of op",
        r"EZ1001:.*(?:dtype.* not (?:support|been implemented)|not support.* (?:DT_|d?type\b))",
        r"EZ1001:.*complex .*not implemented",
        r"EZ3002:.*data type.* not supported",
        r"scalar_type:\w+ ?is not su[rp]+orted",
        r"\b(?:Float|Bits|Complex|Q?U?Int)\w+ has not been supported",
        r'_npu\w*" not implemented for',
        r"not support torch\.\w+ dtypes",
    ),
    "rank": (r"cannot be larger than \d+ dimensions",),
    "format": (
        r"Only contiguous_format or preserve_format is supported",
        r"Only c10::MemoryFormat::Contiguous is supported",
        r"NPU \w+ operator only support\w* contiguous",
        r"from the '(?:Sparse|Quantized|NestedTensor)\w*?(?:npu|NPU|PrivateUse1)' backend",
    ),
}
_LIMIT_PATTERNS = {kind: re.compile("|".join(patterns)) for kind, patterns in _LIMITS.items()}

# The operator that an error names, and the rest of the error. CANN's in-place operator is the other one's kernel.
_CANN_CALL = re.compile(r"call (?P<operator>aclnn\w+) failed(?:, error code is \d+)?")
_QUEUED_CALL = re.compile(r"current working operator name is (?P<operator>\w+)")
_NO_KERNEL = re.compile(r"Could not run '(?P<operator>\w+::\w+)[.\w]*' with arguments from the '(?P<backend>\w+)'")
_NOT_ON_NPU = re.compile(r"The operator '(?P<operator>\w+::\w+)[.\w]*' is not currently supported on the NPU")
_CANN_REASON = re.compile(r"\bE[A-Z0-9]\d{4}: .*")
# Dtypes, the names of arguments, and the numbers by which CANN counts its calls.
_VARIABLE_PART = re.compile(r"DT_\w+|\[[^\]]*\]|\d+")
_LONGEST_REASON = 80
_ADVICE = re.compile(
    r"(?:, should be in dtype support list|,? but supported list| This could be because| \[ERROR\] ).*"
)
_PLACE_IN_TORCH_NPU = re.compile(r"\S+:\S+\.(?:cpp|h|csv):(?:#|\d+) (?=\w+ function error)")


def without_place(error: str) -> str:
    """Drop the function and the file with which torch_npu begins an error. They move from release to release."""
    return _PLACE_IN_TORCH_NPU.sub("", error)


def of_missing_part(error: str) -> Symptom | None:
    """Recognise an error that says what is missing. One missing thing is one cause, whichever test needs it."""
    for origin, pattern in _MISSING_PATTERNS:
        if found := pattern.search(error):
            return Symptom(("missing", *sorted(found.groups())), origin)
    return None


def of_refusal(error: str) -> Symptom | None:
    """Recognise the device's refusal of a dtype, rank or format, and any other error that names its operator."""
    limit = next((kind for kind, pattern in _LIMIT_PATTERNS.items() if pattern.search(error)), "")
    named = _CANN_CALL.search(error) or _QUEUED_CALL.search(error) or _NOT_ON_NPU.search(error)
    if no_kernel := _NO_KERNEL.search(error):
        operator, backend = no_kernel.groups()
        return Symptom(("no kernel", operator, backend), "limit" if limit else "unknown", Culprit(operator))
    if named:
        operator = named["operator"].replace("aclnnInplace", "aclnn")
        return Symptom((operator, limit or _reason(error)), "limit" if limit else "unknown", Culprit(operator))
    # An error that names no operator of CANN's may quote an old line of its log.
    if limit and not _CANN_REASON.search(error):
        return Symptom((limit, _without_dtypes(error)), "limit")
    return None


def in_brief(error: str) -> str:
    """Return an error of torch_npu's without its preamble and advice: "aclnnRoll failed: EZ1001: Tensor x not ..."."""
    named, reason = _CANN_CALL.search(error), _CANN_REASON.search(error)
    if named and reason:
        error = f"{named['operator']} failed: {reason[0]}"
    return _ADVICE.sub("", without_place(error))


def _reason(error: str) -> str:
    found = _CANN_REASON.search(error)
    return _VARIABLE_PART.sub("#", found[0])[:_LONGEST_REASON] if found else ""


def _without_dtypes(error: str) -> str:
    return re.sub(r"(?:Complex|Half|Double|B?Float|Bits|Q?U?Int)\w*|\d+", "#", error)[:_LONGEST_REASON]
