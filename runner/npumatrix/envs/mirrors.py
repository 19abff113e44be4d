"""The user's mirrors, proxies and certificates, as uv wants them.

uv does not read pip's settings, which is where most mirrors are set.
"""

import configparser
import os
import ssl
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import platformdirs
import tomli

from npumatrix.base.errors import SetupError
from npumatrix.base.text import one_line
from npumatrix.messages import devices as messages

_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
# These would send an install to some other environment.
_MISLEADING = ("UV_PYTHON", "UV_SYSTEM_PYTHON", "UV_PROJECT_ENVIRONMENT", "VIRTUAL_ENV", "PYTHONPATH", "PYTHONHOME")
_ALWAYS = {"UV_PYTHON_DOWNLOADS": "never", "UV_NO_PROGRESS": "1", "NO_COLOR": "1"}

# pip's setting -> uv's variable, and what separates the values in that. These lists add to uv's own.
_LISTS_FROM_PIP = {
    "extra-index-url": ("UV_EXTRA_INDEX_URL", " "),
    "find-links": ("UV_FIND_LINKS", ","),
    "trusted-host": ("UV_INSECURE_HOST", " "),
}
_FILES_FROM_PIP = {"cert": "SSL_CERT_FILE", "client-cert": "SSL_CLIENT_CERT"}
_EXTRA_SOURCES = ("UV_EXTRA_INDEX_URL", "UV_FIND_LINKS", "UV_INDEX")
_EXTRA_SOURCE_KEYS = ("extra-index-url", "find-links", "index")


def uv_variables(project: Path) -> dict[str, str]:
    """Return all the variables under which uv runs. Where only one value can count, uv's own wins over pip's."""
    pip = _pip_settings()
    variables = _translate(pip, project) | {
        name: value for name, value in os.environ.items() if name not in _MISLEADING
    }
    for key, (name, separator) in _LISTS_FROM_PIP.items():
        values = [variables.get(name), *map(os.path.expanduser, pip.get(key, "").split())]
        if any(values):
            variables[name] = separator.join(filter(None, values))
    return variables | _ALWAYS


def index_options(project: Path) -> list[str]:
    """Return the options of `uv pip` for those of pip's settings that uv has no variable for."""
    no_index = _pip_settings().get("no-index", "")
    if configparser.RawConfigParser.BOOLEAN_STATES.get(no_index.lower()) and not _uv_has_index(project):
        return ["--no-index"]
    return []


def has_extra_sources(project: Path) -> bool:
    """Return whether packages may come from somewhere beside the default index."""
    variables = uv_variables(project)
    return any(map(variables.get, _EXTRA_SOURCES)) or any(
        key in settings for settings in _uv_settings(project) for key in _EXTRA_SOURCE_KEYS
    )


def wheel_folders(project: Path) -> list[Path]:
    """Return the folders of this host that are searched for wheels, as `find-links`."""
    links = uv_variables(project).get("UV_FIND_LINKS", "").split(",")
    for settings in _uv_settings(project):
        links += settings.get("find-links", [])
    return _folders_among(links)


def for_container(project: Path) -> tuple[dict[str, str], list[Path]]:
    """Return the variables that a build in a container needs, and the files and folders that they name."""
    everything = uv_variables(project)
    variables = {}
    for name, value in everything.items():
        if name.startswith("UV_") or name.upper() in _PROXY_VARIABLES:
            variables[name] = value

    paths = _local_sources(variables)
    settings = {
        "SSL_CERT_FILE": everything.get("SSL_CERT_FILE", ssl.get_default_verify_paths().cafile),
        "SSL_CLIENT_CERT": everything.get("SSL_CLIENT_CERT"),
        "NETRC": everything.get("NETRC", Path.home() / ".netrc"),
        "UV_CONFIG_FILE": next(iter(_uv_config_files(project)), None),
    }
    for name, file in settings.items():
        if file and Path(file).is_file():
            paths.append(Path(file).absolute())
            variables[name] = str(paths[-1])
    return variables, paths


