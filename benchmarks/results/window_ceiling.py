"""How much a host's earlier flows can say about its next one, measured with trees in place of a network."""

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import average_precision_score

from benchmarks.results.markdown import Rows
from benchmarks.results.run import UNSW_ORDERED, Run
from ml.preparation.windows import LENGTH

PERIODS = ((55, 70), (70, 85), (85, 100))
"""In percent of the flows. Each is scored by trees that learnt all before it."""


def table(run: Run) -> Rows:
    flows = run.flows(*UNSW_ORDERED).to_pandas().sort_values("time", kind="stable", ignore_index=True)
    attack = (flows["label"] != "Normal").astype(float)
    own = flows.filter(like="unsw-nb15:").select_dtypes("number").astype(float)
    own = np.log1p(own.loc[:, own.nunique() > 1].clip(lower=0))

    def with_earlier(columns: pd.DataFrame) -> np.ndarray:
        hosts = columns.groupby(flows["src_ip"], observed=True)
        means = hosts.transform(lambda each: each.shift().rolling(LENGTH - 1, min_periods=1).mean())
        return np.hstack([own, hosts.shift(), means])

    readings = {
        "The flow alone": own.to_numpy(),
        f"Also its host's last flow, and the mean of the last {LENGTH - 1}": with_earlier(own),
        "Also those flows' true labels, which no detector has": with_earlier(attack.to_frame()),
    }
    yield ["Trees read", *(f"Flows from {first}% to {last}%" for first, last in PERIODS)]
    for name, values in readings.items():
        yield [name, *(f"{_average_precision(values, attack.to_numpy(), period):.3f}" for period in PERIODS)]


def _average_precision(values: np.ndarray, attack: np.ndarray, period: tuple[int, int]) -> float:
    first, last = (len(attack) * percent // 100 for percent in period)
    trees = HistGradientBoostingClassifier(learning_rate=0.06, early_stopping=False, random_state=0)
    trees.fit(values[:first], attack[:first])
    return float(average_precision_score(attack[first:last], trees.predict_proba(values[first:last])[:, 1]))
