"""The user's mirrors, proxies and certificates, as uv wants them."""

import configparser
import os
import ssl
import tomllib
from contextlib import suppress
from pathlib import Path

import platformdirs

_NETWORK = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
# These would send an install to some other environment.
_MISLEADING = ("UV_PYTHON", "UV_SYSTEM_PYTHON", "UV_PROJECT_ENVIRONMENT", "VIRTUAL_ENV", "PYTHONPATH", "PYTHONHOME")
_FROM_PIP = {
    "index-url": "UV_DEFAULT_INDEX",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "trusted-host": "UV_INSECURE_HOST",
}


def uv_variables(project: Path) -> dict[str, str]:
    """uv does not read pip's settings, which is where most mirrors are set."""
    variables = {name: value for name, value in os.environ.items() if name not in _MISLEADING}
    pip = _pip_settings()
    if not _uv_has_index(project):
        variables = {uv: " ".join(pip[key].split()) for key, uv in _FROM_PIP.items() if pip.get(key)} | variables
    if pip.get("cert"):
        variables.setdefault("SSL_CERT_FILE", pip["cert"])
    return variables | {"UV_PYTHON_DOWNLOADS": "never", "UV_NO_PROGRESS": "1", "NO_COLOR": "1"}


def for_container(project: Path) -> tuple[dict[str, str], list[Path]]:
    """The variables that a build needs, and the files that they name."""
    everything = uv_variables(project)
    variables = {
        name: value for name, value in everything.items() if name.startswith("UV_") or name.upper() in _NETWORK
    }
    named = {
        "SSL_CERT_FILE": everything.get("SSL_CERT_FILE") or ssl.get_default_verify_paths().cafile,
        "SSL_CLIENT_CERT": everything.get("SSL_CLIENT_CERT"),
        "NETRC": everything.get("NETRC") or Path.home() / ".netrc",
        "UV_CONFIG_FILE": next(iter(_uv_config_files(project)), None),
    }
    found = {name: Path(path).absolute() for name, path in named.items() if path and Path(path).is_file()}
    local = [Path(entry) for entry in variables.get("UV_FIND_LINKS", "").split(",") if entry.startswith("/")]
    return variables | {name: str(path) for name, path in found.items()}, [*found.values(), *local]


def _pip_settings() -> dict[str, str]:
    parser = configparser.RawConfigParser()
    places = [Path("/etc/pip.conf"), Path.home() / ".pip/pip.conf", platformdirs.user_config_path("pip") / "pip.conf"]
    with suppress(configparser.Error, UnicodeDecodeError):
        parser.read([*places, Path(os.environ.get("PIP_CONFIG_FILE", ""))], encoding="utf-8")
    sections = (parser[name] for name in ("global", "install") if name in parser)
    settings = {key.replace("_", "-"): value for section in sections for key, value in section.items()}
    return settings | {n[4:].lower().replace("_", "-"): v for n, v in os.environ.items() if n.startswith("PIP_")}


def _uv_config_files(project: Path) -> list[Path]:
    folders = [project, *project.parents, platformdirs.user_config_path("uv"), Path("/etc/uv")]
    places = [Path(os.environ.get("UV_CONFIG_FILE", "")), *(folder / "uv.toml" for folder in folders)]
    return [path for path in places if path.is_file()]


def _uv_has_index(project: Path) -> bool:
    if any(os.environ.get(name) for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL")):
        return True
    for path in _uv_config_files(project):
        with suppress(OSError, ValueError):
            settings = tomllib.loads(path.read_text())
            if {"index", "index-url"} & {*settings, *settings.get("pip", ())}:
                return True
    return False
