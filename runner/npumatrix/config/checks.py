"""The checks of a matrix that need more than one key, or the file system."""

import re
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from pathlib import PurePosixPath

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from npumatrix.base.errors import suggestion
from npumatrix.config import names
from npumatrix.config.models import BUILTIN_SOURCE, PATCHED, SITE_PACKAGES, Config, Suite, split_location, version_of
from npumatrix.config.toml import Key
from npumatrix.inside.node_ids import TestId
from npumatrix.messages.translation import tr

# A key, and what is wrong with it.
Mistake = tuple[Key, str]
Mistakes = Iterator[Mistake]

_PLACEHOLDERS = ("torch", "torch_npu", "env")
# git's own `@{upstream}` and `^{commit}` are no placeholders.
_PLACEHOLDER = re.compile(r"(?<![@^])\{(\w*)\}")
_CHIP_VARIABLES = ("ASCEND_RT_VISIBLE_DEVICES", "ASCEND_VISIBLE_DEVICES")
_NOT_FOR_BUILTIN_SUITES = ("include", "submodules", "added_since", "changed_since")
_DTYPES = (
    *("*", "bool", "uint8", "int8", "int16", "int32", "int64"),
    *("float16", "bfloat16", "float32", "float64", "complex32", "complex64", "complex128"),
)


def mistakes_in(config: Config) -> list[Mistake]:
    """Return every mistake, each once."""
    found = list(_names(config))
    for name in config.env:
        found += _packages(config, name)
        found += _versions(config, name)
        found += _sources_of_env(config, name)
        found += _variables(("env", name, "vars"), config.env[name].vars)
    found += _sources(config)
    found += _patch_sets(config)
    for name, suite in config.suite.items():
        for check in (_suite_names, _suite_apis, _suite_patches, _suite_paths, _suite_dates, _suite_builtin):
            found += check(config, ("suite", name), suite)
    found += _surface(config)
    return list(dict.fromkeys(found))


def _names(config: Config) -> Mistakes:
    for table in ("env", "source", "patches", "suite"):
        for name in getattr(config, table):
            if not names.is_name(name):
                yield (table, name), tr(names.NAME_RULE)


def _packages(config: Config, env: str) -> Mistakes:
    for package in config.env[env].packages:
        key: Key = ("defaults", "packages") if package in config.defaults.packages else ("env", env, "packages")
        if names.is_local_package(package):
            if not config.path(package).exists():
                yield (
                    key,
                    tr(
                        "there is nothing at {path}. {path_rule}",
                        path=config.path(package),
                        path_rule=tr(names.PATH_RULE),
                    ),
                )
            continue
        try:
            name = canonicalize_name(Requirement(package).name)
        except InvalidRequirement:
            yield (
                key,
                tr(
                    '"{package}" is not a requirement. Write one like "pytest==8.3.2" or "name @ URL".', package=package
                ),
            )
            continue
        if name in ("torch", "torch-npu") and config.env[env].torch:
            yield (
                key,
                tr('"{package}" competes with the keys torch and torch_npu. Remove it from packages.', package=package),
            )


def _versions(config: Config, name: str) -> Mistakes:
    env = config.env[name]
    torch_key, torch_npu_key = ("env", name, "torch"), ("env", name, "torch_npu")
    torch = _release(env.torch or "")
    if env.torch and not torch:
        yield torch_key, tr('"{torch}" is not a version. Write one like "2.7.1".', torch=env.torch)
    if not env.torch and (env.torch_npu or env.wheel_build):
        yield torch_key, tr("missing. torch_npu needs the torch version that it was built for. Add this key.")
    if env.repairs and not (env.torch_npu or env.wheel_build):
        yield ("env", name, "repairs"), tr("there is no torch_npu to repair. Remove this key, or set torch_npu.")
    if not env.torch_npu:
        return
    if env.torch_npu.endswith(".whl") and not config.path(env.torch_npu).is_file():
        yield (
            torch_npu_key,
            tr(
                "there is no wheel at {path}. {path_rule}",
                path=config.path(env.torch_npu),
                path_rule=tr(names.PATH_RULE),
            ),
        )
    version = version_of(env.torch_npu)
    torch_npu = _release(version)
    if version.endswith(".whl"):
        yield (
            torch_npu_key,
            tr(
                '"{torch_npu}" is not named like a wheel. Give the file back its original name.',
                torch_npu=env.torch_npu,
            ),
        )
    elif not torch_npu:
        yield torch_npu_key, tr('"{torch_npu}" is not a version. Write one like "2.7.1".', torch_npu=env.torch_npu)
    elif torch and torch != torch_npu:
        remedy = tr(
            'Set torch = "{torch_npu}", or choose a torch_npu {torch} release.', torch_npu=torch_npu, torch=torch
        )
        yield (
            torch_npu_key,
            tr(
                "torch_npu {version} does not go with torch {torch}. {remedy}",
                version=version,
                torch=env.torch,
                remedy=remedy,
            ),
        )


