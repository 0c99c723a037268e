import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score

from ml.evaluation.metrics import ranking_of


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.booleans(), st.integers(0, 8)), max_size=60))
def test_a_ranking_has_scikit_learns_figures_whatever_the_ties(flows):
    positive, scores = map(np.array, zip((True, 3), (False, 5), *flows, strict=True))
    ranking = ranking_of(positive, scores / 8)
    assert ranking.roc_auc == pytest.approx(roc_auc_score(positive, scores))
    assert ranking.average_precision == pytest.approx(average_precision_score(positive, scores))
    assert (ranking.roc.x[0], ranking.roc.y[0], ranking.roc.x[-1], ranking.roc.y[-1]) == (0, 0, 1, 1)


@pytest.mark.parametrize("truth", [True, False])
def test_one_kind_of_flow_has_no_ranking(truth):
    assert ranking_of(np.full(4, truth), np.arange(4.0)) is None