def _local_sources(variables: Mapping[str, str]) -> list[Path]:
    sources = variables.get("UV_FIND_LINKS", "").split(",")
    for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_INDEX"):
        sources += variables.get(name, "").split()
    sources.append(os.environ.get("NPUMATRIX_TORCH_INDEX", ""))
    return _folders_among(sources)


def _folders_among(sources: Iterable[str]) -> list[Path]:
    folders = []
    for source in sources:
        if source.startswith("/"):
            folders.append(Path(source))
        elif source.startswith("file:"):
            folders.append(Path(unquote(urlsplit(source).path)))
    return folders


def _translate(pip: Mapping[str, str], project: Path) -> dict[str, str]:
    """Return uv's variables for those of pip's settings that have one value."""
    variables = {}
    if pip.get("index-url") and not _uv_has_index(project):
        variables["UV_DEFAULT_INDEX"] = pip["index-url"]
    if pip.get("extra-index-url") and not any("index-strategy" in settings for settings in _uv_settings(project)):
        # pip takes the best version from any index. uv would stop at the first index that has the name.
        variables["UV_INDEX_STRATEGY"] = "unsafe-best-match"
    for key, name in _FILES_FROM_PIP.items():
        if pip.get(key):
            variables[name] = os.path.expanduser(pip[key])
    if pip.get("proxy"):
        variables["ALL_PROXY"] = pip["proxy"]
    return variables


def _pip_settings() -> dict[str, str]:
    """Return the settings of `pip install`. Later files win over earlier ones, and variables over files."""
    parser = configparser.RawConfigParser()
    parser.optionxform = _pip_key  # type: ignore[assignment]
    for file in _pip_config_files():
        try:
            parser.read(file, encoding="utf-8-sig")
        except (configparser.Error, UnicodeDecodeError) as error:
            raise SetupError(messages.PIP_CONF_UNREADABLE(file=file, error=one_line(str(error)))) from None
    merged: dict[str, str] = {}
    for section in filter(parser.has_section, ("global", "install")):
        merged.update(parser.items(section))
    for name, value in os.environ.items():
        if name.startswith("PIP_") and value:
            merged[_pip_key(name.removeprefix("PIP_"))] = value
    return merged


def _pip_key(written: str) -> str:
    return written.lower().replace("_", "-")


def _pip_config_files() -> list[Path]:
    named = os.environ.get("PIP_CONFIG_FILE", "")
    if named == os.devnull:
        return []
    system = [platformdirs.site_config_path("pip") / "pip.conf", Path("/etc/pip.conf")]
    user = [Path.home() / ".pip/pip.conf", platformdirs.user_config_path("pip") / "pip.conf"]
    return [*system, *user, Path(named)]


def _uv_config_files(project: Path) -> list[Path]:
    folders = [project, *project.parents, platformdirs.user_config_path("uv"), Path("/etc/uv")]
    places = [Path(os.environ.get("UV_CONFIG_FILE", "")), *(folder / "uv.toml" for folder in folders)]
    return list(filter(Path.is_file, places))


def _uv_settings(project: Path) -> list[dict[str, Any]]:
    """Return each table of settings that `uv pip` reads from a file."""
    if os.environ.get("UV_NO_CONFIG", "").lower() in ("1", "true"):
        return []
    tables = []
    for file in [*_uv_config_files(project), *(folder / "pyproject.toml" for folder in (project, *project.parents))]:
        # uv itself reports a broken file.
        with suppress(OSError, ValueError):
            settings = tomli.loads(file.read_text(encoding="utf-8-sig"))
            if file.name == "pyproject.toml":
                settings = settings.get("tool", {}).get("uv", {})
            tables += [settings, settings.get("pip", {})]
    return tables


def _uv_has_index(project: Path) -> bool:
    """Return whether uv has a main index of its own. Its further indexes leave that place to pip's mirror."""
    if os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL"):
        return True
    return any(
        "index-url" in settings or any(index.get("default") for index in settings.get("index", ()))
        for settings in _uv_settings(project)
    )
