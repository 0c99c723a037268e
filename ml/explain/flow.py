"""One flow's decision and its explanations, in the source's own columns and units."""

import math
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from ml.detectors.ensemble import Ensemble
from ml.errors import InputError
from ml.explain.background import BenignBackground, background_of
from ml.explain.explained_flow import ExplainedFlow, explained_flow_of
from ml.models.model import TrainedModel
from ml.preparation.encoding import per_feature, to_inputs

ERROR_SAMPLE = 500
POOR_FIT = 0.5
Method = Literal["shap", "lime", "gradient"]


def require_explained_flow(model: TrainedModel, flow: pa.Table, earlier: pa.Table | None = None) -> ExplainedFlow:
    if explained := explained_flow_of(model, flow, earlier):
        return explained
    raise InputError("The model never saw this flow: its profile drops one-packet flows, IPv6 and ARP.")


def pathway_scores(model: TrainedModel, flow: pa.Table, earlier: pa.Table | None = None) -> list[dict[str, Any]]:
    """Each pathway's score of a one-row table, beside its threshold. Empty if the model could not see the flow.

    Here and below, `earlier` is what `ml.explain.explained_flow.earlier_flows` finds. Only a windowed model needs it.
    """
    explained = explained_flow_of(model, flow, earlier)
    if explained is None:
        return []
    (raw,), (scores,) = explained.assessment.raw, explained.assessment.scores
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
    model: TrainedModel,
    flow: pa.Table,
    method: Method,
    spellings: dict[str, str],
    earlier: pa.Table | None = None,
    *,
    pathway: str | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """Explain a pathway's raw score of a one-row table, by default the one that scored it highest.

    Features come strongest first. For `shap` and `lime`, the earlier flows of its window stay as they were.
    """
    explained, background = require_explained_flow(model, flow, earlier), background_of(model)
    index = _pathway(model, explained, method, pathway)
    explanation = {
        "method": method,
        **explained.assessment.decisions().to_pylist()[0],
        "explains": model.detectors[index].pathway,
        "scale": model.detectors[index].scale,
        "output": float(explained.assessment.raw[0, index]),
        "threshold": float(model.calibration.thresholds[index]),
        "earlier_flows": int(explained.windows.depths[0]) if explained.windows else 0,
    }
    if method == "lime":
        from ml.explain.lime import fit_local_model

        local = fit_local_model(model, explained.values, index, explained.windows, seed)
        features = [
            _entry(model, explained, spellings, at, weight)
            | {"condition": _condition(background, at, explained, float(local.low[at]), float(local.high[at]))}
            for at, weight in local.weights.items()
        ]
        return explanation | {"fit": local.fit, "alerting": local.alerting, "features": _strongest_first(features)}
    if method == "shap":
        from ml.explain.shapley import explainer_name, shap_values

        base, weights = shap_values(model, explained.values, index, explained.windows, seed)
        explanation |= {"explainer": explainer_name(model, index), "base": base}
    else:
        from ml.explain.gradients import WindowGradients

        gradients = WindowGradients(model, index)
        window = gradients.weights(explained.values, explained.windows, seed=seed)[-1 - explanation["earlier_flows"] :]
        weights, by_flow = window.sum(axis=0), dict(zip(background.names, window.T.tolist(), strict=True))
        explanation |= {"explainer": "GradientSHAP", "base": gradients.base(), "window": by_flow}
    features = [_entry(model, explained, spellings, *each) for each in enumerate(weights)]
    return explanation | {"features": _strongest_first(features)}


def attention_weights(model: TrainedModel, flow: pa.Table, earlier: pa.Table | None = None) -> list[dict[str, Any]]:
    """This flow's `weights` in each of the model's attention layers, with their `labels` and a `title`."""
    explained = explained_flow_of(model, flow, earlier)
    return [
        {"title": attention.title, "labels": attention.labels, "weights": attention.weights[0].tolist()}
        for attention in (model.attention(explained.values, explained.windows) if explained else [])
    ]


