import numpy as np
import pytest

from ml.models.calibration import OVERSPEND, RISK, THRESHOLD, Calibration


def test_pathways_share_one_budget_in_proportion():
    benign = np.random.default_rng(0).normal(size=(100_000, 2))
    fired = Calibration.within(benign, [0.75, 0.25], 0.02).scores(benign) >= THRESHOLD
    assert 0.0195 < fired.any(axis=1).mean() <= 0.02
    assert fired[:, 0].sum() / fired[:, 1].sum() == pytest.approx(3, rel=0.05)


def test_at_the_least_risk_the_budget_holds_on_new_flows_for_almost_every_validation_part():
    random = np.random.default_rng(0)
    # Scores are uniform, so the share of all benign flows above a threshold is known exactly.
    rates = [
        1 - Calibration.within(random.random((4000, 1)) * 100, [1.0], 0.01, RISK).thresholds[0] / 100
        for _ in range(400)
    ]
    assert np.mean(np.array(rates) > 0.01) < 0.025
    assert np.mean(rates) > 0.006


@pytest.mark.parametrize(("flows", "least_spent"), [(1000, 0.004), (4700, 0.0088), (20_000, 0.0095)])
def test_thresholds_spend_the_budget_where_there_are_flows_enough_not_to_overspend(flows, least_spent):
    random = np.random.default_rng(0)
    limits = [Calibration.within(random.random((flows, 1)) * 100, [1.0], 0.01).thresholds[0] for _ in range(200)]
    rates = 1 - np.array(limits) / 100
    assert np.mean(rates > 0.01 * OVERSPEND) < 0.03
    assert least_spent < rates.mean() < 0.0101


def test_tied_benign_scores_do_not_break_the_budget():
    benign = np.repeat([0.0, 1.0], [900, 100])[:, None]
    assert (Calibration.within(benign, [1.0], 0.01).scores(benign) < THRESHOLD).all()


def test_scores_keep_ranking_beyond_every_benign_flow():
    calibration = Calibration.within(np.random.default_rng(0).normal(size=(1000, 1)), [1.0], 0.01)
    scores = calibration.scores(np.linspace(-2, 30, 50)[:, None])[:, 0]
    assert (np.diff(scores) > 0).all()
    assert 0 <= scores[0] < THRESHOLD < scores[-1] < 1
