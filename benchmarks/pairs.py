"""The default matrix's pairs, on the simulator, for the benchmarks' own matrices."""

import json
import tomllib

from measure import ROOT

_DEFAULT_MATRIX = tomllib.loads((ROOT / "matrix.toml").read_text())


def env_table(env: str) -> list[str]:
    """Return the lines of an environment as the default matrix has it, so that its venv is shared."""
    defaults = _DEFAULT_MATRIX["defaults"]
    keys = {"python": defaults["python"], "packages": defaults["packages"], "device": "sim"}
    keys |= _DEFAULT_MATRIX["env"][env]
    return [f'[env."{env}"]', *(f"{key} = {json.dumps(value)}" for key, value in keys.items())]


def branch_of(env: str) -> str:
    return f"v{_DEFAULT_MATRIX['env'][env]['torch']}"
