"""The compiled parts of scoring give what plain NumPy gives."""

import threading
from functools import partial

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ml.detectors.neighbours import Neighbours
from ml.detectors.schedule import TrainingConfig, TunedSchedule
from ml.detectors.tail_probability import Rarity
from ml.runtime.threads import MAX_THREADS, run_in_threads


@given(st.integers(1, 70), st.integers(1, 9), st.integers(0, 11), st.integers(1, 4), st.integers(1, 5))
def test_a_distance_is_to_the_nearest_points_of_the_nearest_cell(size, width, flows, nearest, cells):
    random = np.random.default_rng([size, width, flows])
    points, centres, flows = (random.normal(size=(count, width)).astype("f4") for count in (size * cells, cells, flows))
    known = Neighbours(points, centres, random.permutation(len(points)).reshape(cells, size))
    homes = np.linalg.norm(flows[:, None] - centres, axis=2).argmin(axis=1)
    expected = np.sort(np.linalg.norm(flows[:, None] - points[known.cells[homes]], axis=2))[:, :nearest].mean(axis=1)
    np.testing.assert_allclose(known.distances(flows, nearest=nearest), expected, rtol=1e-5)


def test_a_flow_that_is_known_lies_at_no_distance_however_large_its_values():
    points = np.random.default_rng(0).normal(12, 0.01, (500, 70)).astype("f4")
    known = Neighbours.among(points, 0)
    assert np.median(known.distances(known.points, nearest=1)) == 0
    assert known.distances(known.points, nearest=1, known=True).min() > 0.05


def test_flows_of_another_width_are_refused_before_memory_is_read():
    known = Neighbours(np.zeros((4, 3), "f4"), np.zeros((1, 3), "f4"), np.arange(4)[None])
    with pytest.raises(ValueError, match="wide"):
        known.distances(np.zeros((1, 2)))


@given(st.integers(1, 600), st.integers(0, 600))
def test_rarity_is_linear_between_benign_scores_and_keeps_growing_past_them(benign, flows):
    random = np.random.default_rng([benign, flows])
    benign, raw = random.normal(size=benign).round(2), random.normal(0, 2, flows).round(3)
    levels = np.unique(benign)
    rarities = [-np.log((benign >= level).sum() / (len(benign) + 1)) for level in levels]
    expected = np.interp(raw, levels, rarities) + 2 * np.maximum(raw - levels[-1], 0)
    np.testing.assert_allclose(Rarity(benign[:, None]).of(raw[:, None])[:, 0], expected)


def test_threads_keep_results_in_order_and_take_only_a_few_calls_ahead(monkeypatch):
    monkeypatch.setattr(pa, "cpu_count", lambda: 64)
    drawn, second_done = [], threading.Event()

    def work(number):
        assert number or second_done.wait(60)
        second_done.set()
        return number

    for number, result in enumerate(run_in_threads(drawn.append(n) or partial(work, n) for n in range(100))):
        assert result == number
        assert len(drawn) <= number + MAX_THREADS + 1
    assert len(drawn) == 100


def test_a_failure_in_a_thread_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(run_in_threads(partial(divmod, 1, number) for number in range(5, -5, -1)))


def test_an_epoch_passes_over_every_row_and_then_favours_the_hard_ones():
    schedule = TunedSchedule(TrainingConfig(0.01, epochs=10, correction=0.3), rows=10_000, most_epochs=60, seed=0)
    assert set(schedule.draw()[0].flat) == set(range(10_000))
    schedule.losses[100:] = 1e-4
    rows, weights = schedule.draw()
    counts = np.bincount(rows.flat, minlength=10_000)
    assert counts[:100].min() > 30 > 1 >= counts[100:].max()
    assert counts[100:].mean() > 0.3
    assert weights[rows < 100].max() < weights[rows >= 100].min()


@pytest.mark.parametrize(("rows", "most", "epochs"), [(50_000, 60, 10), (50_000, 3, 3), (300, 60, 38), (10**7, 60, 30)])
def test_the_rate_falls_to_nothing_over_the_planned_epochs(rows, most, epochs):
    schedule = TunedSchedule(TrainingConfig(0.01, epochs=10), rows, most, seed=0)
    rates = [schedule.rate(step) for step in range(schedule.epochs * schedule.steps)]
    assert schedule.epochs == epochs
    assert 0 < rates[-1] < max(rates) / 100 < 1e-4
