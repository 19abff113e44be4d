"""The verification section of a pull request."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from npumatrix.report import wording
from npumatrix.report.markdown import block, bullets, grid, matrix, text
from npumatrix.store.events import FAILURES
from npumatrix.store.run import Run
from npumatrix.verdict import causes
from npumatrix.verdict.table import Table


class _Words(NamedTuple):
    title: str
    # Goes before the banner, which is in English.
    no_evidence: str
    facts: tuple[str, ...]
    counts: tuple[str, ...]
    command: str
    skips: str
    incomplete: str
    uncommitted: str


_LANGUAGES = {
    "en": _Words(
        title="## Verification",
        no_evidence="",
        facts=("Environment", "OS", "Chip", "Driver", "CANN", "Python", "torch", "torch_npu", "Sources"),
        counts=("Environment", "Passed", "Flaky", "Failed", "Skipped", "Not run"),
        command="Command:",
        skips="Skipped, and so not verified:",
        incomplete="The run is incomplete:",
        uncommitted="uncommitted",
    ),
    "zh": _Words(
        title="## 【功能验证】",
        no_evidence="含 CPU 参考运行或导入的结果，不能作为 NPU 上的验证依据。",
        facts=("环境", "操作系统", "芯片", "驱动", "CANN", "Python", "torch", "torch_npu", "源码"),
        counts=("环境", "通过", "重试后通过", "失败", "跳过", "未运行"),
        command="执行命令：",
        skips="以下用例被跳过，未得到验证：",
        incomplete="本次运行不完整：",
        uncommitted="未提交",
    ),
}


def render(table: Table, language: str) -> str:
    run, words = table.run, _LANGUAGES[language]
    doubtful = run.header.origin == "import" or any(column.device == "cpu" for column in run.header.columns.values())
    parts = [words.title, f"**{words.no_evidence if doubtful else ''}{text(wording.banner(run))}.**"]
    parts += bullets(words.incomplete, [text(wording.sentence(problem)) for problem in run.problems])
    parts += [grid((_cells(_facts(run, env, words.uncommitted)) for env in table.envs), words.facts)]
    parts += [words.command, block(run.header.command)]
    parts += [grid((_cells(_counts(run, env)) for env in table.envs), words.counts), *matrix(table)]
    skipped = causes.group(test for test in run.tests if test.outcome in ("skipped", "xfailed"))
    skips = [text(f"{len(cause.tests)} × {cause.summary} ({', '.join(cause.envs)})") for cause in skipped]
    return "\n\n".join(parts + bullets(words.skips, skips)) + "\n"


def _cells(row: Iterable[str]) -> list[str]:
    return [text(item or "-") for item in row]


def _facts(run: Run, env: str, uncommitted: str) -> Iterator[str]:
    builds = run.prepared[env]
    yield wording.heading(run, env)
    versions = [dict(package.split("==", 1) for package in build.packages) for build in builds]
    for values in (
        (f"{build.host.os} {build.host.arch}" for build in builds),
        (build.host.chips for build in builds),
        (build.host.driver for build in builds),
        (build.cann for build in builds),
        (build.python for build in builds),
        (packages.get("torch", "") for packages in versions),
        (packages.get("torch-npu", "") for packages in versions),
    ):
        yield ", ".join(dict.fromkeys(filter(None, values)))
    sources = run.sources_of(env)
    yield ", ".join(f"{source.name} {source.commit[:12] if source.committed else uncommitted}" for source in sources)


def _counts(run: Run, env: str) -> Iterator[str]:
    counts = run.counts[env]
    yield wording.heading(run, env)
    for outcomes in (["passed"], ["flaky"], FAILURES, ["skipped", "xfailed"], ["not-run"]):
        yield str(sum(counts[outcome] for outcome in outcomes))
