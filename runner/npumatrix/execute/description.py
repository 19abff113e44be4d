"""What a run records of an environment on a machine, and what it warns of there."""

import platform

from packaging.specifiers import SpecifierSet

from npumatrix import devices
from npumatrix.base import files
from npumatrix.devices import ChipHost
from npumatrix.envs import variables
from npumatrix.envs.base import Environment
from npumatrix.envs.facts import EnvironmentFacts, UnmetNeed
from npumatrix.envs.recipe import package_name
from npumatrix.messages import Message, choosing
from npumatrix.messages import devices as messages
from npumatrix.plan.jobs import JobSetting
from npumatrix.sources import patching
from npumatrix.store.events import HostFacts, Notice, PatchRecord, Prepared


def of(environment: Environment, setting: JobSetting, chip_host: ChipHost | None) -> Prepared:
    """Describe an environment. A suite's own `vars` are left out, as several suites may share the environment."""
    name, facts = setting.recipe.name, environment.facts
    has_torch = bool(facts.version_of("torch"))
    own = setting.env.vars
    all_variables = environment.variables(own, (), ())
    return Prepared(
        env=name,
        host=_host_facts(setting.recipe.backend, chip_host),
        fingerprint=files.digest(environment.fingerprint),
        python=facts.python,
        packages=list(facts.packages),
        cann=environment.cann.version if environment.cann else "",
        cann_ops=environment.cann.ops_version if environment.cann else "",
        requirements=tuple(dict.fromkeys(need.file for need in setting.recipe.needs)),
        torch_build=facts.torch_build,
        image=facts.image,
        patches=[_record_of(report, name) for report in facts.patches],
        torch_npu_commit=facts.torch_npu_commit,
        torch_npu_sha256=facts.torch_npu_sha256,
        repairs=facts.repairs,
        variables=variables.to_record(all_variables, has_torch=has_torch),
        inherited=variables.changing_tests(environment.base_variables, own, has_torch=has_torch),
    )


def _record_of(report: patching.PatchReport, env: str) -> PatchRecord:
    notes, targets = tuple(report.notes), tuple(report.targets)
    return PatchRecord(env, report.name, report.sha256, notes=notes, fuzzy=report.is_fuzzy, targets=targets)


def _host_facts(device: devices.Device, chip_host: ChipHost | None) -> HostFacts:
    machine = (devices.host_name(), devices.operating_system(), platform.machine())
    if chip_host is None:
        return HostFacts(*machine)
    return HostFacts(*machine, chip_host.describe_chips(), chip_host.driver, device.is_simulated())


def warnings(environment: Environment, setting: JobSetting, prepared: Prepared) -> list[Notice]:
    """Return what is doubtful about running a suite in this environment."""
    recipe = setting.recipe
    all_variables = environment.variables(setting.variables, (), ())
    found = recipe.backend.warnings(environment.cann, environment.facts.version_of("torch-npu"), all_variables)
    found += _packages_past_limits(environment)
    found += [_unmet(need, environment.facts) for need in environment.facts.unmet]
    if fuzz := patching.fuzz_warning(environment.facts.patches):
        found.append(fuzz)
    if names := variables.withheld(all_variables):
        found.append(choosing.VARIABLES_WITHHELD(names=", ".join(names)))
    if prepared.inherited:
        assignments = ", ".join(f"{name}={prepared.variables[name]}" for name in prepared.inherited)
        found.append(messages.VARIABLES_INHERITED(assignments=assignments))
    return [Notice.of(message, recipe.name) for message in found]


def _packages_past_limits(environment: Environment) -> list[Message]:
    found = []
    for package, limit in environment.recipe.limits(environment.cann).items():
        version = environment.facts.version_of(package)
        if version and not SpecifierSet(limit).contains(version, prereleases=True):
            found.append(messages.PACKAGE_PAST_LIMIT(package=package, version=version, limit=limit))
    return found


def _unmet(need: UnmetNeed, facts: EnvironmentFacts) -> Message:
    values = {"file": need.file, "requirement": need.requirement, "reason": need.reason.rstrip(".")}
    if need.has_other_version:
        return messages.REQUIREMENT_OTHER_VERSION(**values, version=facts.version_of(package_name(need.requirement)))
    if need.indexes:
        return messages.REQUIREMENT_ON_OTHER_INDEX(**values, indexes=", ".join(need.indexes))
    return messages.REQUIREMENT_NOT_INSTALLED(**values)
