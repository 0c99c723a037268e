"""Windows of flows, from how they are cut to what the sequence recipe makes of them."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ml.detectors.sequence import WINDOW_GRAPH
from ml.explain.explained_flow import earlier_flows
from ml.explain.flow import attention_weights, explain
from ml.flows import external_sort as ordering
from ml.flows.table import PIECES
from ml.models import scorer as streaming
from ml.models.archive import load_model, save_model
from ml.preparation import file_windows
from ml.preparation.encoding import to_inputs
from ml.preparation.file_windows import FileWindows
from ml.preparation.splits import split_examples
from ml.preparation.task import make_task
from ml.preparation.window_balancing import balanced_windows
from ml.preparation.windows import ABSENT, HOST_END, LENGTH, Timeline, hosts_and_ends
from tests.models.generated import WINDOWED, batches, examples_of, timed_flows

FLOWS = timed_flows(300, seed=1)
ORDER = np.random.default_rng(0).permutation(FLOWS.num_rows)


def scores(scorer, flows, size=41):
    return pa.concat_tables(map(scorer.score, batches(flows, size)))["score"].to_numpy()


def test_a_window_holds_the_hosts_earlier_flows_in_order_of_their_ends():
    places = np.array([(1, 5.0), (2, 1.0), (1, 3.0), (1, np.nan), (1, 5.0), (2, 9.0)], HOST_END)
    earlier = Timeline(places).earlier(np.arange(len(places)))
    assert [row[row != ABSENT].tolist() for row in earlier] == [[2], [], [], [], [2, 0], [1]]


def test_a_flow_takes_its_place_when_it_ends():
    flows = FLOWS.slice(0, 2).append_column("duration", pa.array([5.0, None]))
    assert np.diff(hosts_and_ends(flows)["end"]) == pytest.approx(-4)


@given(
    st.lists(st.tuples(st.sampled_from([0, 1, 2**64 - 1]), st.sampled_from([np.nan, 1.0, 2.0, 3.5])), min_size=1),
    st.integers(1, 12),
    st.integers(1, 50),
)
def test_windows_sorted_on_disk_are_those_sorted_in_memory(found, repeats, size):
    places = np.array(found * repeats, HOST_END)
    values, starts = np.arange(len(places), dtype=np.float32)[:, None], range(0, len(places), size)
    with pytest.MonkeyPatch.context() as patch:
        for module, name, small in ((ordering, "RUN", 16), (ordering, "_PAGE", 4), (file_windows, "MAX_MAPPED", 8)):
            patch.setattr(module, name, small)
        whole = FileWindows([None], ((places[at : at + size], values[at : at + size]) for at in starts))
        parts = [whole.following(len(places[at : at + size])) for at in starts]
    rows = np.concatenate([np.append(part.pool, ABSENT)[part.earlier] for part in parts])
    np.testing.assert_array_equal(rows, Timeline(places).earlier(np.arange(len(places))))
    assert max(len(part.pool) for part in parts) <= size * (LENGTH - 1)


def test_flattening_for_a_balancer_loses_nothing():
    examples = examples_of(FLOWS)
    task = make_task(examples, split_examples(examples, WINDOWED), 0, windowed=True)
    before, after = task.train, balanced_windows(task, lambda flat: flat).train
    np.testing.assert_array_equal(after.windows.stacked(after.inputs), before.windows.stacked(before.inputs))


@pytest.mark.long
def test_finds_an_attack_that_shows_only_in_its_window(windowed):
    def alerted(evaluation):
        return {row.name: row.alerted for row in evaluation.multiclass.classes}["follow-up"]

    assert alerted(windowed.report.evaluation) > 0.8
    assert alerted(windowed.report.baseline) < 0.2


def test_the_short_network_equals_the_window_network_on_a_flow_alone(windowed):
    model = windowed.model
    inputs = to_inputs(model.manifest.features, model.values(FLOWS))
    padded = np.zeros((len(inputs), LENGTH, inputs.shape[1] + 1), np.float32)
    padded[:, -1] = np.column_stack([inputs, np.ones(len(inputs))])
    for short, long in zip(model.detectors[0].run(inputs), model.detectors[0].run(padded, WINDOW_GRAPH), strict=True):
        np.testing.assert_allclose(short, long, atol=1e-4)


def test_live_batches_score_as_one_file_does(windowed, tmp_path):
    save_model(windowed.model, windowed.report, tmp_path / "model")
    whole = windowed.model.score(FLOWS)["score"].to_numpy()
    np.testing.assert_allclose(scores(load_model(tmp_path / "model").scorer(), FLOWS, 7), whole, atol=1e-4)


def test_a_file_out_of_order_scores_as_it_does_in_order(windowed):
    shuffled = FLOWS.take(ORDER)
    found = scores(windowed.model.scorer(lambda: batches(shuffled, 100)), shuffled)
    np.testing.assert_allclose(found, scores(windowed.model.scorer(), FLOWS)[ORDER], atol=1e-4)


def test_without_times_order_matters_only_if_the_user_says_so(windowed):
    model, untimed = windowed.model, FLOWS.drop_columns("time")
    alone = scores(model.scorer(), untimed)
    np.testing.assert_allclose(scores(model.scorer(), untimed.take(ORDER)), alone[ORDER], atol=1e-4)
    in_order = scores(model.scorer(capture_order=True), untimed)
    np.testing.assert_allclose(in_order, scores(model.scorer(), FLOWS), atol=1e-4)
    assert np.abs(in_order - alone).max() > 0.1


def test_a_model_trained_without_times_never_reads_windows(trained):
    model = trained("sequence").model
    assert model.manifest.window == 1
    assert any("alone" in note for note in trained("sequence").report.notes)


def test_the_scorer_remembers_a_bounded_number_of_flows(windowed, monkeypatch):
    def remembered():
        scorer = windowed.model.scorer()
        scores(scorer, FLOWS)
        return len(scorer.read(FLOWS.slice(0, 1))[1].pool) - 1

    assert remembered() == 5 * (LENGTH - 1)
    monkeypatch.setattr(streaming, "MAX_REMEMBERED", 30)
    assert remembered() == 30


def test_pieces_follow_their_flows_and_a_flow_without_any_is_benign(windowed):
    own = FLOWS.select(windowed.model.columns).to_pylist()
    cut = FLOWS.select(["time", "src_ip"]).append_column(PIECES, pa.array([[], *([row] for row in own[1:])]))
    found = scores(windowed.model.scorer(), cut)
    np.testing.assert_allclose(found, [0, *scores(windowed.model.scorer(), FLOWS.slice(1))], atol=1e-4)


def test_explains_a_stored_flow_with_the_window_that_scored_it(windowed):
    model, shuffled = windowed.model, FLOWS.take(ORDER)
    row = next(
        row for row, label in enumerate(shuffled["label"].to_pylist()) if label == "follow-up" and ORDER[row] > 200
    )
    flow = shuffled.slice(row, 1)
    earlier = earlier_flows(model, flow, row, lambda: batches(shuffled, 41))
    explanation = explain(model, flow, "shap", {}, earlier)
    assert explanation["earlier_flows"] == earlier.num_rows == LENGTH - 1
    assert explanation["score"] == pytest.approx(scores(model.scorer(), FLOWS)[ORDER[row]], abs=1e-4)
    total = explanation["base"] + sum(feature["weight"] for feature in explanation["features"])
    assert total == pytest.approx(explanation["output"], abs=1e-3)
    (attention,), (alone,) = attention_weights(model, flow, earlier), attention_weights(model, flow)
    assert min(attention["weights"]) > 0
    assert alone["weights"] == [0, 0, 0, 0, 1]
