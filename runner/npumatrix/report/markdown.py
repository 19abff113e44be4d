"""The table as Markdown, and as the verification section of a pull request."""

import html
import re
from collections.abc import Iterable, Iterator, Sequence

from npumatrix.report import wording
from npumatrix.store.events import FAILURES
from npumatrix.store.run import Run
from npumatrix.text import counted, one_line
from npumatrix.verdict import causes
from npumatrix.verdict.table import Table

# GitHub takes 1 MiB of job summary.
_MOST_ITEMS = 50
_PR = {
    "en": {
        "title": "## Verification",
        "cpu": "",
        "facts": ("Environment", "OS", "Chip", "Driver", "CANN", "Python", "torch", "torch_npu", "Sources"),
        "counts": ("Environment", "Passed", "Flaky", "Failed", "Skipped", "Not run"),
        "command": "Command:",
        "skips": "Skipped, and so not verified:",
        "incomplete": "The run is incomplete:",
        "uncommitted": "uncommitted",
    },
    "zh": {
        "title": "## 【功能验证】",
        "cpu": "含 CPU 参考运行或导入的结果，不能作为 NPU 上的验证依据。",
        "facts": ("环境", "操作系统", "芯片", "驱动", "CANN", "Python", "torch", "torch_npu", "源码"),
        "counts": ("环境", "通过", "重试后通过", "失败", "跳过", "未运行"),
        "command": "执行命令：",
        "skips": "以下用例被跳过，未得到验证：",
        "incomplete": "本次运行不完整：",
        "uncommitted": "未提交",
    },
}


def text(raw: str) -> str:
    """Inert in a table cell, a list or a paragraph: no markup, links or mentions."""
    escaped = re.sub(r"[\\`*\[\]|~#$!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", html.escape(one_line(raw), quote=False))
    return escaped.replace("@", "@<!-- -->").replace("://", "\\://")


def code(raw: str) -> str:
    return f"`{raw}`" if re.fullmatch(r"[\w./:+=, \[\]-]+", raw) else text(raw)


def block(raw: str) -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", raw)), default=0))
    return f"{fence}\n{one_line(raw)}\n{fence}"


def grid(rows: Iterable[Sequence[str]], headers: Sequence[str]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [headers, ["---"] * len(headers), *rows])


def bullets(title: str, items: Sequence[str]) -> list[str]:
    more = [f"... and {len(items) - _MOST_ITEMS} more"] if len(items) > _MOST_ITEMS else []
    return [title, "\n".join(f"- {item}" for item in [*items[:_MOST_ITEMS], *more])] if items else []


def render(table: Table) -> str:
    run = table.run
    parts = [
        f"# npumatrix run {text(run.header.id)}",
        f"**{text(wording.verdict(run))}. {text(wording.banner(run))}.**",
    ]
    parts += bullets("Why it is incomplete:", [text(wording.sentence(problem)) for problem in run.problems])
    parts += _matrix(table)
    parts += bullets("## Tests", [text(f"{env}: {wording.tally(counts)}") for env, counts in run.counts.items()])
    notes = [f"{wording.naming(cells)}: {reason}" for reason, cells in wording.reasons(table).items()]
    parts += bullets("## Notes", [text(note) for note in [*map(wording.sentence, table.warnings), *notes]])
    for number, cause in enumerate(causes.group(run.troubled)[:_MOST_ITEMS], 1):
        title = f"## Problem {number}, {counted(len(cause.tests), 'result')}: {text(cause.summary)}"
        parts += bullets(
            title, [f"{text(t.env)}: {code(t.id)} ({t.outcome})" for t in cause.tests[: _MOST_ITEMS + 1]][:10]
        )
        parts += [block(command)] if (command := wording.reproduce(run, cause.tests[0])) else []
    return "\n\n".join(parts) + "\n"


def _matrix(table: Table) -> list[str]:
    rows = [[code(api), *map(wording.label, row.values())] for api, row in wording.shown_rows(table).items()]
    drawn = grid(rows, ["API", *(text(wording.heading(table.run, env)) for env in table.envs)])
    return [drawn, *wording.legend(drawn)]


def render_pr(table: Table, language: str) -> str:
    run, words = table.run, _PR[language]
    doubtful = run.header.origin == "import" or any(column.device == "cpu" for column in run.header.columns.values())
    parts = [str(words["title"]), f"**{words['cpu'] if doubtful else ''}{text(wording.banner(run))}.**"]
    parts += bullets(str(words["incomplete"]), [text(wording.sentence(problem)) for problem in run.problems])
    parts += [grid((_cells(_facts(run, env, str(words["uncommitted"]))) for env in table.envs), words["facts"])]
    parts += [str(words["command"]), block(run.header.command)]
    parts += [grid((_cells(_counts(run, env)) for env in table.envs), words["counts"]), *_matrix(table)]
    skipped = causes.group(test for test in run.tests if test.outcome in ("skipped", "xfailed"))
    skips = [text(f"{len(cause.tests)} × {cause.summary} ({', '.join(cause.envs)})") for cause in skipped]
    return "\n\n".join(parts + bullets(str(words["skips"]), skips)) + "\n"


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
    sources = [source for source in run.plan.sources if source.env == env] if run.plan else []
    yield ", ".join(f"{source.name} {source.commit[:12] if source.committed else uncommitted}" for source in sources)


def _counts(run: Run, env: str) -> Iterator[str]:
    counts = run.counts[env]
    yield wording.heading(run, env)
    for outcomes in (["passed"], ["flaky"], FAILURES, ["skipped", "xfailed"], ["not-run"]):
        yield str(sum(counts[outcome] for outcome in outcomes))
