"""The events between a test process and the runner, and the codes that they carry."""

import re

import pytest

from npumatrix import messages
from npumatrix.execute.servers.decoding import decode_line
from npumatrix.inside import wire
from npumatrix.inside.observing.facts import CallFacts, Observation
from support.project import ROOT


def line_of(*events):
    return wire.LINE_MARK + b"7 [" + b",".join(events) + b"]"


def test_an_event_arrives_as_it_was_sent():
    seen = Observation({"torch.neg": CallFacts(returned_on=("device",))}, entry=("torch.neg",))
    event = wire.TestEnded("a.py::t", "failed", reason=wire.Reason("x", {"y": "z"}), details="\ud800", observation=seen)
    assert decode_line(line_of(wire.encode(event))) == (7, [event])


@pytest.mark.parametrize(
    "event",
    [b'{"kind":"Novelty"}', b"{}", b"7", b'{"kind":"TestBegan"}', b'{"kind":"TestEnded","id":"t","outcome":"fine"}'],
)
def test_a_bad_event_is_never_dropped_and_costs_no_other(event):
    _, (bad, good) = decode_line(line_of(event, wire.encode(wire.Exited(0))))
    assert (type(bad), good) == (wire.Malformed, wire.Exited(0))


def test_a_torn_line_is_an_error_of_its_own_request():
    number, (event,) = decode_line(line_of(wire.encode(wire.Printed("text")))[:-9])
    assert (number, type(event)) == (7, wire.Malformed)


def test_what_others_print_is_no_event():
    assert decode_line(b"hello from sitecustomize") is None


def test_every_code_that_a_test_process_sends_has_a_template():
    source = "".join(path.read_text() for path in (ROOT / "runner/npumatrix/inside").rglob("*.py"))
    codes = set(re.findall(r'(?:Reason|_failure|Swallowed|_Hook)\((?:self, )?"([\w-]+)"', source))
    assert len(codes) > 10
    assert codes <= set(messages.catalogue())


def test_no_two_templates_share_a_code():
    source = "".join(path.read_text() for path in (ROOT / "runner/npumatrix/messages").glob("[a-z]*.py"))
    codes = re.findall(r'Template\(\s*"([\w-]+)"', source)
    assert sorted(codes) == sorted(set(codes))


def test_a_stored_message_is_worded_anew_and_keeps_its_traceback():
    stored = "an older wording\n\nTraceback\n\nmore"
    worded = messages.word("pytest-failed", {"status": "4"}, stored)
    assert worded == "pytest ended with status 4\n\nTraceback\n\nmore"
    assert messages.word("from-a-later-release", None, stored) == stored
