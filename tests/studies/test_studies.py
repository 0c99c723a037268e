import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ml.errors import InputError
from ml.selection import collinearity
from ml.studies import ablation, cross_domain, trials
from ml.studies.embedding import separation
from ml.studies.options import StudyOptions
from ml.studies.packet_loss import flows_after_loss
from ml.studies.statistics import bootstrap_share, exact_share, paired_t_test
from tests.capture import traffic
from tests.models.generated import examples_of, timed_flows
from tests.studies.small import Log, item, rows, study
from tests.synthetic import cicids_frame


def test_compare_tests_every_flow_once_and_pairs_the_folds(flows, tmp_path):
    log = Log()
    result = study("compare", flows, tmp_path, progress=log, recipes=["trees"], baselines=["random-forest", "adaboost"])
    scores = rows(result, "Scores")
    assert list(scores) == ["trees", "random-forest", "adaboost"]
    assert all(row["Accuracy"].value > 0.9 for row in scores.values())
    assert sum(row["Test flows"] for row in rows(result, "Recall by class").values()) == 1200
    gap = scores["adaboost"]["Accuracy"].value - scores["trees"]["Accuracy"].value
    assert rows(result, "Paired differences")["adaboost"]["Accuracy"].value == pytest.approx(gap)
    assert rows(result, "Costs")["trees"]["Training time"] > 0
    assert np.diff(log.shown).min() > -1e-9 and log.shown[-1] > 0.9


def test_network_baselines_learn(flows, tmp_path):
    result = study("compare", flows, tmp_path, recipes=[], baselines=["mlp", "rnn"], folds=1, epochs=5)
    assert all(row["ROC-AUC"].value > 0.9 for row in rows(result, "Scores").values())


def test_an_interrupted_study_keeps_its_folds_but_not_for_other_options_or_flows(flows, tmp_path, monkeypatch):
    fitted, original = [], trials._trial

    def counted(*arguments):
        fitted.append(arguments)
        if len(fitted) == 4:
            raise KeyboardInterrupt
        return original(*arguments)

    def run(path=flows, folder=tmp_path, **choices):
        before = len(fitted)
        result = study("ablation", path, folder, balancer="smote", **choices)
        return rows(result, "Scores"), len(fitted) - before

    monkeypatch.setattr(trials, "_trial", counted)
    with pytest.raises(KeyboardInterrupt):
        run()
    resumed, count = run()
    assert count == 1
    assert run(folder=tmp_path / "fresh") == (resumed, 4)
    assert run(false_alarms=0.02)[1] == 4
    pd.read_csv(flows)[1:].to_csv(tmp_path / flows.name, index=False)
    assert run(tmp_path / flows.name)[1] == 4


def test_a_stepwise_ablation_adds_the_papers_parts_in_order():
    removals = ablation._removals(StudyOptions(recipe="ensemble", steps="stepwise"))
    assert list(removals) == ["bare", "adding gate", "adding attention", "adding selector", "adding balancer"]
    assert removals["adding attention"] == ["selector", "balancer"] and removals["adding balancer"] == []


def test_selection_reports_convergence_and_holds_selectors_to_one_limit(flows, tmp_path):
    result = study("selection", flows, tmp_path, selectors=["imoa", "forest"], keep=4, folds=1)
    assert all(row["Features kept"].value <= 4 for row in rows(result, "Selections").values())
    assert [series.name for series in item(result, "Convergence").series] == ["imoa"]
    assert rows(result, "Scores")["imoa"]["Accuracy"].value > 0.9


def test_balancing_counts_only_real_test_flows_and_plots_both_kinds(flows, tmp_path):
    result = study("balancing", flows, tmp_path, balancers=["smote"])
    assert rows(result, "Recall of each rare class")["FTP-Patator"]["Test flows"] == 30
    real, made = item(result, "Real and generated flows: smote").series[:2]
    assert (real.name, made.name) == ("FTP-Patator", "FTP-Patator, generated")
    assert 0 < len(real.x) < 15 and made.x and made.crosses


@pytest.mark.long
def test_unseen_tests_every_withheld_flow_and_shows_all_of_hybrid(flows, tmp_path, monkeypatch):
    # Collinear features would have both networks trained again, which a later test checks with trees.
    monkeypatch.setattr(collinearity, "HIGH", np.inf)
    choices = {"recipe": "hybrid", "selector": "imoa", "keep": 4, "epochs": 2}
    result = study("unseen", flows, tmp_path, withhold=["ftp-patator"], **choices)
    detected = rows(result, "Detection of withheld classes")["FTP-Patator"]
    assert detected["Flows"] == 30 and detected["Separation"] > 0
    assert {"Isolation Forest", "Local Outlier Factor", "Elliptic Envelope", "SGD one-class SVM"} < set(
        rows(result, "Against the baselines")
    )
    swept = [row["Benign flagged"] for row in rows(result, "Threshold sweep").values()]
    assert len(swept) == 12 and swept == sorted(swept, reverse=True) and swept[0] > swept[-1]
    curves = [series.name.split(" (")[0] for series in item(result, "ROC of each component").series]
    assert curves == ["classifier", "autoencoder", "normalised maximum"]
    assert sum(series.x[0] for series in item(result, "Which pathway fired").series) == pytest.approx(1)
    assert item(result, "Reconstruction error by feature").labels
    assert "hidden layer" in item(result, "Withheld classes in t-SNE").note