def _release(written: str) -> str:
    """Return the three numbers of a version, or "" if it is not one."""
    try:
        version = Version(written)
    except InvalidVersion:
        return ""
    return f"{version.major}.{version.minor}.{version.micro}"


def _sources_of_env(config: Config, name: str) -> Mistakes:
    env, key = config.env[name], ("env", name)
    yield from _unknown((*key, "refs"), "source", env.refs, config.source)
    for source, ref in env.refs.items():
        yield from _placeholders(config, (*key, "refs", source), ref, [name])
        if source in config.source and config.source[source].path:
            yield (
                (*key, "refs", source),
                tr("that source is a path, and only a git source has a ref. Remove this entry."),
            )
    if env.wheel_build:
        yield from _source(config, (*key, "torch_npu", "source"), env.wheel_build.source, [name])
        yield from _path((*key, "torch_npu", "wheel"), env.wheel_build.wheel)


def _variables(key: Key, variables: dict[str, str]) -> Mistakes:
    for name, value in variables.items():
        if not name or "=" in name or "\0" in name + value:
            yield key, tr('"{name}" cannot be an environment variable. Remove "=" and NUL.', name=name)
        if name in _CHIP_VARIABLES:
            yield (
                key,
                tr(
                    "{name} is set for each job by npumatrix. Remove it. "
                    "To limit the chips that a run uses, export ASCEND_RT_VISIBLE_DEVICES before the run.",
                    name=name,
                ),
            )


def _sources(config: Config) -> Mistakes:
    for name, source in config.source.items():
        if name == SITE_PACKAGES:
            yield ("source", name), tr("this name is reserved for the installed packages. Choose another.")
        if (source.git is None) == (source.path is None):
            yield ("source", name), tr("give either git or path. A source needs exactly one of them.")
        if source.path and source.ref:
            yield ("source", name, "ref"), tr("a path source has no ref. Use git instead of path to choose a ref.")


def _patch_sets(config: Config) -> Mistakes:
    for name, patch_set in config.patches.items():
        envs = [env for suite in config.users_of(name) for env in config.envs_of(suite)]
        yield from _location(config, ("patches", name, "from"), patch_set.origin, envs)
        yield from _unknown(("patches", name, "to"), "source", [patch_set.to], [*config.source, SITE_PACKAGES])


def _suite_names(config: Config, key: Key, suite: Suite) -> Mistakes:
    if not suite.builtin:
        yield from _source(config, (*key, "source"), suite.source, config.envs_of(suite))
    yield from _unknown((*key, "envs"), "environment", suite.envs or [], config.env)
    yield from _variables((*key, "vars"), suite.vars)


def _suite_apis(_: Config, key: Key, suite: Suite) -> Mistakes:
    for field in ("apis", "map", "unsupported", "on_cpu"):
        apis = getattr(suite, field)
        for api in apis:
            if not names.is_api_name(api):
                yield (*key, field), tr('"{api}" is not a dotted name. Write one like "torch.Tensor.H".', api=api)
        # With no list, a suite's APIs may come from its tests' markers.
        if suite.apis or (field == "map" and not suite.finds_its_apis):
            yield from _unknown((*key, field), "API in this suite's apis is named", apis, dict.fromkeys(suite.apis))
    if suite.apis_from and suite.infers_apis:
        yield (*key, "apis_from"), tr('apis = "auto" infers the APIs instead. Remove one of the two keys.')
    if suite.apis == ["auto"]:
        yield (*key, "apis"), tr('to infer the APIs, write apis = "auto", with no brackets.')


def _suite_patches(config: Config, key: Key, suite: Suite) -> Mistakes:
    yield from _unknown((*key, "patches"), "patch set", suite.patches, config.patches)
    targets = {name: config.patches[name].to for name in suite.patches if name in config.patches}
    for name, target in targets.items():
        if target != suite.source and target in config.source:
            yield (
                (*key, "patches"),
                tr(
                    '"{name}" patches "{target}", but the tests come from "{source}". Use the same source for both.',
                    name=name,
                    target=target,
                    source=suite.source,
                ),
            )
    if suite.tests == PATCHED and suite.source not in targets.values():
        yield (
            (*key, "tests"),
            tr(
                '"patched" needs a patch set with to = "{source}". Add one to this suite\'s patches.',
                source=suite.source,
            ),
        )


