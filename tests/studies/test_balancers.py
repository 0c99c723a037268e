from collections import defaultdict
from dataclasses import replace
from graphlib import TopologicalSorter
from itertools import combinations

import numpy as np
import pyarrow as pa
import pytest

from ml.balancing import BALANCERS, balance, generate, igan, wgan_gp
from ml.balancing.generated_rows import MAX_PER_CLASS, rare_classes
from ml.runtime.progress import Progress
from tests.models.generated import labelled
from tests.studies.small import task_of


@pytest.fixture(autouse=True)
def short_training(monkeypatch):
    monkeypatch.setattr(wgan_gp, "STEPS", 100)
    monkeypatch.setattr(igan, "EXTRACTOR_STEPS", 300)
    monkeypatch.setattr(igan, "MAX_STEPS", 300)


@pytest.fixture(scope="module")
def task():
    random = np.random.default_rng(0)
    labels = np.repeat(["benign", "flood", "rare", "single"], [2000, 600, 40, 1])
    rare = labels == "rare"
    columns = {
        "table:size": random.lognormal(3 + 4 * rare, 0.5),
        "table:packets": random.integers(1, 60, len(labels)) * 1.0,
        "table:port": np.where(rare, random.choice([22.0, 2222.0], len(labels)), 80.0),
        "table:service": np.where(rare, random.choice(["ssh", "ftp"], len(labels)), "http"),
        "table:absent": pa.array(random.random(len(labels)), mask=rare),
    }
    return task_of(labelled(columns, labels))


@pytest.mark.parametrize("name", [pytest.param(each, marks=[pytest.mark.long] * ("gan" in each)) for each in BALANCERS])
def test_generated_rows_are_valid_varied_repeatable_and_follow_the_real_ones(task, name):
    balanced, target = balance(name, task, Progress()), task.classes.index("rare")
    ((only, count),) = rare_classes(task.train.targets).items()
    real, made = task.train.values[task.train.targets == target], balanced.train.values[-count:]
    size, packets, port, service, absent = made.T

    assert only == target and (balanced.train.targets[-count:] == target).all()
    assert real[:, 0].min() <= size.min() and size.max() <= real[:, 0].max()
    assert np.log(size).std() > 0.3 * np.log(real[:, 0]).std()
    assert (packets == packets.round()).all() and packets.min() >= 1
    assert set(port) <= {22, 2222} and set(service) <= set(real[:, 3]) and np.isnan(absent).all()
    assert balanced.validation is task.validation
    blind = replace(task, validation=task.validation.take(np.arange(0)))
    np.testing.assert_array_equal(generate(name, blind, Progress()).values, made)
    if BALANCERS[name].undersamples:
        assert np.bincount(balanced.train.targets)[0] == np.bincount(task.train.targets)[0] // 2
    else:
        np.testing.assert_array_equal(balanced.train.values[:-count], task.train.values)


@pytest.mark.parametrize("name", ["wgan-gp", "igan"])
def test_no_weight_of_a_running_step_can_be_read_either_before_or_after_its_update(task, name, monkeypatch):
    from ml.detectors import keras_training  # noqa: F401  isort: skip
    from tensorflow.python.eager.context import collect_graphs

    for module, setting in ((wgan_gp, "STEPS"), (igan, "EXTRACTOR_STEPS"), (igan, "MAX_STEPS")):
        monkeypatch.setattr(module, setting, 1)
        monkeypatch.setattr(module, "REPORT_EVERY", 1)
    with collect_graphs(optimized=True) as graphs:
        generate(name, task, Progress())
    orders = [order for graph in graphs for order in updates_in_order(graph)]
    assert len(orders) > 100 and all(orders)


def updates_in_order(graph):
    """For each update of a variable and each other use of it, whether one waits for the other."""
    sources = {node.name: {name.lstrip("^").partition(":")[0] for name in node.input} for node in graph.node}
    before, uses = {}, defaultdict(list)
    for name in TopologicalSorter(sources).static_order():
        before[name] = sources[name].union(*map(before.get, sources[name]))
    for node in graph.node:
        if node.op.endswith("VariableOp"):
            uses[node.input[0]].append(node)
    for nodes in uses.values():
        for one, other in combinations(nodes, 2):
            if {one.op, other.op} != {"ReadVariableOp"}:
                yield one.name in before[other.name] or other.name in before[one.name]


def test_a_task_without_rare_classes_is_left_alone(task):
    even = replace(task, train=task.train.take(np.flatnonzero(task.train.targets < 2)))
    assert balance("igan", even, Progress()) is even


def test_quotas_stay_bounded_on_millions_of_rows():
    quotas = rare_classes(np.repeat([0, 1, 2, 3], [2_300_000, 230_000, 1_000, 11]))
    assert quotas == {2: MAX_PER_CLASS - 1_000, 3: 550}
