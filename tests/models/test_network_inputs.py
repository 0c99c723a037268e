"""What tuned training does to a network's inputs and labels."""

import numpy as np
import pytest

from ml.detectors.rank_scaling import RankScaling
from ml.preparation.encoding import EncodedFeature
from ml.preparation.label_editing import with_edited_labels
from ml.preparation.task import DataPart


@pytest.mark.parametrize("weight", [0.3, 1.0])
def test_ranks_part_close_common_values_and_keep_order_tails_and_absent_flows(weight):
    scaling = RankScaling.among(np.repeat(np.float32([[0], [0.01]]), 50, axis=0), weight)
    low, high, far, absent = RankScaling(scaling.files)(np.float32([[[0], [0.01], [12], [np.nan]]]))[0, :, 0]
    assert low == pytest.approx(-high, abs=0.01)
    assert weight < high - low < far - high
    assert np.isnan(absent)


def test_a_model_without_ranks_reads_standard_scores():
    inputs = np.float32([[0.5, -3]])
    assert RankScaling({})(inputs) is inputs


def test_only_isolated_benign_flows_near_attacks_are_learnt_as_attacks():
    # Common benign flows, attacks, benign flows with support beside the attacks, and two lone benign flows.
    centres = np.repeat([0.0, 5, 5.5, 8, -4], [2000, 300, 100, 1, 1])
    logged = centres + np.random.default_rng(0).normal(0, 0.01, len(centres))
    values = np.copysign(np.expm1(np.abs(logged)), logged)[:, None]
    part = DataPart([EncodedFeature(column="size")], values, np.where(centres == 5, 2, 0))
    assert (with_edited_labels(part, 0).targets == part.targets).all()

    unsupported = part.take(np.flatnonzero(centres != 5.5))
    edited = with_edited_labels(unsupported, 0).targets
    assert edited[-2:].tolist() == [2, 0]
    assert (edited[:-2] == unsupported.targets[:-2]).all()
