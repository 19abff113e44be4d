"""Writes the journal of a made-up night, shaped like that of a whole branch, and of any size.

Each test is generated for one API and dtype, and is seen to call a few others. One in twenty fails, with a traceback of
3 KB that names the test. One in seven is skipped or disabled. From night to night, a few outcomes change.
"""

import random
import zlib
from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path

import msgspec

from npumatrix.store import events as e

ENVS = ("2.7.1", "2.9.0", "2.10.0", "2.11.0", "2.12.0")
APIS = [f"torch.module{number // 60}.op{number}" for number in range(6000)]
DTYPES = ("float32", "float16", "bfloat16", "float64", "int8", "int32", "int64", "uint8", "bool", "complex64")
HELPERS = ("torch.Tensor.cpu", "torch.Tensor.to", "torch.randn", "torch.empty", "torch.Tensor.clone", "torch.isclose")
FILES = 1000
SUITE = "branch"
ERRORS = (
    "AssertionError: Tensor-likes are not close!\n\nMismatched elements: {number} / 9000",
    "RuntimeError: call aclnnOp{api} failed, error code is 161002\n[ERROR] (PID:{number}) ERR00100 PTA call acl api "
    "failed\nEZ1001: self not implemented for DT_{dtype}, should be in dtype support list [DT_FLOAT,DT_FLOAT16,].",
    "AttributeError: 'function' object has no attribute 'graph'",
)
_FRAME = "../site-packages/torch/testing/_internal/common_{0}.py:{1}: in wrapper_{0}\n    return method(self, *args)\n"
_LIBRARY_FRAMES = "".join(_FRAME.format(name, 100 + name) for name in range(26))
_ON_DEVICE = e.Call(direct=True, returned_on=("device",))


def name_of(night: int) -> str:
    return f"{date(2026, 1, 1) + timedelta(days=night):%Y%m%d}-020000-000000"


def write(results: Path, size: int, night: int) -> Path:
    """Return the folder of a new run that has ended, but has no reports yet."""
    folder = results / name_of(night)
    folder.mkdir(parents=True)
    encode = msgspec.json.Encoder().encode_lines
    with (folder / "journal.jsonl").open("wb") as journal:
        for batch in _events(folder.name, size // len(ENVS) // FILES, night):
            journal.write(encode(batch))
    return folder


def _events(run: str, tests_in_file: int, night: int) -> Iterator[list[e.Event]]:
    columns = {env: e.Column("sim", "venv", env, env) for env in ENVS}
    suites = {SUITE: e.SuitePlan(ENVS, observe=True, infers_apis=True)}
    yield [e.Started(1, run, "2026-01-01T02:00:00+00:00", "0", "run", columns, suites, ENVS)]
    units = [e.Unit(env, SUITE, f"test/test_part{file}.py") for env in ENVS for file in range(FILES)]
    sources = [e.SourceRecord(env, "tests", "tests", "0" * 64, True, "1" * 40) for env in ENVS]
    surface = {env: dict.fromkeys(APIS[::2], e.Claim(True, DTYPES[:3])) for env in ENVS}
    yield [e.Planned("0" * 64, units, sources=sources, surface=surface)]
    host = e.HostFacts("host", "Linux", "x86_64", simulated=True)
    yield [e.Prepared(env, host, env, "3.11", [f"torch=={env}"]) for env in ENVS]
    for number, unit in enumerate(units):
        yield _of_file(unit, number % FILES, tests_in_file, random.Random(f"{night} {number}"))
    yield [e.Finished("2026-01-01T08:00:00+00:00")]


def _of_file(unit: e.Unit, file: int, count: int, chance: random.Random) -> list[e.Event]:
    process = e.Process("host", (file % 8,), "forked", f"logs/{unit.env}/{SUITE}/{unit.file}.log")
    results = [_result(unit, file, place, count, process, chance) for place in range(count)]
    lines: list[e.Event] = [e.Collected(*unit.key, [result.id for result in results], count)]
    for result in results:
        lines += [e.Began(*unit.key, result.id), result]
    links = {result.id: {result.entry[0]: "entry"} for result in results}
    return [*lines, e.Ended(*unit.key, count / 10), e.Linked(*unit.key, links)]


def _result(unit: e.Unit, file: int, place: int, count: int, process: e.Process, chance: random.Random) -> e.Result:
    api = (file * count + place) * len(APIS) // (FILES * count)
    check, dtype = place // len(DTYPES), DTYPES[place % len(DTYPES)]
    test = f"{unit.file}::TestCommonPRIVATEUSE1::test_variant_check{check}_op{api}_npu_{dtype}"
    seconds = round(chance.expovariate(10), 4)
    result = e.Result(*unit.key, test, "passed", seconds=seconds, process=process, entry=(APIS[api],), dtype=dtype)
    fate = zlib.crc32(test.encode()) % 100 if chance.random() > 0.001 else chance.randrange(100)
    if fate >= 86:
        result.outcome, result.message = "skipped", "Only runs on cuda"
        return result
    result.calls = dict.fromkeys([APIS[api], *HELPERS[: 2 + check % 5]], _ON_DEVICE)
    result.used_device = True
    if fate >= 5:
        result.checks = {APIS[api]: "noticed"} if place % len(DTYPES) == 0 else {}
        return result
    error = ERRORS[api % len(ERRORS)].format(api=api, dtype=dtype.upper(), number=place)
    own_frame = f"{unit.file}:{check}: in test_variant_check{check}\n    self.assertEqual(op(sample), expected)\n"
    marked = "".join(f"E   {line}\n" for line in f"{error}\n\nTo execute this test, run: pytest {test}".splitlines())
    result.outcome, result.message = "failed", f"{error.splitlines()[0]}\n\n{own_frame}{_LIBRARY_FRAMES}{marked}"
    return result
