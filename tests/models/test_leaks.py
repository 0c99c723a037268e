"""Nothing about test rows, withheld classes or generated rows reaches a place where it would flatter a model."""

import io
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from ml.detectors.contract import out_of_fold
from ml.detectors.novelty import Novelty
from ml.detectors.onnx_network import WEIGHTS
from ml.models.false_alarm_budget import cross_validates
from ml.preparation.encoding import hash_values, to_values
from ml.preparation.splits import split_examples
from ml.preparation.task import make_task
from ml.preparation.windows import ABSENT
from ml.runtime.progress import Progress
from ml.training import fit_model, prepare_task
from tests.models.generated import WINDOWED, examples_of, labelled, plain_flows, quick, timed_flows


def altered(flows, rows):
    """The flows with other values, in every feature, in the given rows."""
    frame = flows.to_pandas()
    for name in frame.columns[frame.columns.str.startswith("table:")]:
        wild = np.random.default_rng(0).lognormal(12, 2, len(rows))
        frame.loc[rows, name] = "gopher" if name == "table:service" else wild
    return pa.Table.from_pandas(frame, flows.schema)


def fit(flows, options):
    examples = examples_of(flows)
    split = split_examples(examples, options)
    return fit_model(examples, split, "generated", options, Progress()), split


def fitted(model):
    """Every fitted value. ONNX graphs hold the same weights under generated names, so they are left out."""
    state = model.manifest.model_dump(exclude={"created", "data_hash"})
    for detector in model.detectors:
        if WEIGHTS in detector.files:
            state[detector.pathway] = [
                array.tobytes() for array in np.load(io.BytesIO(detector.files[WEIGHTS])).values()
            ]
        else:
            state[detector.pathway] = detector.files
    arrays = (
        model.calibration.benign,
        model.benign,
        model.background,
        model.trained_on,
        model.distribution.known.points,
    )
    return state | {"arrays": [array.tobytes() for array in arrays]}


@pytest.mark.parametrize(("selector", "balancer"), [("forest", "smote"), ("imoa", "none")])
def test_test_rows_change_no_scaling_selection_balancing_or_threshold(selector, balancer):
    flows, options = plain_flows(), quick("trees", selector=selector, balancer=balancer, keep=3)
    model, split = fit(flows, options)
    assert fitted(fit(altered(flows, split.test), options)[0]) == fitted(model)


@pytest.mark.parametrize("recipe", ["fused", pytest.param("hybrid", marks=pytest.mark.long)])
def test_the_same_seed_gives_the_same_network_whatever_the_test_rows_hold(trained, recipe):
    first = trained(recipe)
    assert fitted(fit(altered(plain_flows(), first.test_rows), quick(recipe))[0]) == fitted(first.model)


def test_training_rows_and_the_seed_do_change_the_model(trained):
    model, split = fit(plain_flows(), quick("trees"))
    assert fitted(model) == fitted(trained("trees").model)
    assert fitted(fit(altered(plain_flows(), split.train[:1]), quick("trees"))[0])["trees"] != fitted(model)["trees"]
    assert fitted(fit(plain_flows(), quick("trees", seed=1))[0])["trees"] != fitted(model)["trees"]


def test_a_withheld_class_changes_no_fitted_value():
    flows, options = plain_flows(), quick("trees", withhold=["scan"], selector="forest", balancer="smote")
    model, split = fit(flows, options)
    scans = np.flatnonzero(flows["label"].to_numpy() == "scan")
    assert set(scans) <= set(split.test)
    assert "scan" not in model.manifest.classes
    assert fitted(fit(altered(flows, scans), options)[0]) == fitted(model)


def test_a_flow_is_cross_validated_by_a_detector_that_saw_neither_it_nor_a_duplicate():
    examples = examples_of(pa.concat_tables([plain_flows(300)] * 2))
    task = make_task(examples, split_examples(examples, quick("fused")), 0)

    def seen(rest, inputs):
        return np.isin(hash_values(inputs), hash_values(rest.train.inputs))

    assert not out_of_fold(task, 5, Progress(), seen).any()
    novelty = Novelty.fit(task, 1, Progress())
    left_out, learnt = novelty.cross_scores(task, 1, Progress()), novelty.detect(task.train.inputs).scores
    assert (left_out > learnt + 0.1)[task.train.targets == 0].all()


@pytest.mark.parametrize("choices", [{"split_by": "time"}, {"balancer": "smote"}, {"without": ["cross-validation"]}])
def test_drift_and_generated_rows_are_never_cross_validated(choices):
    examples = examples_of(plain_flows(300))
    task = make_task(examples, split_examples(examples, quick("fused")), 0)
    assert cross_validates(task, quick("fused"))
    assert not cross_validates(task, quick("fused", **choices))


def test_generated_rows_stay_in_training():
    examples, options = examples_of(plain_flows()), quick("trees", balancer="smote")
    split = split_examples(examples, options)
    task, _ = prepare_task(examples, split, options, Progress())
    real = make_task(examples, split, options.seed)
    assert len(task.train.targets) > len(split.train)
    np.testing.assert_array_equal(task.validation.values, real.validation.values)

    # Generated rows that claim to be benign would be the ones to reach the benign sample.
    targets = task.train.targets.copy()
    targets[len(split.train) + 1 :: 2] = 0
    task.train = replace(task.train, targets=targets)
    model = fit_model(examples, split, "generated", options, Progress(), task=task)
    assert set(model.trained_on) == set(hash_values(real.train.values))
    assert set(hash_values(model.benign)) <= set(hash_values(real.train.values[real.train.targets == 0]))
    assert len(model.calibration.benign) == (real.validation.targets == 0).sum()


@pytest.mark.parametrize("split_by", ["class", "time"])
def test_no_window_crosses_a_split(split_by):
    examples = examples_of(timed_flows())
    split = split_examples(examples, quick("sequence", split_by=split_by))
    task = make_task(examples, split, 0, windowed=True)
    for part, rows in ((task.train, split.train), (task.validation, split.validation)):
        seen = part.windows.pool[part.windows.earlier[part.windows.earlier != ABSENT]]
        assert len(seen)
        assert set(hash_values(seen)) <= set(hash_values(to_values(task.features, examples.inputs.take(rows))))


def test_test_rows_change_no_balanced_window():
    def windows(flows):
        examples = examples_of(flows)
        split = split_examples(examples, WINDOWED)
        task, _ = prepare_task(examples, split, WINDOWED, Progress())
        return split, [part.windows.stacked(part.inputs) for part in (task.train, task.validation)]

    flows = timed_flows()
    labels = np.where(np.arange(flows.num_rows) % 100 == 50, "rare", flows["label"].to_numpy())
    flows = flows.drop_columns(["label", "group"])
    flows = labelled(dict(zip(flows.column_names, flows.columns, strict=True)), labels)
    split, stacks = windows(flows)
    assert len(stacks[0]) > len(split.train)
    np.testing.assert_equal(windows(altered(flows, split.test))[1], stacks)


def test_times_addresses_source_ports_and_labels_are_never_inputs():
    flows = timed_flows(200).append_column("table:Label", pa.array(np.arange(200.0)))
    assert examples_of(flows).inputs.column_names == ["table:size", "table:noise"]