def _suite_paths(config: Config, key: Key, suite: Suite) -> Mistakes:
    envs = config.envs_of(suite)
    for entry in suite.entries:
        yield from _path((*key, "tests"), TestId.parse(entry).file)
    for field in ("exclude", "pythonpath", "submodules"):
        for path in getattr(suite, field):
            yield from _path((*key, field), path)
    for entry in suite.exclude:
        if "::" in entry:
            yield (
                (*key, "exclude"),
                tr(
                    '"{entry}" names a test, but only files can be left out. '
                    "To skip one test, list it in the `disabled` file.",
                    entry=entry,
                ),
            )
    if suite.cwd:
        yield from _path((*key, "cwd"), suite.cwd)
    case_paths = [suite.case_paths] if suite.case_paths else []
    named_files = {"disabled": suite.disabled, "case_paths": case_paths, "requirements": suite.requirements or []}
    for field, locations in named_files.items():
        for location in locations:
            yield from _location(config, (*key, field), location, envs)
    for place, include in enumerate(suite.include):
        own_key = (*key, "include", place)
        yield from _source(config, (*own_key, "source"), include.source, envs)
        if not include.paths and not include.lists:
            yield own_key, tr("it names no files to include. Set paths or lists.")
        for path in include.paths:
            yield from _path((*own_key, "paths"), path)
        for location in include.lists:
            yield from _location(config, (*own_key, "lists"), location, envs)


def _suite_dates(config: Config, key: Key, suite: Suite) -> Mistakes:
    if suite.added_since and suite.changed_since:
        yield key, tr("changed_since already selects everything that added_since does. Remove one of them.")
    for field in ("added_since", "changed_since"):
        if since := getattr(suite, field):
            yield from _placeholders(config, (*key, field), since, config.envs_of(suite))
            if not _is_ref_or_date(since):
                yield (
                    (*key, field),
                    tr('"{since}" is not a ref or a date. Write one like "2026-06-01" or "90 days ago".', since=since),
                )


def _is_ref_or_date(since: str) -> bool:
    if names.CALENDAR_DATE.fullmatch(since):
        # git would take any impossible date for some other day.
        try:
            datetime.fromisoformat(since)
        except ValueError:
            return False
    return names.is_date(since) or " " not in since


def _suite_builtin(_: Config, key: Key, suite: Suite) -> Mistakes:
    for glob, by_dtype in suite.tolerances.items():
        yield from _unknown((*key, "tolerances", glob), "dtype", by_dtype, _DTYPES)
    if not suite.builtin:
        if suite.tolerances:
            yield (*key, "tolerances"), tr('only a suite with builtin = "conformance" has tolerances. Remove this key.')
        return
    if suite.source != BUILTIN_SOURCE:
        yield (*key, "source"), tr("a builtin suite brings its own tests. Remove this key.")
    for field in _NOT_FOR_BUILTIN_SUITES:
        if getattr(suite, field):
            yield (*key, field), tr("a builtin suite's files cannot be changed or selected by date. Remove this key.")


def _surface(config: Config) -> Mistakes:
    if not config.surface:
        return
    with_torch = [name for name, env in config.env.items() if env.torch]
    yield from _location(config, ("surface", "docs"), config.surface.docs, with_torch)
    yield from _placeholders(config, ("surface", "ref"), config.surface.ref or "", with_torch)


def _location(config: Config, key: Key, location: str, envs: Collection[str]) -> Mistakes:
    """Check a SOURCE:PATH that the environments use."""
    if ":" not in location:
        yield key, tr('"{location}" names no source. Write SOURCE:PATH.', location=location)
        return
    source, path = split_location(location)
    yield from _source(config, key, source, envs)
    yield from _path(key, path)
    yield from _placeholders(config, key, location, envs)


def _source(config: Config, key: Key, name: str, envs: Collection[str]) -> Mistakes:
    """Check that a source exists, and that each of the environments can fill in its placeholders."""
    yield from _unknown(key, "source", [name], config.source)
    if name not in config.source:
        return
    source = config.source[name]
    yield from _placeholders(config, ("source", name, "git"), source.git or "", envs)
    yield from _placeholders(config, ("source", name, "path"), source.path or "", envs)
    at_own_ref = [env for env in envs if name not in config.env[env].refs]
    yield from _placeholders(config, ("source", name, "ref"), source.ref or "", at_own_ref)


def _placeholders(config: Config, key: Key, template: str, envs: Collection[str]) -> Mistakes:
    for name in _PLACEHOLDER.findall(template):
        if name not in _PLACEHOLDERS:
            yield from _unknown(key, "placeholder", [name], _PLACEHOLDERS)
            continue
        for env in envs:
            if not config.fill(f"{{{name}}}", env):
                remedy = tr("Set {name} there, or leave that environment out of the suite's envs.", name=name)
                yield (
                    key,
                    tr('environment "{env}" has no {name} to fill in. {remedy}', env=env, name=name, remedy=remedy),
                )


def _path(key: Key, path: str) -> Mistakes:
    if path.startswith("/") or ".." in PurePosixPath(path).parts:
        yield key, tr('"{path}" leaves its source. Write a relative path inside the source, without "..".', path=path)
    if "\\" in path:
        yield key, tr('"{path}" has a backslash. Separate folders with "/".', path=path)


def _unknown(key: Key, kind: str, used: Iterable[str], known: Collection[str]) -> Mistakes:
    for name in used:
        if name not in known:
            yield key, tr('no {kind} "{name}".{hint}', kind=tr(kind), name=name, hint=suggestion(name, known))
