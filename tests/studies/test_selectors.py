import numpy as np
import pytest

from ml.runtime.progress import Progress
from ml.selection import SELECTORS, fitness, imoa, select
from ml.selection.collinearity import inflation_factors, without_collinear
from tests.models.generated import labelled
from tests.studies.small import task_of

SEARCHES = [name for name in SELECTORS if name != "forest"]


@pytest.fixture(scope="module")
def task():
    """`size` and `gap` tell the classes apart, `copy` repeats `size`, and the rest is noise."""
    random = np.random.default_rng(0)
    labels = random.choice(["benign", "flood", "scan"], 900)
    size, gap = (random.lognormal(3 + 4 * (labels == name), 0.4) for name in ("flood", "scan"))
    noise = {f"table:noise {index}": random.lognormal(2, 1, 900) for index in range(16)}
    return task_of(labelled({"table:size": size, "table:copy": size * 2, "table:gap": gap, **noise}, labels))


@pytest.fixture(scope="module")
def selections(task):
    return {name: select(name, task, 6, Progress()) for name in SELECTORS}


@pytest.mark.parametrize("name", SELECTORS)
def test_a_selector_keeps_the_telling_features_within_its_limit(selections, name):
    kept = selections[name].kept
    assert "table:gap" in kept and {"table:size", "table:copy"} & set(kept)
    assert len(kept) <= 6
    assert set(selections[name].vif) == set(kept)


@pytest.mark.parametrize("name", SEARCHES)
def test_a_search_spends_the_whole_budget_improves_and_drops_the_copy(selections, name):
    curve = selections[name].convergence
    assert len(curve) == fitness.ITERATIONS
    assert curve == sorted(curve) and curve[-1] > curve[0]
    assert not {"table:size", "table:copy"} <= set(selections[name].kept)


@pytest.mark.parametrize("name", SEARCHES)
def test_a_seed_repeats_a_search(task, selections, name):
    again = select(name, task, 6, Progress())
    assert (again.kept, again.convergence) == (selections[name].kept, selections[name].convergence)


@pytest.mark.parametrize("name", SEARCHES)
def test_a_search_copes_with_one_feature(task, name):
    assert select(name, task.keeping(["table:gap"]), 64, Progress()).kept == ["table:gap"]


def test_fitness_charges_for_redundancy_size_and_breaking_the_limit(task):
    score, columns = fitness.Fitness(task, 6, Progress()), [feature.column for feature in task.features]

    def of(*names):
        return score(np.isin(columns, [f"table:{name}" for name in names]) * 1.0)

    assert of("size", "gap") > of("size", "gap", "copy") > of("size") > of("noise 1") > of()
    assert score(np.ones(len(columns))) < 0


@pytest.mark.parametrize(
    "behaviour", ["follow_season", "avoid_obstacle", "seek_shade", "seek_food", "follow_group", "mate", "flee_predator"]
)
def test_every_millipede_behaviour_moves_the_colony(task, monkeypatch, behaviour):
    moves, original = [], getattr(imoa.Colony, behaviour)

    def watched(colony, positions, *arguments):
        moved = original(colony, positions, *arguments)
        moves.append(not np.array_equal(moved, positions))
        return moved

    monkeypatch.setattr(imoa.Colony, behaviour, watched)
    imoa.choose(task, 6, Progress())
    assert any(moves)


def test_vif_matches_a_regression_and_finds_the_copy(task):
    columns = ["table:size", "table:gap", "table:noise 0"]
    inputs = task.keeping(columns).train.inputs.astype(float)
    others = np.c_[inputs[:, 1:], np.ones(len(inputs))]
    residual = np.linalg.lstsq(others, inputs[:, 0])[1][0]
    expected = inputs[:, 0].var() * len(inputs) / residual
    assert inflation_factors(task, columns)["table:size"] == pytest.approx(expected, rel=1e-3)
    dropped = {feature.column for feature in task.features} - set(without_collinear(task))
    assert dropped in ({"table:size"}, {"table:copy"})
