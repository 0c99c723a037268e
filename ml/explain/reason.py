"""The plain reason for a flow's score: the few features that both push it up and are rare among benign flows.

It takes one small batch of the model, so that a page can show it at once.
"""

import numpy as np
from pydantic import BaseModel

from ml.explain.background import BenignBackground, background_of
from ml.explain.explained_flow import ExplainedFlow
from ml.flows.table import BENIGN, UNKNOWN
from ml.models.model import TrainedModel

MIN_FEATURES, MAX_FEATURES = 3, 5
STARTS = 4
# A feature is redundant if its correlation with a chosen one, among benign flows, is above this.
REDUNDANT_CORRELATION = 0.9
# A fourth or fifth feature is shown if it is outside the benign range and has this share of the top importance.
MIN_RELATIVE_RANK = 0.02


class ReasonFeature(BaseModel):
    """One feature of a flow, compared with benign flows."""

    name: str
    column: str
    """As the file spells it."""
    value: float | str | None
    unit: str
    shown: str
    """The value with its unit."""
    benign: str
    """The range that holds nine in ten benign flows, or their commonest values, with units."""
    standing: str
    """How the value stands among benign flows, such as "higher than in 99% of benign flows"."""
    meaning: str


class Reason(BaseModel):
    sentence: str = ""
    features: list[ReasonFeature] = []
    nearest_family: str | None = None
    """For an alert that fits no family, the one that it is most like."""

    def worded(self, family: str, flows: int = 1, evidence: str = "") -> "Reason":
        """Add the sentence, for a flow that is the strongest of `flows` in a family. Any `evidence` is used instead."""
        who, be, look = ("This flow", "is", "looks") if flows == 1 else (f"{flows:,} flows", "are", "look")
        claims = {BENIGN: "raised no alert", UNKNOWN: f"{be} unusual, family unknown"}
        sentence = f"{who} {claims.get(family, f'{look} like {family}')}"
        if points := " and ".join(
            f"{feature.name} ({feature.shown}, {feature.standing})" for feature in self.features[:2]
        ):
            sentence += f"; {'it' if flows == 1 else 'the strongest'} stands out most by {points}"
        nearest = self.nearest_family if family == UNKNOWN else None
        return Reason(sentence=evidence or f"{sentence}.", features=self.features, nearest_family=nearest)


def reason_for(model: TrainedModel, explained: ExplainedFlow, spellings: dict[str, str]) -> Reason:
    """A flow's reason without its sentence, which `worded` adds for the flow or for its incident."""
    nearest = explained.assessment.nearest_families()[0].as_py()
    return Reason(features=_top_features(model, explained, spellings), nearest_family=nearest)


def _top_features(model: TrainedModel, explained: ExplainedFlow, spellings: dict[str, str]) -> list[ReasonFeature]:
    """Three to five features, strongest first. A model with fewer gives all that it has."""
    background = background_of(model)
    flow = background.filled(explained.values[0])
    contributions, shares = np.maximum(_contributions(model, flow, explained.pathway), 0), background.tail_shares(flow)
    outside = np.where(background.nominal, shares < 0.05, (flow < background.low) | (flow > background.high))
    rarities = -np.log(np.clip(2 * shares, 0.01, 0.95)) * (1 + outside)
    # The small term orders features with no contribution by their rarity.
    importance = (contributions + 1e-3 * contributions.max() + 1e-12) * rarities
    order = np.argsort(-importance, kind="stable").tolist()
    chosen: list[int] = []
    for index in order:
        wanted = len(chosen) < (
            MAX_FEATURES
            if outside[index] and importance[index] > MIN_RELATIVE_RANK * importance.max()
            else MIN_FEATURES
        )
        if wanted and not (np.abs(background.correlations[index, chosen]) > REDUNDANT_CORRELATION).any():
            chosen.append(index)
    chosen += [index for index in order if index not in chosen][: max(MIN_FEATURES - len(chosen), 0)]
    features = []
    for index in chosen:
        entry = background.entry(index, explained.shown[model.columns[index]], spellings)
        standing = (
            "not recorded"
            if entry["value"] is None
            else _percentile_text(background, index, flow[index], shares[index])
        )
        features.append(ReasonFeature(**entry | {"benign": entry["usual"], "standing": standing}))
    return features


def _contributions(model: TrainedModel, flow: np.ndarray, pathway: int) -> np.ndarray:
    """Each feature's contribution, estimated by changing a few benign flows into this one in random orders."""
    random = np.random.default_rng(0)
    orders, walks = [], []
    for start in background_of(model).representative_flows(STARTS):
        shuffled = random.permutation(np.flatnonzero(flow != start))
        for order in (shuffled, shuffled[::-1]):
            steps = np.zeros(len(flow), dtype=int)
            steps[order] = np.arange(len(order))
            orders.append(order)
            walks.append(np.where(steps < np.arange(len(order) + 1)[:, None], flow, start))
    scores = np.split(model.raw_scores(np.concatenate(walks), pathway), np.cumsum([len(walk) for walk in walks]))
    contributions = np.zeros(len(flow))
    for order, along in zip(orders, scores, strict=False):
        contributions[order] += np.diff(along) / len(orders)
    return contributions


def _percentile_text(background: BenignBackground, index: int, value: float, share: float) -> str:
    if background.nominal[index] or background.typical[index] == value:
        same = float((background.flows[:, index] == value).mean())
        return f"seen in {f'{same:.0%}' if same >= 0.01 else 'under 1%'} of benign flows"
    side = "higher" if value > background.typical[index] else "lower"
    return f"{side} than in {min(int(100 * (1 - share)), 99)}% of benign flows"
