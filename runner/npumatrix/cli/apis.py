from pathlib import Path

import click

from npumatrix.cli import common
from npumatrix.contribute import syntax, usage
from npumatrix.errors import UsageError


@click.command("apis")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def command(file: Path) -> None:
    """Propose a suite's `apis` list from a test file's docstring and from what its tests call."""
    tree = syntax.parse(file.read_bytes())
    if tree is None:
        raise UsageError(f"{file} is not valid Python.")
    proposed, others = usage.propose(tree, file.name)
    lines = [f'    "{api}",  # {why}' for api, why in proposed.items()]
    lines += [f'    # "{api}",  # also called' for api in others[:20]]
    common.show("\n".join(["apis = [", *lines, "]"]))