def learner_answers(model: TrainedModel, explained: ExplainedFlow) -> list[dict[str, Any]]:
    """Each learner of an ensemble with its gate weight and its own prediction, the most influential first.

    `share` is its contribution to the probability of the predicted class. Empty for any other model.
    """
    inputs, answers = to_inputs(model.manifest.features, explained.values), []
    for ensemble in (detector for detector in model.detectors if isinstance(detector, Ensemble)):
        gate, learners = ensemble.attention(inputs, model.columns)[0].weights[0], ensemble.learners(inputs)
        chances = np.concatenate(list(learners.values()))
        parts = gate * chances[:, (gate @ chances).argmax()]
        answers += [
            {
                "learner": name,
                "weight": float(gate[at]),
                "answer": model.manifest.classes[int(chances[at].argmax())],
                "probability": float(chances[at].max()),
                "share": float(parts[at] / parts.sum()),
            }
            for at, name in enumerate(learners)
        ]
    return sorted(answers, key=lambda answer: -answer["share"])


def reconstruction_errors(model: TrainedModel, flow: pa.Table, spellings: dict[str, str]) -> list[dict[str, Any]]:
    """The features that the autoencoder rebuilt worst, first. Empty for a model without one.

    Entries are like those of `explain`. `weight` is the feature's share of the flow's squared error, `error` its own
    squared error in scaled units, and `benign_error` the one that 95% of benign flows stay under.
    """
    explained = explained_flow_of(model, flow)
    if explained is None:
        return []
    features = model.manifest.features
    inputs = to_inputs(features, np.concatenate([explained.values, model.benign[:ERROR_SAMPLE]]))
    entries = []
    for detector in model.detectors:
        if (errors := detector.errors(inputs)) is not None:
            own, *benign = per_feature(features, errors).astype(np.float64)
            shares, background = own / (own.sum() or 1.0), np.percentile(benign, 95, axis=0)
            entries += [
                _entry(model, explained, spellings, index, share)
                | {"error": float(own[index]), "benign_error": float(background[index])}
                for index, share in enumerate(shares)
            ]
    return _strongest_first(entries)


def _pathway(model: TrainedModel, explained: ExplainedFlow, method: Method, name: str | None) -> int:
    able = [each.pathway for each in model.detectors if method != "gradient" or (model.windowed and each.reads_windows)]
    if not able:
        raise InputError("GradientSHAP is for a model that reads windows, and this one reads flows alone; use shap.")
    if name is not None and name not in able:
        raise InputError(f"There is no pathway {name!r} to explain; choose one of: {', '.join(able)}.")
    return max(map(model.pathways.index, [name] if name else able), key=explained.assessment.scores[0].__getitem__)


def _entry(
    model: TrainedModel, explained: ExplainedFlow, spellings: dict[str, str], index: int, weight: float
) -> dict[str, Any]:
    return background_of(model).entry(index, explained.shown[model.columns[index]], spellings) | {
        "weight": float(weight)
    }


def _strongest_first(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return sorted(entries, key=lambda entry: -abs(entry["weight"]))


def _condition(background: BenignBackground, index: int, explained: ExplainedFlow, low: float, high: float) -> str:
    name, value = background.names[index], explained.shown[background.features[index].column]
    if value is None or background.nominal[index]:
        return f"{name} is {background.shown(index, value)}"
    if math.isinf(high):
        return f"{name} > {background.shown(index, low)}"
    return f"{'' if math.isinf(low) else f'{background.shown(index, low)} < '}{name} ≤ {background.shown(index, high)}"


MOST_FEATURES = 15


def lines_of(explanation: dict[str, Any]) -> Iterator[str]:
    yield explanation["reason"]
    yield "{family}, score {score:.2f}. The {explains} pathway gives {output:.2f} ({scale}).".format(**explanation)
    if explanation["method"] == "lime":
        yield f"The local model's fit (R squared) is {explanation['fit']:.2f}."
        if explanation["fit"] < POOR_FIT:
            yield "That is too poor to rank features by; use the shap method."
            return
    for feature in explanation["features"][:MOST_FEATURES]:
        value = feature.get("condition") or f"{feature['name']} = {feature['shown']}"
        yield f"{feature['weight']:+8.3f}  {value} (benign: {feature['usual']})"
