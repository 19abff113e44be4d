"""Which APIs a test is linked to."""

import pytest

from npumatrix.inside.linking import Names
from npumatrix.store.events import Linked, Missing
from npumatrix.subjects.mentions import mentioned_in
from npumatrix.verdict.cells.links import complete, to_record
from support.tables import FILE, call, result, run_of, table_of

SHORT = ("torch.sin", "torch.cos", "torch.load", "torch.ones", "torch.Tensor.cpu", "torch.Tensor.to")
CATALOGUE = (*SHORT, "torch.Tensor.sin", "torch.Tensor.sin_", "torch.sum", "torch.autograd.gradcheck")
CATALOGUE += tuple(f"torch.op{number}" for number in range(3000))
both_lists = pytest.mark.parametrize("apis", [SHORT, CATALOGUE], ids=["short", "catalogue"])


def link_all(run):
    complete(run)
    return [test.links for test in run.tests]


def links_of(test, **suite):
    return dict(link_all(run_of([test], **suite))[0])


def test_map_and_markers_override_the_name():
    test = result("test_sin", calls=["torch.sin"], marks=("torch.tan",))
    links = links_of(test, apis=SHORT, map={"torch.cos": ["*::test_sin"]})
    assert links == {"torch.cos": "map", "torch.tan": "marker"}


@both_lists
def test_a_test_is_about_the_api_that_it_names_and_not_those_on_its_way(apis):
    test = result("test_sin_of_cos", "failed", ["torch.ones", "torch.cos", "torch.sin"])
    assert links_of(test, apis=apis) == {"torch.sin": "name"}


@both_lists
@pytest.mark.parametrize("outcome", ["passed", "failed"])
def test_a_word_links_nothing_if_the_test_never_called_it(apis, outcome):
    assert links_of(result("test_load_balancing", outcome, ["torch.ones"]), apis=apis) == {}


@both_lists
@pytest.mark.parametrize("name", ["TestUnaryCPU::test_numerics_cpu_float32", "test_numerics_cpu"])
def test_a_device_suffix_links_nothing(apis, name):
    assert links_of(result(name, "failed", ["torch.Tensor.cpu"]), apis=apis) == {}


def test_in_a_catalogue_an_ordinary_word_must_be_the_whole_name():
    assert links_of(result("test_load_balancing", calls=["torch.load"]), apis=CATALOGUE) == {}
    assert links_of(result("test_load_npu", calls=["torch.load"]), apis=CATALOGUE) == {"torch.load": "name"}


def test_in_a_catalogue_what_torch_calls_inside_links_nothing():
    assert links_of(result("test_cos_rule", calls={"torch.cos": call("device", direct=False)}), apis=CATALOGUE) == {}


def test_in_a_catalogue_the_subjects_of_the_file_come_first():
    test = result("TestGradcheck::test_cos", calls=["torch.cos", "torch.autograd.gradcheck"])
    assert list(links_of(test, apis=CATALOGUE, subjects={"TestGradcheck.test_cos": "torch.autograd.gradcheck"})) == [
        "torch.autograd.gradcheck"
    ]


@pytest.mark.parametrize(
    ("name", "expected"),
    [("test_sin_inplace", "torch.Tensor.sin_"), ("TestTensor::test_sin", "torch.Tensor.sin")],
)
def test_apis_of_one_spelling_are_told_apart(name, expected):
    test = result(name, calls=["torch.sin", "torch.Tensor.sin", "torch.Tensor.sin_"])
    assert list(links_of(test, apis=CATALOGUE)) == [expected]


def test_inferred_members_of_one_name_are_told_apart_by_their_class():
    test = result("TestTracerCallModule::test_x", "skipped")
    subjects = {"TestTracerCallModule.test_x": "fx.Tracer.call_module fx.Transformer.call_module"}
    assert list(links_of(test, infers_apis=True, subjects=subjects)) == ["fx.Tracer.call_module"]


def test_a_name_may_be_written_as_one_word():
    assert Names(["nn.LayerNorm"], {}).candidates("test_a.py::test_layernorm_grad", ()) == {"nn.LayerNorm"}


def test_the_longest_spelling_counts():
    assert Names(["a.to", "a.to_empty"], {}).candidates("test_a.py::test_to_empty_keeps", ()) == {"a.to_empty"}


@both_lists
def test_a_generated_test_is_about_its_entry_whatever_its_name_says(apis):
    test = result("test_cos_like_sin", "failed", ["torch.cos"], entry=("torch.sin", "torch.Tensor.sin"))
    assert links_of(test, apis=apis) == {"torch.sin": "entry"}


def test_an_entry_links_the_forms_that_were_called():
    test = result("test_variants", calls=["torch.Tensor.sin_"], entry=("torch.sin", "torch.Tensor.sin_"))
    assert links_of(test, infers_apis=True) == {"torch.Tensor.sin_": "entry"}


