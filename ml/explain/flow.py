"""One flow's decision and its explanations, in the source's own columns and units."""

import math
from collections import Counter
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from ml.errors import InputError
from ml.flows.dialects import describe
from ml.flows.inputs import model_inputs, source_column
from ml.flows.table import plain_name
from ml.model import Model
from ml.preparation.encoding import Feature

SHAP_SAMPLES = 1_024
Method = Literal["shap", "lime"]


def pathway_scores(model: Model, flow: pa.Table) -> list[dict[str, Any]]:
    """Each pathway's score of a one-row table, beside its threshold. Empty if the model could not see the flow."""
    assessment = model.assess(model.values(model.scored_form(flow)))
    return [
        {
            "pathway": detector.pathway,
            "scale": detector.scale,
            "score": float(scores[index]),
            "raw": float(raw[index]),
            "threshold": float(model.calibration.thresholds[index]),
            "benign_as_high": float((model.calibration.benign[:, index] >= raw[index]).mean()),
        }
        for raw, scores in zip(assessment.raw, assessment.scores, strict=True)
        for index, detector in enumerate(model.detectors)
    ]


def explain(model: Model, flow: pa.Table, method: Method, spellings: dict[str, str]) -> dict[str, Any]:
    """Explain the raw score of the pathway that scored a one-row table highest. Features come strongest first."""
    flow = model.scored_form(flow)
    if not flow.num_rows:
        raise InputError("The model never saw this flow: its profile drops one-packet flows, IPv6 and ARP.")
    values = model.values(flow)
    assessment = model.assess(values)
    pathway = int(assessment.scores.argmax())
    shown = model_inputs(flow, model.columns).to_pylist()[0]
    explanation = {
        "method": method,
        **assessment.decisions().to_pylist()[0],
        "explains": model.detectors[pathway].pathway,
        "scale": model.detectors[pathway].scale,
        "output": float(assessment.raw[0, pathway]),
        "threshold": float(model.calibration.thresholds[pathway]),
    }

    def entry(index: int, weight: float) -> dict[str, Any]:
        feature = model.manifest.features[index]
        column = describe(feature.column)
        return {
            "name": plain_name(feature.column),
            "column": source_column(feature.column, spellings),
            "value": shown[feature.column],
            "weight": float(weight),
            "unit": column.unit,
            "meaning": column.meaning,
            "benign": _usual(feature, model.benign[:, index]),
        }

    if method == "shap":
        from ml.explain.shapley import shap_values

        explanation["base"], weights = shap_values(model, values, pathway, SHAP_SAMPLES)
        features = [entry(index, weight) for index, weight in enumerate(weights[0])]
    else:
        from ml.explain.local import fit_local_model

        local = fit_local_model(model, values, pathway)
        explanation["fit"] = local.fit
        features = [entry(index, weight) for index, weight in local.weights.items()]
        for feature, index in zip(features, local.weights, strict=True):
            feature["condition"] = _condition(feature, local.low[index], local.high[index])
    return explanation | {"features": sorted(features, key=lambda feature: -abs(feature["weight"]))}


def readable(value: Any) -> str:
    """A value for people: whole numbers in full, others to four digits."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "missing"
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if abs(value) >= 1000 and abs(value) < 1e15 else f"{value:.4g}"


def _usual(feature: Feature, benign: np.ndarray) -> str:
    """The commonest category of benign flows, or the range that holds nine in ten of them."""
    if feature.categories is not None:
        ((code, count),) = Counter(benign.astype(int)).most_common(1)
        return f"{[*feature.categories, 'other'][code]} ({count / len(benign):.0%})"
    low, high = np.percentile(np.where(np.isnan(benign), feature.fill, benign), (5, 95), method="nearest")
    return readable(low) if low == high else f"{readable(low)} to {readable(high)}"


def _condition(feature: dict[str, Any], low: float, high: float) -> str:
    name, unit = feature["name"], f" {feature['unit']}".rstrip()
    if feature["value"] is None or isinstance(feature["value"], str):
        return f"{name} is {readable(feature['value'])}"
    if math.isinf(high):
        return f"{name} > {readable(low)}{unit}"
    return f"{'' if math.isinf(low) else f'{readable(low)} < '}{name} ≤ {readable(high)}{unit}"
