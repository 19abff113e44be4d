"""Stored runs, made without running a test, for testing what reads a results folder."""

from datetime import date

from npumatrix.api import reading
from npumatrix.store.events import Column, Ended, HostFacts, Planned, Prepared, Selection, SourceRecord, SuitePlan, Unit
from npumatrix.store.recorder import Recorder
from npumatrix.store.results import Results
from npumatrix.verdict.waivers.waivers_file import Waiver

COMMIT = "c0ffee" * 6 + "0000"
FAR_OFF = date(2999, 1, 1)


def waiver(**keys):
    return Waiver(**{"envs": ["*"], "reason": "known", "owner": "release team", "expires": FAR_OFF} | keys)


def waiver_text(subject, envs="*"):
    return f'[[waiver]]\n{subject}\nenvs = ["{envs}"]\nreason = "known"\nowner = "release team"\nexpires = {FAR_OFF}\n'


def prepared(env="one", *, simulated=False, **facts):
    host = HostFacts("host", "Linux", "x86_64", "1 × 910B3", simulated=simulated)
    return Prepared(env, host, "fingerprint", "3.11", ["torch-npu==2.7.1"], **facts)


def source(env="one", name="torch_npu", commit=COMMIT, *, committed=True):
    return SourceRecord(env, name, "/src", "digest", committed, commit)


class Nights:
    """A results folder. Each call records and concludes a run of one suite, and returns its report."""

    def __init__(self, root):
        self.root = root

    def __call__(self, tests, *, device="npu", envs=("one",), more=(), finished=True, waivers=(), **parts):
        """`parts` are fields of the run's `header`, `plan`, `suite`, `selection` and each `unit`, as dictionaries."""
        header = {
            "origin": "run",
            "columns": dict.fromkeys(envs, Column(device)),
            "suites": {"main": SuitePlan(envs, **{"observe": True} | parts.get("suite", {}))},
            "matrix": envs,
            "selection": Selection(**parts.get("selection", {})),
        }
        keys = list(dict.fromkeys((test.env, test.suite, test.file) for test in tests))
        units = [Unit(*key, **parts.get("unit", {})) for key in keys]
        plan = Planned("digest", units, **{"sources": list(map(source, envs))} | parts.get("plan", {}))
        with Recorder.start(Results(self.root), **header | parts.get("header", {})) as recorder:
            recorder.emit([plan, *tests, *(Ended(*key, 0.0) for key in keys), *more])
            if finished:
                recorder.finish()
        return reading.conclude(recorder.run, waivers)