def test_an_entry_is_linked_in_a_suite_with_no_list():
    assert links_of(result("test_x", calls=["torch.sin"], entry=("torch.sin",)), apis=()) == {"torch.sin": "entry"}


def test_an_entry_that_the_suite_does_not_list_links_nothing_else():
    assert links_of(result("test_cos", calls=["torch.cos"], entry=("torch.tan",)), apis=SHORT) == {}


def test_a_test_that_names_nothing_is_about_the_one_listed_api_that_it_calls():
    assert links_of(result("test_x", calls=["torch.ones", "torch.sin"]), apis=SHORT) == {"torch.sin": "observed"}
    assert links_of(result("test_x", calls=["torch.cos", "torch.sin"]), apis=SHORT) == {}
    assert links_of(result("test_x", calls=["torch.sin"]), apis=CATALOGUE) == {}


def test_a_test_about_an_unlisted_api_only_touches_the_listed_one():
    assert links_of(result("test_tan", "failed", ["torch.cos"]), apis=SHORT, subjects={"test_tan": "torch.tan"}) == {}


@pytest.mark.parametrize(("name", "direct"), [("test_result_ones", True), ("test_ones_everywhere", False)])
def test_plumbing_is_not_linked_by_a_late_word_or_a_call_inside_torch(name, direct):
    assert links_of(result(name, "failed", {"torch.ones": call("device", direct=direct)}), apis=SHORT) == {}


def test_inferred_links_say_so():
    test = result("test_sin", calls=["torch.sin"])
    assert links_of(test, infers_apis=True, subjects={"test_sin": "torch.sin"}) == {"torch.sin": "inferred"}


def test_a_generated_test_has_the_subjects_of_its_function():
    subjects = {"TestA.test_x": "torch.sin", "TestA.test_x_y": "torch.cos", "TestAB.test_x_y": "torch.tan"}
    test = result("TestANPU::test_x_y_npu_float32", calls=["torch.sin", "torch.cos", "torch.tan"])
    assert list(links_of(test, infers_apis=True, subjects=subjects)) == ["torch.cos"]


def test_another_test_s_subject_is_only_touched():
    test = result("test_backward", "failed", ["torch.sin"])
    assert links_of(test, infers_apis=True, subjects={"test_sin": "torch.sin"}) == {}


def test_an_inferred_subject_that_a_passing_test_never_called_is_not_linked():
    assert links_of(result("test_sin", calls=[]), infers_apis=True, subjects={"test_sin": "torch.sin"}) == {}


@both_lists
def test_a_test_that_fails_before_it_reaches_its_subject_still_lands_on_it(apis):
    test = result("test_sin_large", "failed", ["torch.ones"])
    assert links_of(test, apis=apis, subjects={"test_sin_large": "torch.sin"}) == {"torch.sin": "name"}


@both_lists
def test_a_test_that_was_not_watched_is_linked_by_its_name(apis):
    assert links_of(result("test_cos_large", "skipped"), apis=apis) == {"torch.cos": "name"}


def test_a_skipped_test_keeps_the_links_that_it_has_where_it_ran():
    tests = [result("test_x", calls=["torch.sin"]), result("test_x", "skipped", env="two")]
    assert link_all(run_of(tests, envs=("one", "two"), apis=SHORT)) == [(("torch.sin", "observed"),)] * 2


def test_a_file_that_did_not_run_stands_for_its_subjects():
    broken = result("", "error", phase="collection", marks=("torch.sin", "torch.ones", "torch.load"))
    assert links_of(broken, apis=CATALOGUE, subjects={"test_sin": "torch.sin"}) == {"torch.sin": "file"}
    assert links_of(broken, infers_apis=True, subjects={"test_sin": "torch.sin"}) == {"torch.sin": "file"}


def test_a_file_that_did_not_run_stands_for_all_of_a_short_list_that_has_no_other_test():
    assert tuple(links_of(result("", "error", phase="collection"), apis=SHORT)) == tuple(sorted(SHORT))


def test_a_text_mentions_the_apis_in_its_code_and_in_the_names_of_its_tests():
    assert mentioned_in("class TestCos:\n  x = sin(1)", SHORT) == ("torch.sin", "torch.cos")


def test_an_inferred_name_that_does_not_exist_gets_no_row():
    missing = Missing("one", {"torch.sine": "torch.sin"})
    table = table_of(
        [result("test_sine", "failed", [])], infers_apis=True, subjects={"test_sine": "torch.sine"}, more=[missing]
    )
    assert list(table.rows) == [FILE]


def test_stored_links_are_used_as_they_are():
    stored = Linked("one", "main", FILE, {f"{FILE}::test_sin": {"torch.cos": "name"}})
    run = run_of([result("test_sin", calls=["torch.sin"])], apis=SHORT, more=[stored])
    assert link_all(run) == [(("torch.cos", "name"),)]
    assert to_record(run) == [Linked("one", "main", FILE, {f"{FILE}::test_sin": {"torch.sin": "name"}})]
