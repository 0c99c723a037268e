"""What counts as normal depends on independent support, not on repeats."""

import numpy as np
import pyarrow as pa
import pytest
from scipy.spatial.distance import cdist

from ml.detectors.neighbours import Neighbours
from ml.detectors.novelty import SPACING, Novelty
from ml.flows.receipt import Receipt
from ml.models.train_options import TrainOptions
from ml.preparation.encoding import EncodedFeature
from ml.preparation.task import DataPart, TrainingTask
from ml.runtime.progress import Progress
from ml.training import fit_model, read_examples
from tests.models.generated import Stream
from tests.models.test_own_network import alerting, site

BASELINE = TrainOptions(recipe="site-baseline")
START, HOUR, DAY = 1_700_000_000, 3_600, 86_400


def calls(count, clients=("10.0.1.3",), server="203.0.113.9", seconds=8 * HOUR):
    """Small flows to a port that the site does not otherwise use, at random times."""
    return site(
        count,
        time=(np.sort(np.random.default_rng(0).uniform(START, START + seconds, count)) * 1e6).astype(int),
        src_ip=np.resize(clients, count),
        dst_ip=[server] * count,
        dst_port=[6667] * count,
        src_bytes=[70] * count,
        dst_bytes=[9] * count,
    )


def read(extra, without=()):
    flows = pa.concat_tables([site(), extra]).drop_columns(list(without))
    for name in ("label", "group"):
        flows = flows.append_column(name, pa.repeat("benign", flows.num_rows))
    return read_examples(Stream(flows, Receipt(home_networks=["10.0.0.0/8"])), BASELINE, Progress(), normal=True)


def learnt_share(extra, without=()):
    """Of the extra flows outside the test part, the share that trains or validates."""
    _, split = read(extra, without)
    return ((split.train >= 1500).sum() + (split.validation >= 1500).sum()) / (len(extra) - (split.test >= 1500).sum())


@pytest.mark.parametrize(
    ("extra", "share"),
    [
        pytest.param(calls(40), 0, id="one client calls one outside server all day"),
        pytest.param(calls(40, server="10.0.0.9", seconds=60), 0, id="one burst inside"),
        pytest.param(calls(40, clients=("10.0.1.3", "10.0.1.4", "10.0.1.5")), 1, id="three clients"),
        pytest.param(calls(40, seconds=4 * DAY), 1, id="several days"),
        pytest.param(calls(40, server="10.0.0.9"), 1, id="an inside server for hours"),
        pytest.param(calls(200), 1, id="too common to doubt"),
    ],
)
def test_a_baseline_learns_only_what_has_independent_support(extra, share):
    assert learnt_share(extra) == share


def test_without_times_repeats_to_an_outside_server_are_still_no_support():
    assert learnt_share(calls(40), ["time"]) == 0


@pytest.mark.parametrize(("count", "share"), [(7, 0), (40, 1)])
def test_without_hosts_only_many_flows_support_each_other(count, share):
    assert learnt_share(calls(count), ["src_ip", "dst_ip"]) == pytest.approx(share, abs=0.1)


def test_a_bot_that_called_during_the_baseline_still_alerts_and_has_no_habit():
    model = fit_model(*read(calls(40)), "site", BASELINE, Progress())
    assert alerting(model, calls(50)) == 1
    assert set(model.inputs_of(calls(50))["new_service_for_site"].to_pylist()) == {1}
    assert alerting(model, site(2000, seed=1)) < 0.02


@pytest.mark.parametrize("one_each", [False, True])
def test_the_search_among_other_groups_is_exact_within_one_cell(one_each):
    random = np.random.default_rng(0)
    points, groups = random.normal(size=(100, 3)).astype(np.float32), random.integers(0, 6, 100)
    exact = np.where(groups[:, None] == groups, np.inf, cdist(points, points))
    if one_each:
        exact = np.column_stack([exact[:, groups == group].min(axis=1) for group in range(6)])
    found = Neighbours.of(points, 0).distances_to_others(points, groups, groups, 3, one_each=one_each)
    np.testing.assert_allclose(found, np.sort(exact)[:, :3], atol=1e-3)


def novelty_of(values):
    features = [EncodedFeature(column=name) for name in "abc"]
    part = DataPart(features, values.astype(np.float32), np.zeros(len(values), int))
    return Novelty.fit(task := TrainingTask(["benign", "attack"], part, part, 0), 1, Progress()), task


def test_a_file_without_spacing_scores_by_the_plain_distance():
    novelty, task = novelty_of(np.random.default_rng(0).lognormal(size=(100, 3)))
    older = Novelty({name: content for name, content in novelty.files.items() if name != SPACING})
    np.testing.assert_allclose(older.detect(task.train.inputs).scores, np.log(0.05))
    assert novelty.detect(task.train.inputs).scores.std() > 0.01


def test_a_cross_validated_flow_is_not_its_neighbours_nearest():
    # One flow lies far beyond a tight cluster, with a partner. Without the flow, that partner is alone.
    values = np.vstack([np.random.default_rng(0).normal(1, 0.01, (98, 3)), [[3000] * 3, [3100] * 3]])
    novelty, task = novelty_of(values)
    older = Novelty({name: content for name, content in novelty.files.items() if name != SPACING})
    with_spacing, plain = (each.cross_scores(task, 1, Progress())[-1] for each in (novelty, older))
    assert with_spacing < plain
