"""Runs the conformance suite's comparisons in one process, without pytest or the runner.

benchmarks/conformance.py copies this beside the suite, and starts it in an environment on the simulator.
"""

import fnmatch
import json
import random
import re
import sys
import warnings
from collections import defaultdict

import torch
from conformance.apis import distributions, extras, modules, operators, optimizers
from conformance.judging import ambiguous
from conformance.judging.cases import judge
from conformance.reporting.replay import operators_at_fault
from npumatrix_inside.device import simulator
from torch.autograd import profiler_legacy

import kernel_fixes

DEVICE = torch.device("npu")
# A fault is tried on this many of the cases that use its operator, and on more only until one catches it.
CASES_PER_FAULT = 8
# To find out which operators a case uses, this many of its samples are profiled.
SAMPLES_TRACED = 3
# Operators that only move tensors, and those for kinds of tensor that the NPU does not have.
LEFT_OUT = re.compile(
    r"^(to|pin_memory|detach(_copy)?|from_file)$"
    r"|sparse|^(\w*smm|hspmm|sspaddmm|coalesce|to_dense|((col|crow)_)?indices(_copy)?|values(_copy)?)$"
    r"|^(de)?quantize|^q_|int_repr|mkldnn|to_padded_tensor|align_as|names$|rename"
)


def cases_of(glob):
    """Return the suite's cases for the APIs that match a glob."""
    makers = (operators.forward_cases, extras.cases, operators.gradient_cases, modules.forward_cases)
    makers += (modules.gradient_cases, optimizers.cases, distributions.cases)
    return [case for make in makers for case in make() if fnmatch.filter(case.apis, glob)]


def deterministic_operators():
    """Return the aten operators behind torch's documented functions, whether or not the suite reaches them."""
    owners = (torch, torch.nn.functional, torch.linalg, torch.fft, torch.special, torch.Tensor)
    documented = set()
    for owner in owners:
        prefix = {torch.linalg: "linalg_", torch.fft: "fft_", torch.special: "special_"}.get(owner, "")
        documented |= {prefix + name for name in dir(owner) if getattr(owner, name, len).__doc__ and name[0] != "_"}
    found = set()
    for qualified in torch._C._dispatch_get_all_op_names():
        namespace, _, name = qualified.partition(".")[0].partition("::")
        if namespace != "aten" or name not in documented or name.endswith("_") or LEFT_OUT.search(name):
            continue
        # torch_npu registers kernels for a few operators that torch does not have.
        if not hasattr(torch.ops.aten, name):
            continue
        overload = getattr(getattr(torch.ops.aten, name), qualified.partition(".")[2] or "default", None)
        if overload is None:
            continue
        is_random = torch.Tag.nondeterministic_seeded in overload.tags
        gives_tensor = any("Tensor" in str(result.type) for result in overload._schema.returns)
        if gives_tensor and not is_random and not ambiguous.is_uninitialised(f".{name}"):
            found.add(name)
    return sorted(found)


def cases_by_operator(cases):
    """Return, for each operator, the families of cases that use it. A family is one API's cases in every dtype."""
    families = defaultdict(list)
    for case in cases:
        families[case.api, case.variant, case.aspect].append(case)
    users = defaultdict(list)
    for family in families.values():
        samples = family[0].make_samples()[:SAMPLES_TRACED]
        if family[0].aspect == "gradient":
            samples = [sample.gradient() for sample in samples]
        with profiler_legacy.profile() as profile:
            for sample in samples:
                try:
                    sample.prepare(DEVICE, {})()
                except Exception:
                    continue
        for name in {event.name for event in profile.function_events}:
            users[name.removeprefix("aten::").removesuffix("_")].append(family)
    return users


def fails_anyway(case):
    with simulator.without_faults():
        return judge(case, DEVICE).finding == "wrong"


def failures(cases):
    """Yield the failures that the planted fault causes."""
    for case in cases:
        verdict = judge(case, DEVICE)
        if verdict.finding == "wrong" and not fails_anyway(case):
            at_fault = operators_at_fault(verdict.sample, DEVICE, case.dtype)
            yield {"apis": case.apis, "dtype": str(case.dtype), "aspect": case.aspect, "operators": at_fault}


def plant_faults(glob, count, output):
    generator = random.Random(0)
    users = cases_by_operator(cases_of(glob))
    candidates = deterministic_operators()
    if glob != "*":
        candidates = [operator for operator in candidates if users[operator]]
    for number, operator in enumerate(generator.sample(candidates, min(count, len(candidates)))):
        families = generator.sample(users[operator], len(users[operator]))
        found, tried = [], []
        simulator.plant_faults(f"{operator}=wrong")
        for family in families:
            if found and len(tried) >= CASES_PER_FAULT:
                break
            found += failures(family[:1])
            tried.append(family)
        # Every tenth fault is also planted in one dtype, and tried in all.
        in_one_dtype = []
        if number % 10 == 0:
            simulator.plant_faults(f"{operator}:float16=wrong")
            in_one_dtype = [failure["dtype"] for family in tried[:2] for failure in failures(family)]
        print(json.dumps({"operator": operator, "failures": found, "float16": in_one_dtype}), file=output, flush=True)


def plant_fixed_bugs(output):
    cases = cases_of("*")
    for group, fixes in (("known", kernel_fixes.KNOWN), ("held out", kernel_fixes.HELD_OUT)):
        for fix in fixes:
            about_it = (case for case in cases if fnmatch.fnmatchcase(case.api, f"torch.{fix.apis}"))
            catcher = next((case.id for case in about_it if catches(case, fix)), "")
            print(json.dumps([group, fix.commit, fix.operator, fix.input, catcher]), file=output, flush=True)


def catches(case, fix):
    with kernel_fixes.planted(fix):
        verdict = judge(case, DEVICE)
    return verdict.finding == "wrong" and not fails_anyway(case)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    task, *rest = sys.argv[1:]
    if task == "compare":
        for chosen in cases_of(rest[0]):
            judge(chosen, DEVICE)
    else:
        with open(f"{task}.jsonl", "w") as stream:
            if task == "fixes":
                plant_fixed_bugs(stream)
            else:
                plant_faults(rest[0], int(rest[1]), stream)
