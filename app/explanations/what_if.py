"""The nearest benign flow, and the editor that rescores a flow, in the shape that pages and reports show."""

from dataclasses import dataclass
from typing import Any

from app.explanations.flows import StoredFlow
from ml.explain.background import BenignBackground, background_of
from ml.explain.counterfactuals import nearest_benign, rescore

DIFFERENCES = 8


@dataclass
class FeatureChange:
    """One of the model's features, in this flow and in the nearest benign one."""

    column: str
    name: str
    unit: str
    choices: list[str] | None
    text: str
    benign_text: str
    """Like `text`, as it would be typed."""
    shown: str
    benign_shown: str
    ends_alert: bool


@dataclass
class BenignComparison:
    fields: list[FeatureChange]
    """Those that together end the alert, then the most different, then the rest."""
    leading: int
    """How many of them are worth showing at first."""
    sentence: str


def comparison(flow: StoredFlow) -> BenignComparison:
    nearest, usual = nearest_benign(flow.model, flow.subject), background_of(flow.model)
    order = list(dict.fromkeys([*nearest.enough, *nearest.differing, *range(len(usual.names))]))
    fields = [_field(usual, flow, at, float(nearest.values[at]), at in nearest.enough) for at in order]
    sentence = f"The nearest of the model's benign flows differs in {len(nearest.differing)} of {len(order)} features."
    if count := len(nearest.enough):
        taken = "its value of the first below" if count == 1 else f"its values of the first {count} below"
        sentence += f" With {taken}, the model would raise no alert."
    elif flow.subject.assessment.decisions()["alert"][0].as_py():
        sentence += " No few of its values are enough to end the alert."
    return BenignComparison(fields, max(DIFFERENCES, count), sentence)


def what_if(flow: StoredFlow, edits: dict[str, str]) -> dict[str, Any]:
    """The model's `alert`, `score`, `family` and `pathway` if some columns had other values. Nothing is stored."""
    assessment = rescore(flow.model, flow.subject, edits)
    scores = dict(zip(assessment.pathways, assessment.scores[0].tolist(), strict=True))
    return assessment.decisions().to_pylist()[0] | {"scores": scores}


def _field(usual: BenignBackground, flow: StoredFlow, index: int, benign: float, ends_alert: bool) -> FeatureChange:
    feature = usual.features[index]
    value, choices = flow.subject.shown[feature.column], feature.categories and [*feature.categories, "other"]
    if choices:
        text, benign_text = usual.name_of(index, flow.subject.values[0, index]), usual.name_of(index, benign)
    else:
        text, benign_text = "" if value is None else f"{value:.12g}", f"{benign:.9g}"
    shown = usual.shown(index, value), usual.name_of(index, benign)
    unit = usual.columns[index].unit
    return FeatureChange(feature.column, usual.names[index], unit, choices, text, benign_text, *shown, ends_alert)