def test_unseen_withholds_each_class_in_turn(flows, tmp_path):
    counts = pd.read_csv(flows)["Label"].value_counts().drop("BENIGN").to_dict()
    detected = rows(study("unseen", flows, tmp_path), "Detection of withheld classes")
    assert {name: row["Flows"] for name, row in detected.items()} == counts


def test_unseen_withholds_the_best_separated_and_reruns_without_collinear_features(flows, tmp_path):
    result = study("unseen", flows, tmp_path, choose="separation")
    scores = rows(result, "Separation scores")
    withheld = [name for name, row in scores.items() if row["Withheld"] == "yes"]
    assert withheld == sorted(scores, key=lambda name: -scores[name]["Score"])[:2]
    assert set(rows(result, "Detection of withheld classes")) == {*withheld, "all withheld"}
    assert "without high-VIF features" in rows(result, "Against the baselines")


def test_adapting_recovers_what_another_network_loses(flows, tmp_path):
    other = cicids_frame(1000, seed=1)
    other["Label"] = other["Label"].replace({"BENIGN": "DoS Hulk", "DoS Hulk": "BENIGN"})
    other.to_csv(tmp_path / "other.csv", index=False)
    result = study("cross-domain", flows, tmp_path, {"target": tmp_path / "other.csv"}, adapt=400)
    scores = rows(result, "Scores")
    assert scores["untouched"]["Accuracy"] < 0.5 < 0.9 < scores["target flows alone"]["Accuracy"]
    assert len({row["Test flows"] for name, row in scores.items() if name != "source, on itself"}) == 1
    assert "DoS/DDoS" in rows(result, "Recall by class")
    assert len(item(result, "SHAP").series) == len(item(result, "LIME").series) == 3


def test_joined_sources_share_no_window_and_have_times_only_if_both_do():
    timed, untimed = examples_of(timed_flows(50)), examples_of(timed_flows(50).drop_columns("time"))
    hosts = cross_domain._joined(timed, timed).places["host"]
    assert not set(hosts[:50]) & set(hosts[50:])
    assert np.isnan(cross_domain._joined(timed, untimed).places["end"]).all()


@pytest.fixture
def capture(tmp_path):
    frames = [
        frame for port in range(40_000, 40_040) for frame in (*traffic.connection(port), traffic.datagram(9, port))
    ]
    (tmp_path / "web.pcap").write_bytes(traffic.pcap(traffic.timed(frames)))
    return tmp_path / "web.pcap"


def test_packets_are_lost_at_the_rate_asked_and_only_of_the_protocol_asked(capture):
    def packets(loss, **only):
        table = pd.concat(batch.to_pandas() for batch in flows_after_loss(capture, loss, 0, pieces=False, **only))
        return (table["src_packets"] + table["dst_packets"]).groupby(table["protocol"]).sum().to_dict()

    assert packets(0) == {6: 320, 17: 40}
    assert sum(packets(0.5).values()) == pytest.approx(180, abs=30)
    assert packets(1, only_udp=True) == {6: 320}


@pytest.mark.parametrize("features", ["core", "native"])
def test_packet_loss_scores_a_capture_at_every_rate(flows, capture, tmp_path, features):
    result = study("packet-loss", flows, tmp_path, {"benign": capture}, features=features)
    metered = rows(result, "Flows metered")["web.pcap"]
    assert metered["0% lost"] == 80 and metered["70% lost"] < 80
    assert list(rows(result, "Flows flagged")) == ["False alarms"]
    assert all(0 <= share <= 1 for share in item(result, "False alarms").series[0].y)


@pytest.mark.parametrize(
    ("name", "choices", "sentence"),
    [
        ("compare", {"recipes": ["trees"]}, "at least two"),
        ("ablation", {}, "no part to leave out"),
        ("ablation", {"parts": ["gate"]}, "has no gate"),
        ("unseen", {"withhold": ["Nothing"]}, "no attack class 'Nothing'"),
        ("cross-domain", {}, "needs one target"),
        ("packet-loss", {}, "needs a benign capture"),
    ],
)
def test_a_study_that_cannot_run_says_why(flows, tmp_path, name, choices, sentence):
    with pytest.raises(InputError, match=sentence):
        study(name, flows, tmp_path, **choices)


def test_a_table_is_refused_as_a_capture_and_a_source_as_its_own_target(flows, tmp_path):
    with pytest.raises(InputError, match="pcap or pcapng"):
        study("packet-loss", flows, tmp_path, {"attack": flows})
    with pytest.raises(InputError, match="different target"):
        study("cross-domain", flows, tmp_path, {"target": flows})


def test_intervals_and_tests_agree_with_known_values():
    assert exact_share(11, 11).low == pytest.approx(0.025 ** (1 / 11))
    # The hybrid paper's Infiltration class: 22 of 36, with a bootstrap interval from 44.4% to 75.0%.
    interval = bootstrap_share(22, 36, 0)
    assert (interval.low, interval.high) == pytest.approx((0.444, 0.75), abs=0.03)
    ours, theirs = [0.9, 0.92, 0.95], [0.88, 0.91, 0.9]
    assert paired_t_test(ours, theirs)[1] == pytest.approx(stats.ttest_rel(ours, theirs).pvalue)
    assert paired_t_test(ours, ours)[1] is None


def test_separation_is_distance_to_the_nearest_class_over_spread():
    points = np.array([[1.0, 1.0], [1.0, -1.0]])
    known = [np.array([[0.0, 1.0]]), np.array([[-1.0, 0.0]])]
    assert separation(points, known) == pytest.approx(1 / (1 - np.sqrt(0.5)))
