"""A first run from top to bottom: describe the host, then check each assumption, saving the file after every step."""

import platform
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from npumatrix import devices
from npumatrix.api.running import Listener
from npumatrix.base import files, stopping
from npumatrix.base.cache import Cache
from npumatrix.base.debug_log import DebugLog
from npumatrix.base.errors import NpumatrixError, StoppedError, UsageError
from npumatrix.base.redaction import redactor
from npumatrix.config.models import Config
from npumatrix.devices import readings
from npumatrix.doctor import checkup
from npumatrix.doctor.first_run import document
from npumatrix.doctor.first_run.assumptions import Assumption
from npumatrix.doctor.first_run.bench import Bench, open_machine, why_not_hardware
from npumatrix.doctor.first_run.findings import Answer, CannotCheckError, Transcript
from npumatrix.doctor.first_run.report import FirstRunReport
from npumatrix.envs.recipe import Recipe
from npumatrix.store.results import now


def first_run(
    matrix: Config, file: Path, progress: Listener, announce: Callable[[str], None], *, device: str, command: str
) -> FirstRunReport:
    """Check every assumption on the matrix's one environment, and write the file. A stopped run is returned too.

    `announce` is given the name of each step as it begins.
    """
    _require_free(file)
    ((name, env),) = matrix.env.items()
    recipe = Recipe.of(matrix, name, devices.choose(device or env.device, devices.NPU.is_present))
    report = FirstRunReport(command, name, now(), why_not_hardware(recipe))

    with DebugLog() as debug_log, Cache(progress.say) as cache, open_machine(matrix, cache) as machine:

        def save() -> None:
            report.debug_log += debug_log.take()
            _write(file, document.render(report, redactor()))

        bench = Bench(matrix, recipe, cache, machine, progress)
        # Saving before each step leaves a file even after SIGKILL, and shows a bad path before any work is done.
        with suppress(StoppedError):
            save()
            announce("doctor")
            _describe_host(bench, report)
            for entry in report.entries:
                save()
                announce(entry.assumption.name)
                entry.finding = check(entry.assumption, replace(bench, evidence=entry.evidence))
            report.finished = True
        save()
    return report


def _require_free(file: Path) -> None:
    """Refuse to replace anything but an empty file, or the file of an earlier first run."""
    # The file is replaced whole, which must not happen to a folder or to a device such as /dev/null.
    if file.exists() and not file.is_file():
        raise UsageError("--first-run: {file} is not a regular file. Name another.", file=file)
    title = document.TITLE.encode()
    try:
        with suppress(FileNotFoundError), file.open("rb") as existing:
            if existing.read(len(title)) not in (b"", title):
                raise UsageError(
                    "--first-run: {file} is already there, and is not a first run's file. Name another.", file=file
                )
    except OSError as error:
        raise UsageError(
            "--first-run: cannot write {file}: {reason}. Name another file.", file=file, reason=error.strerror
        ) from None


def _write(file: Path, text: str) -> None:
    try:
        files.write(file.resolve(), text)
    except OSError as error:
        raise UsageError(
            "--first-run: cannot write {file}: {reason}. Name another file.", file=file, reason=error.strerror
        ) from None


def _describe_host(bench: Bench, report: FirstRunReport) -> None:
    def system() -> str:
        return f"{devices.operating_system()}, {platform.platform()}, Python {platform.python_version()}"

    def doctors_checks() -> str:
        lines = []
        for check in checkup.examine(bench.matrix, bench.cache, bench.machine, probe=True, device=bench.recipe.device):
            lines.append(f"{check.level:5}{check.name}: {check.finding}".replace("\n", "\n        "))
            report.faults += check.level == "FAIL"
        return "\n".join(lines)

    def environment() -> str:
        return msgspec.yaml.encode(bench.machine.describe(bench.setting())).decode()

    looks: dict[str, Callable[[], str]] = {
        "System": system,
        "npu-smi": lambda: readings.smi_output(bench.recipe.set_env_on_host),
        "Device nodes": readings.device_nodes,
        "doctor": doctors_checks,
        "Versions and variables": environment,
    }
    for title, look in looks.items():
        try:
            report.host.append(Transcript(title, look()))
        except Exception as error:
            stopping.check_not_stopping()
            report.host.append(Transcript(f"{title} (failed)", _describe_error(error)))
            report.faults += 1


def check(assumption: Assumption, bench: Bench) -> Answer:
    """Return what an assumption's check finds. Whatever goes wrong in it ends no other check."""
    try:
        finding = assumption.check(bench)
    except CannotCheckError as error:
        finding = Answer(None, str(error))
    except Exception as error:
        stopping.check_not_stopping()
        bench.note("The error", _describe_error(error))
        first_line = str(error).partition("\n")[0]
        finding = Answer(None, f"The check could not be carried out: {first_line}")
    # An interruption ends the check's processes, and their failure must not count against the assumption.
    stopping.check_not_stopping()
    return finding


def _describe_error(error: Exception) -> str:
    if isinstance(error, NpumatrixError | OSError):
        return str(error)
    return f"{''.join(traceback.format_exception(error))}This is a fault of npumatrix itself."
