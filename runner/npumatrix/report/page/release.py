"""Can this be released? The rules and the reasons are those of sign-off, and this only arranges them."""

import shlex
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

from npumatrix.messages import Message
from npumatrix.messages import signoff as messages
from npumatrix.verdict.cells.table import Table
from npumatrix.verdict.release import signoff
from npumatrix.verdict.release.signoff import Decision


@dataclass(frozen=True)
class Answer:
    # "ready" means that no rule refuses so far. Only the page in a bundle is "signed" or "rehearsed".
    state: Literal["signed", "rehearsed", "ready", "refused"]
    decision: Decision
    # The refusals that are about the run as a whole, and those about one cell. Each list holds one kind.
    of_run: list[list[Message]]
    of_cells: list[list[Message]]
    # The environments that no rule would refuse if they were signed alone.
    ready_alone: list[str]
    command: str

    def worded(self, texts: list[str]) -> list[str]:
        """Return one of the decision's lists in the reader's language."""
        return [str(self.decision.messages[text]) for text in texts]


def answer(table: Table, decision: Decision | None) -> Answer:
    """Arrange the decision of a sign-off or, without one, as much of it as the run itself settles."""
    if decision and decision.passed:
        return Answer("signed" if decision.granted else "rehearsed", decision, [], [], [], command="")
    decision = decision or signoff.preview(table)
    if decision.passed:
        return Answer("ready", decision, [], [], [], _command(table))

    of_run: dict[str, list[Message]] = defaultdict(list)
    of_cells: dict[str, list[Message]] = defaultdict(list)
    for code, text in zip(decision.codes, decision.refusals, strict=True):
        refusal = decision.messages[text]
        (of_cells if refusal.code == messages.CELL_REFUSED.code else of_run)[code].append(refusal)
    # That the hardware was not real outweighs the rest, and the first screen has room for only a few.
    kinds = sorted(of_run, key=lambda code: code not in (messages.SIMULATED.code, messages.ON_CPU.code))
    by_size = sorted(of_cells.values(), key=len, reverse=True)
    ready_alone = _ready_alone(table) if len(decision.envs) > 1 else []
    return Answer("refused", decision, [of_run[code] for code in kinds], by_size, ready_alone, _command(table))


def _ready_alone(table: Table) -> list[str]:
    on_chips = [env for env, device in table.devices.items() if device == "npu"]
    return [env for env in on_chips if signoff.preview(table, [env]).passed]


def _command(table: Table) -> str:
    waivers = ["--waivers", "FILE"] if table.run.waived else []
    return shlex.join(["npumatrix", "signoff", str(table.run.folder), *waivers])
