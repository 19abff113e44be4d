"""A first run's report as one file of plain text. It is always in English, since the maintainers read it."""

import textwrap
from collections.abc import Iterator

from npumatrix import __version__
from npumatrix.base.redaction import Redactor
from npumatrix.base.text import one_line
from npumatrix.doctor.first_run.findings import Transcript
from npumatrix.doctor.first_run.report import AssumptionVerdict, CheckedAssumption, FirstRunReport

TITLE = "First run of npumatrix"
_INTRODUCTION = """\
Please read this file, and then send it to the maintainers of npumatrix. Credentials in URLs, and the values of
variables whose names say that they are secret, have been replaced by three asterisks. The file still holds this
host's name, paths, addresses in logs, and the processes that npu-smi lists. Remove whatever you may not share."""
_MOST_LINES = 400
_MOST_DEBUG_LINES = 2000


def render(report: FirstRunReport, redactor: Redactor) -> str:
    """Return the file's text, without secrets."""
    paragraphs = [*_summary(report), _heading("The assumptions, one by one")]
    for entry in report.entries:
        paragraphs += _details(report, entry)
    paragraphs.append(_heading("The host and the environment"))
    paragraphs += map(_quoted, report.host)
    paragraphs.append(_quoted(Transcript("debug.log", report.debug_log), _MOST_DEBUG_LINES))
    return str(redactor.scrub("\n\n".join(paragraphs))) + "\n"


def _summary(report: FirstRunReport) -> Iterator[str]:
    yield _heading(f"{TITLE} {__version__}")
    yield _conclusion(report)
    if not report.finished:
        yield "The first run was interrupted, or is still going. This file holds what it had found by then."
    yield "\n".join(f"{report.verdict(entry):13}{entry.assumption.name}" for entry in report.entries)
    yield _INTRODUCTION
    facts = {
        "Command": report.command,
        "Environment": report.env,
        "Started": report.started,
        "Faults that doctor found": report.faults,
        "Exit status": report.exit_status.value,
    }
    yield "\n".join(one_line(f"{name}: {value}") for name, value in facts.items())


def _conclusion(report: FirstRunReport) -> str:
    if report.why_not_hardware:
        return f"This run confirmed nothing, because {report.why_not_hardware}."
    return f"Assumptions: {', '.join(f'{report.counts[verdict]} {verdict}' for verdict in AssumptionVerdict)}."


def _details(report: FirstRunReport, entry: CheckedAssumption) -> Iterator[str]:
    assumption, finding = entry.assumption, entry.finding
    reason = finding.reason
    if report.why_not_hardware and finding.holds is not None:
        reason = f"This is not hardware. As a rehearsal, the check {'passed' if finding.holds else 'failed'}. {reason}"
    yield _heading(f"{assumption.name}: {report.verdict(entry)}", "-")
    yield f"Assumption: {assumption.statement}\nReason: {one_line(reason)}"
    yield from map(_quoted, entry.evidence)


def _heading(title: str, underline: str = "=") -> str:
    return f"{title}\n{underline * len(title)}"


def _quoted(evidence: Transcript, most_lines: int = _MOST_LINES) -> str:
    """Indent raw text, so that no line of it can pass for a heading or a verdict. A long one loses its middle."""
    lines = evidence.text.strip("\n").splitlines()
    if not lines:
        return f"{one_line(evidence.title)}."
    if len(lines) > most_lines:
        half = most_lines // 2
        lines[half:-half] = [f"[{len(lines) - 2 * half} lines are left out]"]
    quotation = textwrap.indent("\n".join(lines), "    ")
    return f"{one_line(evidence.title)}:\n\n{quotation}"
