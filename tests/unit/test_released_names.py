"""Every public function and class of a release keeps importing, and keeps taking the arguments that it took."""

import inspect
import pkgutil

import pytest

from npumatrix.cache import Cache
from npumatrix.config.models import Chips
from npumatrix.execute.hosts import LocalHost
from npumatrix.store.run import Run
from support.project import ROOT

# One a line, as module:name(arguments). An argument with a default ends in "=".
RELEASED = (ROOT / "tests/data/released-names.txt").read_text().splitlines()


def old_arguments(written):
    """The names that could be given by position, and those that could be given only by keyword."""
    positional, _, keyword_only = written.removesuffix(")").partition("*")
    return positional.replace(",", " ").split(), keyword_only.replace(",", " ").split()


@pytest.mark.parametrize("line", RELEASED)
def test_a_released_name_still_works(line):
    name, has_arguments, written = line.partition("(")
    thing = pkgutil.resolve_name(name)
    if not has_arguments:
        assert thing is not None
        return
    signature = inspect.signature(thing)
    positional, keyword_only = old_arguments(written)
    everything = [argument.removesuffix("=") for argument in positional + keyword_only]
    required = [argument for argument in positional + keyword_only if not argument.endswith("=")]

    signature.bind(*everything[: len(positional)], **dict.fromkeys(everything[len(positional) :]))
    for names in (everything, required):
        receiver = ["self"] if names[:1] == ["self"] else []
        signature.bind(*receiver, **dict.fromkeys(names[len(receiver) :]))


def test_a_renamed_attribute_gives_the_same_object(tmp_path, monkeypatch):
    monkeypatch.setenv("NPUMATRIX_CACHE", str(tmp_path))
    host = LocalHost(Cache(), Chips())
    assert host.station is host.machine


def test_a_property_that_became_a_function_gives_the_same_answer():
    run = Run.load(ROOT / "tests/data/format-1/run")
    assert (run.status, run.why_empty, run.warnings) == (3, "", [])
    assert [(problem.env, problem.text) for problem in run.problems] == [
        ("one", "1 result missing or in error (collection)")
    ]
