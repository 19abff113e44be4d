"""Every public function and class of a release keeps importing, and keeps taking the arguments that it took."""

import inspect
import pkgutil

import pytest
from docker.models.images import Image

from npumatrix.cache import Cache
from npumatrix.config.models import Chips
from npumatrix.envs import images
from npumatrix.envs.base import patch_facts
from npumatrix.envs.facts import EnvironmentFacts
from npumatrix.execute.hosts import LocalHost
from npumatrix.sources.patching import Report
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


def test_the_facts_of_an_environment_can_be_read_as_a_dict():
    facts = EnvironmentFacts(packages=("torch==2.7.1",), python="3.11.7")
    assert facts["packages"] == ["torch==2.7.1"]
    assert dict(facts)["python"] == "3.11.7"
    assert "torch_build" in facts
    assert facts.get("colour", "none") == "none"
    assert {name: facts[name] for name in facts} == dict(facts.items())


def test_facts_with_patches_are_read_back_from_either_form():
    facts = EnvironmentFacts(patches=(Report("a.patch", "0" * 64, ["torch/a.py"]),))
    assert EnvironmentFacts.from_json(facts.to_json()) == facts
    assert EnvironmentFacts.from_json({"patches": [["a.patch", "0" * 64, ["torch/a.py"], "", []]]}) == facts
    assert patch_facts(dict(facts), []).patches == ()


def test_an_image_s_stamp_is_a_dict_whose_facts_can_be_patched():
    stamp = '{"name": "one", "fingerprint": {}, "facts": {"python": "3.11.7"}}'
    image = Image({"Config": {"Labels": {images._STAMP_LABEL: stamp}}})
    report = Report("a.patch", "0" * 64, ["torch/a.py"])
    patched = patch_facts(images.stamp_of(image)["facts"], [report])
    assert patched["python"] == "3.11.7"
    assert list(map(Report.from_list, patched["patches"])) == [report]
