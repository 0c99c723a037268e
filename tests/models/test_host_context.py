"""Host context as features: the same in training, in files and live, and never made up."""

from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest

from ml.errors import InputError
from ml.evaluation.metrics import Evaluator
from ml.flows.host_context import CONTEXT
from ml.pipeline.files import Scoring
from ml.pipeline.live import LiveScoring
from ml.preparation.examples import read_labelled
from ml.preparation.pieces import scored_rows
from ml.runtime.progress import Progress
from ml.training import train
from tests.models.generated import Stream, batches, labelled, quick


def bursts(count=1500, seed=0):
    """Flows in time order. Each alone is ordinary, but an attacker sends forty in a few seconds."""
    random = np.random.default_rng(seed)
    attack = np.arange(count) % 150 < 40
    seconds = 1_700_000_000 + np.cumsum(np.where(attack, 0.1, 10))
    columns = {
        "time": pa.array((seconds * 1e6).astype(np.int64), pa.timestamp("us", "UTC")),
        "src_ip": [f"10.0.1.{host}" for host in np.where(attack, 99, random.integers(1, 20, count))],
        "dst_ip": ["10.0.0.80"] * count,
        "table:size": random.lognormal(3, 1, count),
    }
    return labelled(columns, np.where(attack, "burst", "benign"))


@pytest.fixture(scope="module")
def model():
    return train(Stream(bursts()), "bursts", quick("trees", features="native+context")).model


def scored(model, flows):
    return pa.concat_tables(Scoring(Stream(flows), model=model.scorer(lambda: batches(flows, 700))))


def test_context_finds_what_no_flow_shows_alone(model):
    flows = bursts(seed=1)
    alerts, attacks = model.score(flows)["alert"].to_numpy(), flows["label"].to_numpy() == "burst"
    assert alerts[attacks].mean() > 0.9
    assert alerts[~attacks].mean() < 0.03


def test_a_shuffled_file_a_sensor_and_training_count_the_same_context(model):
    flows, order = bursts(seed=1), np.random.default_rng(0).permutation(1500)
    shuffled, sensor = flows.take(order), LiveScoring(model=model.scorer())
    live = pa.concat_tables(sensor.feed(batch, datetime.now(UTC))[0] for batch in batches(flows, 250)).take(order)
    from_file = scored(model, shuffled)
    assert from_file.select(["score", *CONTEXT]) == live.select(["score", *CONTEXT])
    learnt = read_labelled(Stream(shuffled), "native+context", Progress()).inputs
    np.testing.assert_allclose(model.values(learnt), model.values(from_file))


def test_a_stored_flow_scores_alone_as_it_did_among_its_neighbours(model):
    flows = bursts(seed=1)
    for stored in (scored(model, flows), *Evaluator(model).scored([flows])):
        assert stored["alert"][330].as_py()
        assert model.score(stored.slice(330, 1))["score"][0] == stored["score"][330]


def test_the_pieces_of_a_flow_share_its_context():
    flows = pa.table({"pieces": [[{"size": 1}, {"size": 2}], [], [{"size": 3}]], "src_recent_flows": [7, 8, 9]})
    assert scored_rows(flows)[0]["src_recent_flows"].to_pylist() == [7, 7, 9]


def test_flows_without_hosts_are_refused_in_training_and_in_scoring(model):
    flows = bursts().drop_columns("dst_ip")
    with pytest.raises(InputError, match="no dst_ip"):
        model.score(flows)
    with pytest.raises(InputError, match="no dst_ip"):
        train(Stream(flows), "bursts", quick("trees", features="native+context"))
