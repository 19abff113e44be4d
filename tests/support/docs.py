"""Support docs and journals made by hand, for testing `docs check` and `docs write` with no hardware."""

import msgspec

from npumatrix.cli import main
from npumatrix.store import events
from npumatrix.store.events import Call, Comparison, Result

FOLDER = "docs/zh/api/native_api/pytorch_2-7-1"
_FILE = "test_operators.py"


def section(api, a2="✔", notes="", *, a3="✔", member=False, inner="", npu_form=""):
    """One API's section, as on master. `inner` has the sections of a class's members."""
    title = f'> <font size="3">{api.rpartition(".")[2]}()</font>' if member else f"### {api}"
    link = f"https://example.invalid/generated/{api}.html"
    table = "| 硬件 | 是否支持 |\n| ---- | :----: |\n" + f"| <term>Atlas A2 训练系列产品</term> | {a2} |"
    if a3:
        table += f"\n| <term>Atlas A3 训练系列产品</term> | {a3} |"
    paragraphs = [
        title,
        '<div style="margin-left: 2em">',
        f"**原生文档**：[{api.replace('torch.Tensor.', 'Tensor.')}]({link})",
        npu_form and f"**NPU 形式名称**：{npu_form}",
        "**支持情况**：",
        table,
        notes and f"**限制与说明**：{notes}",
        inner.strip(),
        "</div>",
    ]
    return "\n" + "\n\n".join(filter(None, paragraphs)) + "\n"


def rows(*lines):
    """A page in the older format."""
    return "|API名称|是否支持|限制与说明|\n|--|--|--|\n" + "".join(f"{line}\n" for line in lines)


def compared(api, aspect="forward", inputs=None, **verdicts):
    """The conformance tests of one API. Each dtype is given as pass, fail, unsupported, fallback or downcast."""
    results = []
    for dtype, verdict in verdicts.items():
        outcome = {"fail": "failed", "unsupported": "skipped"}.get(verdict, "passed")
        finding = {"pass": "value", "fallback": "value", "fail": "wrong"}.get(verdict, verdict)
        fallbacks = ("aten::op",) if verdict == "fallback" else ()
        call = Call(direct=True, returned_on=("cpu", "device"), fallbacks=fallbacks)
        comparison = Comparison(aspect, finding, inputs=inputs)
        results.append(_result(api, f"{aspect}-{dtype}", outcome, call, dtype=dtype, comparison=comparison))
    return results


def ordinary(api, outcome="passed", returned_on=("device",), **facts):
    """One hand-written test of an API."""
    return [_result(api, outcome, outcome, Call(direct=True, returned_on=returned_on, **facts))]


def _result(api, name, outcome, call, **facts):
    test_id = f"{_FILE}::test[{api}-{name}]"
    return Result("2.7.1", "main", _FILE, test_id, outcome, marks=(api,), calls={api: call}, **facts)


class Checkout:
    """A folder with docs for 2.7.1, in which `npumatrix docs` runs."""

    def __init__(self, root, capsys):
        self.root = root
        self.page = root / FOLDER / "torch.md"
        self.page.parent.mkdir(parents=True)
        self._capsys = capsys

    def record(
        self,
        results,
        *,
        device="npu",
        chips="8 × 910B3",
        torch="2.7.1",
        simulated=False,
        subjects=(),
        unsupported=(),
        **selection,
    ):
        """Make the journal of a run with these results."""
        suites = {
            "main": events.SuitePlan(("2.7.1",), observe=True, infers_apis=bool(subjects), unsupported=unsupported)
        }
        columns = {"2.7.1": events.Column(device, torch=torch)}
        host = events.HostFacts("host", "Linux", "x86_64", chips, simulated=simulated)
        lines = [
            events.Started(1, "id", "time", "tool", "run", columns, suites, selection=events.Selection(**selection)),
            events.Planned("digest", [events.Unit("2.7.1", "main", _FILE, subjects=subjects)]),
            events.Prepared("2.7.1", host, "fingerprint", "3.11", []),
            *results,
            events.Ended("2.7.1", "main", _FILE, 0.0),
            events.Finished("time"),
        ]
        (self.root / "run").mkdir(exist_ok=True)
        (self.root / "run/journal.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(lines))

    def call(self, verb, *options):
        """Run `docs check` or `docs write`. Return the exit status and the output."""
        status = main(["docs", verb, str(self.root / "run"), "--docs", str(self.root), *options])
        output = self._capsys.readouterr()
        return status, output.out + output.err
