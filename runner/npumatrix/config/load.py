"""Loading matrix.toml, and the checks that need more than one key."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from npumatrix import files
from npumatrix.config import toml
from npumatrix.config.models import PATCHED, SITE_PACKAGES, Config, Env, Suite, split_location, version_of
from npumatrix.errors import UsageError, suggestion

Mistakes = Iterator[tuple[str, str]]
NAME_RULE = "a name has up to 64 letters, digits, spaces and _ . + @ -, and starts with a letter or digit."
_PLACEHOLDERS = ("torch", "torch_npu", "env")


def load(file: Path) -> Config:
    if not file.exists():
        raise UsageError(f"{file}: no such file. Name one with -c, or write one with `npumatrix init`.")
    written = toml.parse(file)
    config = toml.validate(written, Config, file).located_at(file, digest=files.digest(written))
    if mistakes := dict.fromkeys(_mistakes(config)):
        raise UsageError("\n".join(f"{file}: {key}: {text}" for key, text in mistakes))
    return config


def is_local_package(package: str) -> bool:
    return "://" not in package and (package.startswith((".", "/", "~")) or package.endswith((".whl", ".tar.gz")))


def is_url(repository: str) -> bool:
    return bool(re.match(r"\w[\w+.-]*://|[^/:]+:", repository))


def is_name(name: str) -> bool:
    """Names become parts of paths."""
    return bool(re.fullmatch(r"\w[\w .+@-]{0,63}", name))


def is_api_name(name: str) -> bool:
    return all(part.isidentifier() for part in name.split("."))


def _mistakes(config: Config) -> Mistakes:
    for table in ("env", "source", "patches", "suite"):
        for name in getattr(config, table):
            if not is_name(name):
                yield toml.dotted(table, name), NAME_RULE
    for name, env in config.env.items():
        yield from _env_mistakes(config, name, env)
    for name, source in config.source.items():
        key = toml.dotted("source", name)
        if name == SITE_PACKAGES:
            yield key, "this name is reserved for the installed packages. Choose another."
        if (source.git is None) == (source.path is None):
            yield key, "give either git or path."
        if source.path and source.ref:
            yield f"{key}.ref", "a path is taken as it is. Use git instead of path to choose a ref."
    for name, patches in config.patches.items():
        key = toml.dotted("patches", name)
        yield from _location_mistakes(config, f"{key}.from", patches.origin)
        yield from _unknown(f"{key}.to", "source", [patches.to], [*config.source, SITE_PACKAGES])
    for name, suite in config.suite.items():
        yield from _suite_mistakes(config, toml.dotted("suite", name), suite)


def _env_mistakes(config: Config, name: str, env: Env) -> Mistakes:
    key = toml.dotted("env", name)
    for package in env.packages:
        where = "defaults.packages" if package in config.defaults.packages else f"{key}.packages"
        yield from _package_mistakes(config, where, package, env)
    yield from _variable_mistakes(f"{key}.vars", env.vars)
    versions = {}
    for field, written in (("torch", env.torch), ("torch_npu", env.torch_npu)):
        if written is None:
            continue
        if field == "torch_npu" and written.endswith(".whl") and not config.path(written).is_file():
            yield f"{key}.{field}", f"no wheel at {config.path(written)}. Relative paths start at this file."
        try:
            versions[field] = Version(version_of(written) if field == "torch_npu" else written)
        except InvalidVersion:
            yield f"{key}.{field}", f'"{written}" is not a version. Write one like "2.7.1".'
    if env.torch_npu and not env.torch:
        yield f"{key}.torch", "missing. torch_npu needs the torch version that it was built for."
    if len(versions) == 2:
        torch, torch_npu = (f"{v.major}.{v.minor}.{v.micro}" for v in versions.values())
        if torch != torch_npu:
            yield (
                f"{key}.torch_npu",
                f"torch_npu {versions['torch_npu']} does not go with torch {env.torch}. "
                f'Set torch = "{torch_npu}", or choose a torch_npu {torch} release.',
            )


def _package_mistakes(config: Config, key: str, package: str, env: Env) -> Mistakes:
    if is_local_package(package):
        if not config.path(package).exists():
            yield key, f"nothing at {config.path(package)}. Relative paths start at this file."
        return
    try:
        name = canonicalize_name(Requirement(package).name)
    except InvalidRequirement:
        yield key, f'"{package}" is not a requirement. Write one like "pytest==8.3.2" or "name @ URL".'
    else:
        if name in ("torch", "torch-npu") and env.torch:
            yield key, f'"{package}" competes with the keys torch and torch_npu. Remove it from packages.'


def _variable_mistakes(key: str, variables: dict[str, str]) -> Mistakes:
    for name, value in variables.items():
        if not name or "=" in name or "\0" in name + value:
            yield key, f'"{name}" cannot be an environment variable. Remove "=" and NUL.'
        if name in ("ASCEND_RT_VISIBLE_DEVICES", "ASCEND_VISIBLE_DEVICES"):
            yield key, f"{name} is set for each job. Export ASCEND_RT_VISIBLE_DEVICES before the run to limit it."


def _suite_mistakes(config: Config, key: str, suite: Suite) -> Mistakes:
    if not suite.builtin:
        yield from _unknown(f"{key}.source", "source", [suite.source], config.source)
    yield from _unknown(f"{key}.envs", "environment", suite.envs or [], config.env)
    yield from _unknown(f"{key}.patches", "patch set", suite.patches, config.patches)
    if not suite.infers_apis:
        yield from _unknown(f"{key}.map", "API in this suite's apis named", suite.map, suite.apis)
    yield from _variable_mistakes(f"{key}.vars", suite.vars)
    for api in suite.apis:
        if not is_api_name(api):
            yield f"{key}.apis", f'"{api}" is not a dotted name. Write one like "torch.Tensor.H".'
    sets = {name: config.patches[name] for name in suite.patches if name in config.patches}
    for name, patches in sets.items():
        if patches.to in config.source and suite.source in config.source and patches.to != suite.source:
            yield f"{key}.patches", f'"{name}" patches "{patches.to}", but the tests come from "{suite.source}".'
    if suite.tests == PATCHED and not any(patches.to == suite.source for patches in sets.values()):
        yield f"{key}.tests", f'"patched" needs a patch set with to = "{suite.source}" in patches.'
    for field, paths in (("tests", suite.entries), ("pythonpath", suite.pythonpath), ("cwd", [suite.cwd or "."])):
        for path in paths:
            yield from _path_mistakes(f"{key}.{field}", path.partition("::")[0])
    locations = {f"{key}.disabled": suite.disabled, f"{key}.case_paths": suite.case_paths}
    locations |= {toml.dotted("patches", name, "from"): patches.origin for name, patches in sets.items()}
    sources = [suite.source]
    for where, location in locations.items():
        if location:
            yield from _location_mistakes(config, where, location)
            yield from _placeholder_mistakes(config, suite, where, location)
            sources.append(split_location(location)[0])
    for name in filter(config.source.__contains__, sources):
        for field, template in config.source[name].model_dump(exclude_none=True).items():
            yield from _placeholder_mistakes(config, suite, toml.dotted("source", name, field), template)


def _placeholder_mistakes(config: Config, suite: Suite, key: str, template: str) -> Mistakes:
    used = re.findall(r"(?<![@^])\{(\w*)\}", template)
    yield from _unknown(key, "placeholder", used, _PLACEHOLDERS)
    for env in config.envs_of(suite):
        for name in used:
            if name in _PLACEHOLDERS and not config.fill(f"{{{name}}}", env):
                yield (
                    key,
                    f'environment "{env}" has no {name} to fill in. Set it, or leave it out of the suite\'s envs.',
                )


def _location_mistakes(config: Config, key: str, location: str) -> Mistakes:
    if ":" not in location:
        yield key, f'"{location}" names no source. Write SOURCE:PATH.'
        return
    source, path = split_location(location)
    yield from _unknown(key, "source", [source], config.source)
    yield from _path_mistakes(key, path)


def _path_mistakes(key: str, path: str) -> Mistakes:
    if path.startswith("/") or ".." in PurePosixPath(path).parts:
        yield key, f'"{path}" leaves its source. Write a path inside it.'
    if "\\" in path:
        yield key, f'"{path}" has a backslash. Separate folders with "/".'


def _unknown(key: str, kind: str, names: Collection[str], known: Collection[str]) -> Mistakes:
    for name in names:
        if name not in known:
            yield key, f'no {kind} "{name}".{suggestion(name, known)}'
