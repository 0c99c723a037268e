"""KernelSHAP of one pathway's raw score, over the source's own columns."""

import threading
import warnings

import numpy as np
import shap
from threadpoolctl import ThreadpoolController

from ml.model import Model
from ml.preparation.windows import Windows

# shap draws its samples from NumPy's global generator, which threads share.
_global_generator = threading.Lock()
# Its regressions are small, and the spinning threads of a larger pool would slow the model beside them.
_pools = ThreadpoolController()


def shap_values(
    model: Model, values: np.ndarray, pathway: int, samples: int, windows: Windows | None = None
) -> tuple[float, np.ndarray]:
    """The mean score of the benign background, and a weight for each feature of one flow. They sum to its score."""
    fill = np.array([feature.fill for feature in model.manifest.features], dtype=np.float32)
    background, values = (np.where(np.isnan(rows), fill, rows) for rows in (model.background, values))
    with _global_generator, _pools.limit(limits=1, user_api="blas"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Linear regression equation is singular")
        np.random.seed(0)
        explainer = shap.KernelExplainer(lambda rows: model.raw_scores(rows, pathway, windows), background)
        # Without l1_reg=False, shap gives weight to ten features only.
        weights = explainer.shap_values(values, nsamples=2 * values.shape[1] + samples, l1_reg=False, silent=True)
    return float(explainer.expected_value), weights[0]
