"""Training with a paper's own optimizer, rate, batch and stopping rule."""

import numpy as np
import pytest
from pydantic import ValidationError

from ml.detectors import lenet_lstm
from ml.detectors.schedule import PublishedConfig, PublishedSchedule
from ml.preparation.splits import split_examples
from ml.runtime.progress import Progress
from ml.studies.options import StudyOptions
from ml.training import fit_model
from tests.models.generated import examples_of, plain_flows, quick


def fit_one_weight(config, validation, most_epochs=60):
    """Fit y = w x to x = y = 1 from w = 0, under given validation figures. Gives w after each epoch, and the kept w."""
    from ml.detectors import keras_training  # isort: skip
    from keras import Input, Sequential, layers, losses

    network = Sequential([Input((1,)), layers.Dense(1, use_bias=False, kernel_initializer="zeros")])
    ones, weights = np.ones((8, 1), np.float32), []

    def validate():
        weights.append(network.get_weights()[0].item())
        return validation(len(weights))

    spec = keras_training.TrainingSpec(
        network, [(1.0, losses.MeanSquaredError())], config, 8, lambda rows: (ones[rows], [ones[rows]]), validate
    )
    keras_training.train("network", spec, most_epochs, 0, Progress())
    return weights, network.get_weights()[0].item()


def test_sgd_takes_one_step_a_batch_and_keeps_its_last_epoch():
    config = PublishedConfig(0.01, batch=2, epochs=20, momentum=0.9)
    weights, kept = fit_one_weight(config, lambda epoch: {"val_loss": epoch}, most_epochs=3)
    weight = velocity = 0
    for _ in range(3 * 4):
        velocity = 0.9 * velocity - 0.01 * 2 * (weight - 1)
        weight += velocity
    assert len(weights) == 3
    assert kept == pytest.approx(weight, rel=1e-5)


@pytest.mark.parametrize(("monitor", "best"), [("val_f1", 2), ("val_loss", 5)])
def test_early_stopping_keeps_the_best_epoch_by_the_papers_figure(monitor, best):
    config = PublishedConfig(0.01, batch=4, monitor=monitor, patience=3)
    weights, kept = fit_one_weight(config, lambda epoch: {"val_f1": -abs(epoch - 2), "val_loss": abs(epoch - 5)})
    assert len(weights) == best + 3
    assert kept == weights[best - 1]


def test_an_epoch_passes_evenly_over_all_rows_however_many():
    schedule = PublishedSchedule(PublishedConfig(0.01, batch=512), rows=100_000, most_epochs=60, seed=0)
    schedule.losses[:] = np.arange(100_000) < 100
    rows, weights = schedule.draw()
    assert set(np.bincount(rows.flat, minlength=100_000)) == {1, 2}
    assert (weights == 1).all()


def test_the_option_reaches_the_network():
    examples, progress = examples_of(plain_flows(300)), Progress()
    options = quick("lenet-lstm", training="published", epochs=60, without=["lstm"])
    model = fit_model(examples, split_examples(examples, options), "generated", options, progress)
    assert len(progress.history["lenet-lstm"]) == lenet_lstm.PUBLISHED.epochs
    assert model.manifest.options["training"] == "published"


def test_a_study_trains_as_published_only_the_recipes_that_have_a_paper():
    options = StudyOptions(recipes=["hybrid", "trees"], training="published")
    assert [options.train_options(recipe=name).training for name in options.recipes] == ["published", "tuned"]
    with pytest.raises(ValidationError, match="needs a network from a paper"):
        StudyOptions(recipes=["fused", "trees"], training="published")
