"""The plain reason for a flow's score: the few features that both push it up and are rare among benign flows.

It takes one small batch of the model, so that a page can show it at once.
"""

import numpy as np
from pydantic import BaseModel

from ml.explain.subject import Subject
from ml.explain.usual import Usual, usual_of
from ml.flows.table import BENIGN, UNKNOWN
from ml.model import Model

FEWEST, MOST = 3, 5
STARTS = 4
# Past this correlation among benign flows, a second feature only repeats the first.
SAME_STORY = 0.9
# A fourth or fifth feature is shown if it lies outside the benign range, and has this share of the first one's merit.
WORTH_SHOWING = 0.02


class Cue(BaseModel):
    """One feature of a flow, beside what is usual."""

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
    features: list[Cue] = []
    nearest_family: str | None = None
    """For an alert that fits no family, the one that it is most like."""

    def worded(self, family: str, flows: int = 1, evidence: str = "") -> "Reason":
        """With its sentence, as the strongest of `flows` flows of a family. A behaviour's `evidence` comes first."""
        subject, be, look = ("This flow", "is", "looks") if flows == 1 else (f"{flows:,} flows", "are", "look")
        claims = {BENIGN: "raised no alert", UNKNOWN: f"{be} unusual, family unknown"}
        sentence = f"{subject} {claims.get(family, f'{look} like {family}')}"
        if points := " and ".join(f"{cue.name} ({cue.shown}, {cue.standing})" for cue in self.features[:2]):
            sentence += f"; {'it' if flows == 1 else 'the strongest'} stands out most by {points}"
        nearest = self.nearest_family if family == UNKNOWN else None
        return Reason(sentence=evidence or f"{sentence}.", features=self.features, nearest_family=nearest)


def reason_for(model: Model, subject: Subject, spellings: dict[str, str]) -> Reason:
    """A flow's reason, still to be `worded` for the flow or for the incident that it speaks for."""
    nearest = subject.assessment.nearest_families()[0].as_py()
    return Reason(features=_cues(model, subject, spellings), nearest_family=nearest)


def _cues(model: Model, subject: Subject, spellings: dict[str, str]) -> list[Cue]:
    """Three to five features, strongest first. A model with fewer gives all that it has."""
    usual = usual_of(model)
    flow = usual.filled(subject.values[0])
    pushes, shares = np.maximum(_pushes(model, flow, subject.pathway), 0), usual.shares_as_far(flow)
    outside = np.where(usual.naming, shares < 0.05, (flow < usual.low) | (flow > usual.high))
    rarities = -np.log(np.clip(2 * shares, 0.01, 0.95)) * (1 + outside)
    # The small term ranks by rarity alone the features that push nothing.
    merits = (pushes + 1e-3 * pushes.max() + 1e-12) * rarities
    order = np.argsort(-merits, kind="stable").tolist()
    chosen: list[int] = []
    for index in order:
        wanted = len(chosen) < (MOST if outside[index] and merits[index] > WORTH_SHOWING * merits.max() else FEWEST)
        if wanted and not (np.abs(usual.correlations[index, chosen]) > SAME_STORY).any():
            chosen.append(index)
    chosen += [index for index in order if index not in chosen][: max(FEWEST - len(chosen), 0)]
    cues = []
    for index in chosen:
        entry = usual.entry(index, subject.shown[model.columns[index]], spellings)
        standing = "not recorded" if entry["value"] is None else _standing(usual, index, flow[index], shares[index])
        cues.append(Cue(**entry | {"benign": entry["usual"], "standing": standing}))
    return cues


def _pushes(model: Model, flow: np.ndarray, pathway: int) -> np.ndarray:
    """What each feature adds as a few benign flows are turned into this one, in random orders and their reverses."""
    random = np.random.default_rng(0)
    orders, walks = [], []
    for start in usual_of(model).varied(STARTS):
        shuffled = random.permutation(np.flatnonzero(flow != start))
        for order in (shuffled, shuffled[::-1]):
            steps = np.zeros(len(flow), dtype=int)
            steps[order] = np.arange(len(order))
            orders.append(order)
            walks.append(np.where(steps < np.arange(len(order) + 1)[:, None], flow, start))
    scores = np.split(model.raw_scores(np.concatenate(walks), pathway), np.cumsum([len(walk) for walk in walks]))
    pushes = np.zeros(len(flow))
    for order, along in zip(orders, scores, strict=False):
        pushes[order] += np.diff(along) / len(orders)
    return pushes


def _standing(usual: Usual, index: int, value: float, share: float) -> str:
    if usual.naming[index] or usual.typical[index] == value:
        same = float((usual.flows[:, index] == value).mean())
        return f"seen in {f'{same:.0%}' if same >= 0.01 else 'under 1%'} of benign flows"
    side = "higher" if value > usual.typical[index] else "lower"
    return f"{side} than in {min(int(100 * (1 - share)), 99)}% of benign flows"
