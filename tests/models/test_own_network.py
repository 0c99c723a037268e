"""The fused recipe on unseen attacks, a model on another network, and a baseline of one site."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from scipy.spatial.distance import cdist

from ml.detectors.neighbours import Neighbours
from ml.detectors.ranks import Ranks
from ml.errors import InputError
from ml.explain.flow import explain
from ml.models.archive import load_model, save_model
from ml.models.calibration import split_budget
from ml.models.model import FlowScores
from ml.models.train_options import TrainOptions
from ml.training import train
from tests.models.generated import Stream, plain_flows

SERVICES = {53: ("10.0.0.53", 80), 443: ("10.0.0.80", 4000), 5432: ("10.0.0.54", 900)}


def site(count=1500, seed=0, **changes):
    """Unlabelled flows of six hosts. All use DNS and the web, and only the first uses the database."""
    random = np.random.default_rng(seed)
    hosts = random.integers(1, 7, count)
    ports = np.where(hosts == 1, random.choice(list(SERVICES), count), random.choice([53, 443], count))
    servers, sizes = zip(*map(SERVICES.get, ports), strict=True)
    columns = {
        "time": pa.array((1_700_000_000 + np.cumsum(random.exponential(20, count))) * 1e6).cast(pa.int64(), safe=False),
        "src_ip": [f"10.0.1.{host}" for host in hosts],
        "dst_ip": list(servers),
        "dst_port": pa.array(ports, pa.int32()),
        "protocol": pa.array(np.full(count, 6), pa.int32()),
        "duration": random.lognormal(0, 0.5, count),
        **{f"{side}_packets": random.integers(4, 12, count) for side in ("src", "dst")},
        **{f"{side}_bytes": (sizes * random.lognormal(0, 0.4, count)).astype(int) for side in ("src", "dst")},
    }
    columns["time"] = columns["time"].cast(pa.timestamp("us", "UTC"))
    return pa.table(
        columns | {name: pa.array(values).cast(pa.table(columns)[name].type) for name, values in changes.items()}
    )


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    trained, path = (
        train(Stream(site()), "site", TrainOptions(recipe="site-baseline")),
        tmp_path_factory.mktemp("b") / "m",
    )
    save_model(trained.model, trained.report, path)
    return load_model(path)


def alerting(model, flows):
    return model.score(flows)["alert"].to_numpy().mean()


def test_the_search_finds_nearly_the_true_nearest_flows():
    random = np.random.default_rng(0)
    points, flows = random.normal(size=(3000, 4)).astype(np.float32), random.normal(size=(300, 4))
    exact, found = np.sort(cdist(flows, points))[:, :3].mean(axis=1), Neighbours.among(points, 0).distances(flows)
    assert (found >= exact - 1e-6).all()
    assert (found / exact).mean() < 1.05


def test_fused_calls_a_flow_unlike_any_class_unknown(trained):
    flows = plain_flows(300, seed=3)
    benign = flows.filter(pc.equal(flows["label"], "benign"))
    odd = benign.set_column(
        benign.column_names.index("table:noise"), "table:noise", pc.multiply(benign["table:noise"], -1e6)
    )
    decisions = trained("fused").model.score(odd).to_pandas()
    assert decisions["pathway"].str.contains("novelty").all()
    assert (decisions["family"] == "unknown").mean() > 0.8


def test_an_unknown_flow_has_the_family_that_it_is_most_like():
    chances = np.array([[0.9, 0.03, 0.07], [0, 0, 0]])
    found = FlowScores(["novelty"], ["benign", "flood", "scan"], np.zeros((2, 1)), np.array([[0.9], [0.1]]), chances)
    assert found.decisions()["family"].to_pylist() == ["unknown", "benign"]
    assert found.nearest_families().to_pylist() == ["scan", None]


def test_fused_sets_thresholds_on_every_benign_flow_but_the_tested_and_keeps_its_budget(trained):
    fused, later = trained("fused"), plain_flows(8000, seed=5)
    benign = plain_flows()["label"].to_numpy() == "benign"
    assert len(fused.model.calibration.benign) == benign.sum() - benign[fused.test_rows].sum()
    assert 0.001 < alerting(fused.model, later.filter(pc.equal(later["label"], "benign"))) < 0.013


def test_fused_is_reported_beside_the_same_trees_as_the_trees_recipe_trains(trained):
    assert trained("fused").report.baseline == trained("trees").report.evaluation


def test_the_agreement_combines_only_the_first_classifier(trained):
    model = trained("fused").model
    assert [model.pathways[at] for at in model.detectors[-1].members] == ["trees", "novelty"]


def test_in_ranks_a_step_off_a_common_value_is_longer_than_one_through_a_thin_tail():
    benign = np.float32([*np.zeros(900), *np.linspace(1, 5, 100)])[:, None]
    common, beside, near, far, beyond = Ranks.among(benign).of(np.float32([[0], [0.05], [2], [5], [9]]))[:, 0]
    assert beside - common > 4 * (far - near)
    assert beyond - far == pytest.approx(4, abs=0.05)


@pytest.mark.parametrize(("margin", "grows"), [(9, False), (2.9, True)])
def test_the_first_pathway_takes_more_of_the_budget_only_when_known_attacks_need_it(margin, grows):
    random = np.random.default_rng(0)
    benign, attacks = random.normal(size=(20_000, 2)), random.normal([margin, 0], 0.2, (1000, 2))
    assert (split_budget(benign, attacks, [0.1, 0.9], 0.01)[0] > 0.11) == grows


def test_a_model_says_when_traffic_is_unlike_its_training_flows(trained):
    flows, (home, away) = plain_flows(400, seed=4), (trained("trees").model.scorer() for _ in range(2))
    home.score(flows)
    away.score(flows.set_column(0, "table:size", pc.multiply(flows["table:size"], 1e4)))
    assert home.warning is None
    assert "out of its depth" in away.warning


def test_a_baseline_keeps_its_budget_on_later_traffic(baseline):
    assert alerting(baseline, site(2000, seed=1)) < 0.025


def test_a_baseline_knows_which_host_uses_which_service(baseline):
    later = site(600, seed=2)
    database = later.filter(pc.equal(later["dst_port"], 5432))
    stranger = database.set_column(1, "src_ip", pa.repeat("10.0.1.2", database.num_rows))
    assert alerting(baseline, database) < 0.2
    assert alerting(baseline, stranger) == 1
    reasons = explain(baseline, stranger.slice(0, 1), "shap", {})["features"][:2]
    assert {each["name"]: each["shown"] for each in reasons} == {
        "new_service_for_host": "yes",
        "new_inside_peer": "yes",
    }


def test_a_scan_in_what_a_baseline_learns_from_stays_abnormal():
    zeros, ports = np.zeros(60), np.arange(1, 61)
    quiet = dict.fromkeys(("duration", "dst_packets", "src_bytes", "dst_bytes"), zeros)
    start = 1_700_000_100_000_000 + ports * 1000
    scan = site(
        60,
        time=start,
        src_ip=["10.0.1.9"] * 60,
        dst_ip=["10.0.0.80"] * 60,
        dst_port=ports,
        src_packets=zeros + 1,
        **quiet,
    )
    model = train(Stream(pa.concat_tables([site(), scan])), "site", TrainOptions(recipe="site-baseline")).model
    assert 1480 < sum(model.manifest.split.values()) <= 1500
    assert alerting(model, scan) == 1


def test_a_few_attack_flows_that_no_behaviour_claims_are_not_learnt_as_normal():
    def leak(count):
        changes = {"src_ip": ["10.0.1.3"] * count, "dst_ip": ["203.0.113.9"] * count, "dst_port": [8081] * count}
        return site(count, seed=count, src_bytes=[5_000_000] * count, **changes)

    flows = pa.concat_tables([site(), leak(7)]).sort_by("time")
    model = train(Stream(flows), "site", TrainOptions(recipe="site-baseline")).model
    assert alerting(model, leak(50)) == 1
    assert alerting(model, site(2000, seed=1)) < 0.025


def test_a_host_baseline_refuses_flows_without_hosts(baseline):
    with pytest.raises(InputError, match="no src_ip"):
        baseline.score(site(5).drop_columns("src_ip"))
