"""Mixing a recipe's parts, and training data that is odd or unusable."""

import numpy as np
import pyarrow as pa
import pytest
from pydantic import ValidationError

from ml.detectors import DETECTORS, detector_class
from ml.errors import InputError
from ml.models.train_options import TrainOptions
from ml.preparation.splits import split_examples
from ml.preparation.task import make_task
from ml.runtime.progress import Progress
from ml.training import assess_examples, train
from tests.models.generated import DECISIVE, Stream, examples_of, labelled, plain_flows, quick, timed_flows

FLOWS = plain_flows(600)


def relabelled(labels):
    return labelled({name: FLOWS[name] for name in FLOWS.column_names[:-2]}, np.array(labels))


def test_choices_replace_the_recipes_own():
    plan = TrainOptions(recipe="ensemble", selector="none", balancer="smote", detectors=["trees", "autoencoder"]).plan
    assert (plan.selector, plan.balancer, plan.shares) == (None, "smote", {"trees": 0.85, "autoencoder": 0.15})
    plan = TrainOptions(recipe="hybrid", without=["autoencoder", "selector"]).plan
    assert (plan.selector, plan.shares) == (None, {"cnn-gru": 1.0})


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"recipe": "magic"}, "choose from fused"),
        ({"balancer": "magic"}, "choose from smote"),
        ({"detectors": ["trees", "magic"]}, "choose from agreement"),
        ({"recipe": "hybrid", "without": ["gate"]}, "no gate to leave out; it has autoencoder"),
        ({"recipe": "fused", "training": "published"}, "needs a network from a paper; choose one of .* hybrid"),
        ({"recipe": "hybrid", "detectors": ["trees"], "training": "published"}, "needs a network from a paper"),
    ],
)
def test_unknown_choices_are_refused(choices, message):
    with pytest.raises(ValidationError, match=message):
        TrainOptions(**choices)


@pytest.mark.parametrize("name", [name for name, listing in DETECTORS.items() if listing.parts])
def test_every_removable_part_makes_a_smaller_network(name):
    def size(*without):
        task.without = frozenset(without)
        network = detector_class(name).design(task).network
        return network.count_params() * np.prod(network.input.shape[1:])

    from ml.detectors import keras_training

    keras_training.set_seed(0)
    examples = examples_of(timed_flows(300))
    task = make_task(examples, split_examples(examples, TrainOptions()), 0, windowed=True)
    whole = size()
    assert all(size(part) < whole for part in DETECTORS[name].parts)


def test_named_columns_replace_the_selector():
    options = TrainOptions(recipe="hybrid", detectors=["trees"], columns=["gap", "table:size", "constant"])
    result = train(Stream(FLOWS), "generated", options)
    assert result.model.columns == ["table:gap", "table:size"]
    assert result.report.selection is None
    assert result.report.baseline is not None


def test_progress_rises_to_the_end_through_every_stage():
    class Watched(Progress):
        def show(self, done):
            shown.append((self.name, done))

    shown = []
    result = train(Stream(FLOWS), "generated", quick("trees", selector="forest", keep=2, balancer="smote"), Watched())
    stages, done = zip(*shown, strict=True)
    assert set(result.model.columns) == DECISIVE
    assert {"Selecting features", "Balancing classes", "Training the trees", "Training the baseline"} < set(stages)
    assert np.diff(done).min() > -1e-9
    assert done[-1] == pytest.approx(1)


def test_examples_are_assessed_as_flows_are_scored(trained):
    model, rows = trained("trees").model, np.array([5, 3, 400])
    assert assess_examples(model, examples_of(FLOWS), rows).decisions() == model.score(FLOWS.take(rows))


@pytest.mark.parametrize("count", [1, 2])
def test_a_tiny_class_trains_with_a_warning(count):
    flows = relabelled(["tiny"] * count + FLOWS["label"].to_pylist()[count:])
    result = train(Stream(flows), "generated", quick("trees", balancer="smote"))
    assert "tiny" in result.model.manifest.classes
    assert any("tiny (1)" in note for note in result.report.notes)


@pytest.mark.parametrize(
    ("flows", "choices", "message"),
    [
        (FLOWS.drop_columns(["label", "group"]), {}, "None of these flows has a label"),
        (relabelled(["benign"] * 600), {}, "Every labelled flow is benign"),
        (relabelled(["flood"] * 600), {}, "No flow is labelled benign"),
        (relabelled(["benign"] * 5 + ["flood"] * 595), {}, "at least 20 distinct benign flows, not 5"),
        (FLOWS.select(["table:constant", "label", "group"]), {}, "distinct benign flows"),
        (FLOWS, {"withhold": ["worm"]}, "no attack class 'worm'"),
        (FLOWS, {"withhold": ["flood", "scan", "rare"]}, "No attack is left"),
        (FLOWS, {"columns": ["colour"]}, "no feature named 'colour'"),
        (FLOWS, {"columns": ["constant"]}, "same values in all training flows"),
        (FLOWS, {"detectors": ["ensemble"], "without": ["cnn", "lstm", "feed-forward"]}, "at least one of its"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_data_is_refused_with_the_cause(flows, choices, message):
    with pytest.raises(InputError, match=message):
        train(Stream(flows), "generated", quick("trees", **choices))


def test_flows_that_lack_a_models_columns_are_refused(trained):
    with pytest.raises(InputError, match="gap"):
        trained("trees").model.score(FLOWS.drop_columns("table:gap"))
    with pytest.raises(InputError, match="holds text"):
        trained("trees").model.score(FLOWS.drop_columns("table:gap").append_column("table:gap", pa.array(["a"] * 600)))
