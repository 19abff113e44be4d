from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import click

from npumatrix.base.cache import Cache
from npumatrix.base.language import for_reader
from npumatrix.base.text import one_line
from npumatrix.cli import common
from npumatrix.contribute import installed, proposals
from npumatrix.contribute.proposals import Proposal

_MOST_OTHERS = 20


@click.command("apis")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
def command(paths: tuple[Path, ...]) -> None:
    """Show which APIs some test files are about.

    Each PATH is a test file or a folder. The list is the one that `apis = "auto"` infers. An API is left out if it
    exists in neither the oldest nor the newest torch of the environments that have been built.
    """
    found = list(proposals.propose(paths, common.say))
    subjects: set[str] = set()
    for proposal in found:
        subjects.update(proposal.subjects)
    others = found[0].others[:_MOST_OTHERS] if len(found) == 1 else []
    with Cache(common.say) as cache:
        absent = installed.absent_from_torch([*subjects, *others], cache)
    if absent is None:
        common.say(
            for_reader("No environment with torch has been built yet, so whether these names exist was not checked.")
        )
        absent = set()
    for api in sorted(subjects & absent):
        common.say(
            for_reader(
                "{api} was left out, because it exists in neither the oldest nor the newest torch built here.", api=api
            )
        )

    lines = list(_subjects(found, absent))
    lines += [f'    # "{api}",  # also used' for api in others if api not in absent]
    common.show("\n".join(["apis = [", *lines, "]"]))


def _subjects(found: Sequence[Proposal], absent: Collection[str]) -> Iterator[str]:
    """Yield the lines of a TOML list, in which each API comes once, under the first file that is about it."""
    seen = set(absent)
    for proposal in found:
        new = [api for api in proposal.subjects if api not in seen]
        seen.update(new)
        if new and len(found) > 1:
            yield f"    # {one_line(str(proposal.file))}"
        for api in new:
            yield f'    "{api}",  # {proposal.subjects[api]}'
