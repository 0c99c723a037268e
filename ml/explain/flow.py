"""One flow's decision and its explanations, in the source's own columns and units."""

import math
from collections import Counter
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from ml.errors import InputError
from ml.explain.subject import Subject, subject_of
from ml.flows.dialects import describe
from ml.flows.inputs import source_column
from ml.flows.table import plain_name
from ml.model import Model
from ml.preparation.encoding import Feature, per_feature, to_inputs
from ml.preparation.habits import HABITS

SHAP_SAMPLES = 1_024
ERROR_SAMPLE = 500
Method = Literal["shap", "lime"]


def pathway_scores(model: Model, flow: pa.Table, earlier: pa.Table | None = None) -> list[dict[str, Any]]:
    """Each pathway's score of a one-row table, beside its threshold. Empty if the model could not see the flow.

    Here and below, `earlier` is what `ml.explain.subject.earlier_flows` finds. Only a windowed model needs it.
    """
    subject = subject_of(model, flow, earlier)
    if subject is None:
        return []
    (raw,), (scores,) = subject.assessment.raw, subject.assessment.scores
    return [
        {
            "pathway": detector.pathway,
            "scale": detector.scale,
            "score": float(scores[index]),
            "raw": float(raw[index]),
            "threshold": float(model.calibration.thresholds[index]),
            "benign_as_high": float((model.calibration.benign[:, index] >= raw[index]).mean()),
        }
        for index, detector in enumerate(model.detectors)
    ]


def explain(
    model: Model, flow: pa.Table, method: Method, spellings: dict[str, str], earlier: pa.Table | None = None
) -> dict[str, Any]:
    """Explain the raw score of the pathway that scored a one-row table highest. Features come strongest first.

    The weights are those of the flow's own columns: the earlier flows of its window stay as they were.
    """
    subject = subject_of(model, flow, earlier)
    if subject is None:
        raise InputError("The model never saw this flow: its profile drops one-packet flows, IPv6 and ARP.")
    pathway = int(subject.assessment.scores.argmax())
    explanation = {
        "method": method,
        **subject.assessment.decisions().to_pylist()[0],
        "explains": model.detectors[pathway].pathway,
        "scale": model.detectors[pathway].scale,
        "output": float(subject.assessment.raw[0, pathway]),
        "threshold": float(model.calibration.thresholds[pathway]),
        "earlier_flows": int(subject.windows.depths[0]) if subject.windows else 0,
    }
    if method == "shap":
        from ml.explain.shapley import shap_values

        explanation["base"], weights = shap_values(model, subject.values, pathway, SHAP_SAMPLES, subject.windows)
        features = [_entry(model, subject, spellings, *each) for each in enumerate(weights)]
    else:
        from ml.explain.local import fit_local_model

        local = fit_local_model(model, subject.values, pathway, subject.windows)
        explanation["fit"] = local.fit
        features = [_entry(model, subject, spellings, *each) for each in local.weights.items()]
        for feature, index in zip(features, local.weights, strict=True):
            feature["condition"] = _condition(feature, local.low[index], local.high[index])
    return explanation | {"features": _strongest_first(features)}


def attention_weights(model: Model, flow: pa.Table, earlier: pa.Table | None = None) -> list[dict[str, Any]]:
    """This flow's `weights` in each of the model's attention layers, with their `labels` and a `title`."""
    subject = subject_of(model, flow, earlier)
    return [
        {"title": attention.title, "labels": attention.labels, "weights": attention.weights[0].tolist()}
        for attention in (model.attention(subject.values, subject.windows) if subject else [])
    ]


def reconstruction_errors(model: Model, flow: pa.Table, spellings: dict[str, str]) -> list[dict[str, Any]]:
    """The features that the autoencoder rebuilt worst, first. Empty for a model without one.

    Entries are like those of `explain`. `weight` is the feature's share of the flow's squared error, `error` its own
    squared error in scaled units, and `benign_error` the one that 95% of benign flows stay under.
    """
    subject = subject_of(model, flow)
    if subject is None:
        return []
    features = model.manifest.features
    inputs = to_inputs(features, np.concatenate([subject.values, model.benign[:ERROR_SAMPLE]]))
    entries = []
    for detector in model.detectors:
        if (errors := detector.errors(inputs)) is not None:
            own, *benign = per_feature(features, errors).astype(np.float64)
            shares, usual = own / (own.sum() or 1.0), np.percentile(benign, 95, axis=0)
            entries += [
                _entry(model, subject, spellings, index, share)
                | {"error": float(own[index]), "benign_error": float(usual[index])}
                for index, share in enumerate(shares)
            ]
    return _strongest_first(entries)


def readable(value: Any) -> str:
    """A value for people: whole numbers in full, others to four digits."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "missing"
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if abs(value) >= 1000 and abs(value) < 1e15 else f"{value:.4g}"


def _entry(model: Model, subject: Subject, spellings: dict[str, str], index: int, weight: float) -> dict[str, Any]:
    feature = model.manifest.features[index]
    column = HABITS.get(feature.column) or describe(feature.column)
    return {
        "name": plain_name(feature.column),
        "column": source_column(feature.column, spellings),
        "value": subject.shown[feature.column],
        "weight": float(weight),
        "unit": column.unit,
        "meaning": column.meaning,
        "benign": _usual(feature, model.benign[:, index]),
    }


def _strongest_first(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return sorted(entries, key=lambda entry: -abs(entry["weight"]))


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
