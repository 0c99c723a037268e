import numpy as np
import pyarrow as pa
import pytest

from ml.errors import InputError
from ml.models.train_options import SelectOptions
from ml.preparation.splits import folds, split_examples
from tests.models.generated import examples_of, plain_flows, timed_flows


def repeated(flows):
    """The flows, with the features and labels of the first third repeated at random among the rest."""
    third = flows.num_rows // 3
    rows = np.r_[np.arange(2 * third), np.random.default_rng(0).integers(third, size=flows.num_rows - 2 * third)]
    copies = flows.take(rows[np.random.default_rng(1).permutation(len(rows))])
    return copies.drop_columns("time").append_column("time", flows["time"])


def assert_twins_are_together(examples, split):
    train, validation, test = (set(examples.fingerprints[rows]) for rows in vars(split).values())
    assert not (train & validation or train & test or validation & test)


@pytest.mark.parametrize("split_by", ["class", "time"])
def test_equal_flows_are_never_in_two_parts(split_by):
    examples = examples_of(repeated(timed_flows()))
    assert_twins_are_together(examples, split_examples(examples, SelectOptions(split_by=split_by)))


def test_each_class_is_split_in_the_given_shares():
    examples = examples_of(plain_flows())
    split = split_examples(examples, SelectOptions(split="60/20/20"))
    for rows, share in zip(vars(split).values(), (0.6, 0.2, 0.2), strict=True):
        np.testing.assert_allclose(np.bincount(examples.targets[rows]), np.bincount(examples.targets) * share, atol=1)


def test_a_split_by_time_tests_on_the_latest_flows():
    examples = examples_of(timed_flows().take(np.random.default_rng(0).permutation(2000)))
    split = split_examples(examples, SelectOptions(split_by="time"))
    train, validation, test = (examples.places["end"][rows] for rows in vars(split).values())
    assert train.max() < validation.min() <= validation.max() < test.min()
    assert (len(train), len(validation), len(test)) == (1400, 300, 300)


def test_a_split_by_time_needs_times_or_capture_order():
    options = SelectOptions(split_by="time")
    with pytest.raises(InputError, match="no times to split by"):
        split_examples(examples_of(plain_flows()), options)
    assert split_examples(examples_of(plain_flows(), capture_order=True), options).test.tolist() == [*range(1700, 2000)]


def test_a_split_by_time_needs_benign_flows_to_set_thresholds_on():
    flows = timed_flows()
    benign = np.flatnonzero(flows["label"].to_numpy() == "benign")
    flows = flows.filter(pa.array(~np.isin(np.arange(2000), benign[benign > 600])))
    with pytest.raises(InputError, match="validation part has no benign flow"):
        split_examples(examples_of(flows), SelectOptions(split_by="time"))


def test_folds_test_every_flow_once_and_keep_duplicates_together():
    examples = examples_of(repeated(timed_flows()))
    splits = folds(examples, SelectOptions(), 5)
    assert sorted(np.concatenate([split.test for split in splits])) == [*range(2000)]
    for split in splits:
        assert sum(map(len, vars(split).values())) == 2000
        assert all(len(np.unique(examples.targets[rows])) == 3 for rows in vars(split).values())
        assert_twins_are_together(examples, split)
