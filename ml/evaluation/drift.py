"""Drift: which features and scores of some traffic differ from a model's training flows, and since when."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from ml.detection.contract import PATHWAY
from ml.errors import InputError
from ml.flows.dialects import describe
from ml.flows.model_inputs import input_columns, model_inputs
from ml.flows.table import BENIGN, UNKNOWN, plain_name
from ml.models.calibration import THRESHOLD
from ml.models.model import TrainedModel
from ml.preparation.encoding import EncodedFeature, fit_features, to_values

MIN_FLOWS, MAX_FLOWS = 200, 20_000
MAX_PERIODS = 16
DRIFT_THRESHOLD = 0.25
"""A feature has drifted when its Kolmogorov-Smirnov distance is at least this. Chance gives 0.1 on 200 flows."""
ALERTS_FACTOR, ALERTS_MARGIN = 3, 0.02
"""The alert rate has risen when it exceeds the expected one by both this factor and this margin."""
RECENT = 2
"""A sensor has drifted when this many of its latest periods agree, so that one burst is not drift."""


class FeatureShift(BaseModel):
    name: str
    unit: str = ""
    usual: float | str | None
    now: float | str | None
    """Medians, or the commonest categories."""
    distance: float
    """The largest gap between the two cumulative distributions, from 0 to 1."""
    distances: list[float]
    """The same for each period."""
    moved: bool
    since: datetime | None
    """The start of the unbroken run of periods, up to the last, in which it had moved."""


class DriftReport(BaseModel):
    against: str
    flows: int
    starts: list[datetime | None]
    """When each period began."""
    features: list[FeatureShift]
    """The furthest first."""
    score: FeatureShift | None
    alerts: FeatureShift | None
    """Its values are shares of the flows that alert."""

    @property
    def moved(self) -> list[FeatureShift]:
        return [shift for shift in (*self.features, self.score, self.alerts) if shift and shift.moved]

    @property
    def since(self) -> datetime | None:
        return min((shift.since for shift in self.moved if shift.since), default=None)

    @property
    def summary(self) -> str:
        names = [shift.name for shift in self.features if shift.moved]
        changes = []
        if names:
            listed = ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
            changes.append(f"{len(names)} of {len(self.features)} features moved ({listed})")
        if self.alerts and self.alerts.moved:
            changes.append(f"{self.alerts.now:.1%} of flows alert, where {self.alerts.usual:.1%} is usual")
        elif self.score and self.score.moved:
            changes.append("the scores moved")
        return f"Against {self.against}, {'; '.join(changes) or 'nothing has moved'}."


@dataclass
class _Period:
    start: datetime | None
    values: np.ndarray
    scores: np.ndarray


def without_attacks(scored: pa.Table) -> pa.Table:
    """Scored flows without those that a behaviour detected or a label calls an attack, since an attack is not drift."""
    attacks = pc.match_substring(scored["pathway"].cast(pa.string()), PATHWAY).fill_null(False)
    if "group" in scored.column_names:
        attacks = pc.or_(attacks, pc.not_equal(scored["group"], BENIGN).fill_null(False))
    return scored.filter(pc.invert(attacks))


def in_periods(flows: pa.Table) -> list[pa.Table]:
    """Flows in time order, cut into equal periods. Without times they are one."""
    if "time" not in flows.column_names:
        return [flows]
    flows, count = flows.sort_by("time"), int(np.clip(flows.num_rows // MIN_FLOWS, 1, MAX_PERIODS))
    return [flows.take(rows) for rows in np.array_split(np.arange(flows.num_rows), count)]


def measure_drift(model: TrainedModel | None, periods: Sequence[pa.Table], *, live: bool) -> DriftReport:
    """Compare scored flows with a model's benign training flows or, with no model, with the first period.

    Live traffic is judged by its latest periods, and a file as a whole and by its last quarter.
    """
    flows = sum(map(len, periods))
    if flows < MIN_FLOWS or (model is None and len(periods) < 2):
        needed = f"{MIN_FLOWS} ordinary flows" if model else f"{2 * MIN_FLOWS} ordinary flows with times"
        raise InputError(f"Measuring drift needs {needed}, and there are {flows:,}.")
    if model:
        features, usual, against = model.manifest.features, model.benign, "the model's benign training flows"
        measured = [_scored(model, period) for period in periods]
    else:
        tables = [model_inputs(period, input_columns(period.schema, "core")) for period in periods]
        features, against = fit_features(tables[0], keep_constant=True), "its own earlier traffic"
        usual, *later = (to_values(features, table) for table in tables)
        measured = [_Period(_start(each), values, np.empty(0)) for each, values in zip(periods[1:], later, strict=True)]
    if not (measured := [period for period in measured if len(period.values)]):
        raise InputError("The model reads none of these flows, so their drift cannot be measured.")
    starts = [period.start for period in measured]
    latest = RECENT if live else max(RECENT, len(measured) // 4)

    def current_periods(flags: np.ndarray) -> slice:
        """The periods that represent the current traffic, given which periods have drifted."""
        return slice(-latest if live or (flags[-latest:].all() and not flags.all()) else 0, None)

    def shift(
        name: str, usual: np.ndarray, seen: list[np.ndarray], feature: EncodedFeature | None = None
    ) -> FeatureShift:
        categories = feature.categories if feature else None
        distances = [_distance(usual, each, categories) for each in seen]
        flags = np.array(distances) >= DRIFT_THRESHOLD
        now = np.concatenate(seen[current_periods(flags)])
        distance = _distance(usual, now, categories)
        moved = bool(distance >= DRIFT_THRESHOLD and (not live or flags[-latest:].all()))
        return FeatureShift(
            name=name,
            unit=describe(feature.column).unit if feature else "",
            usual=_typical(usual, categories),
            now=_typical(now, categories),
            distance=distance,
            distances=distances,
            moved=moved,
            since=_since(starts, flags) if moved else None,
        )

    shifts = [
        shift(plain_name(feature.column), usual[:, index], [period.values[:, index] for period in measured], feature)
        for index, feature in enumerate(features)
    ]
    shifts.sort(key=lambda each: (not each.moved, -each.distance))
    score = alerts = None
    if model:
        scores, budget = [period.scores for period in measured], model.manifest.false_alarms
        score = shift("score", model.calibration.scores(model.calibration.benign).max(axis=1), scores)
        shares, limit = np.array([(each >= THRESHOLD).mean() for each in scores]), _alert_limit(budget)
        now = float((np.concatenate(scores[current_periods(shares > limit)]) >= THRESHOLD).mean())
        risen = bool(now > limit and (not live or (shares[-latest:] > limit).all()))
        alerts = FeatureShift(
            name="alerts",
            usual=budget,
            now=now,
            distance=abs(now - budget),
            distances=shares.tolist(),
            moved=risen,
            since=_since(starts, shares > limit) if risen else None,
        )
    return DriftReport(against=against, flows=flows, starts=starts, features=shifts, score=score, alerts=alerts)


def _alert_limit(budget: float) -> float:
    return max(ALERTS_FACTOR * budget, budget + ALERTS_MARGIN)


def _scored(model: TrainedModel, flows: pa.Table) -> _Period:
    values, _, parents = model.scorer().read(flows)
    owners = slice(None) if parents is None else parents
    # An attack that the model recognises is not drift, unless it calls most of the traffic an attack.
    unnamed = pc.is_in(flows["family"].cast(pa.string()), pa.array([BENIGN, UNKNOWN])).to_numpy()[owners]
    ordinary = values[unnamed] if 2 * unnamed.sum() > len(unnamed) else values
    return _Period(_start(flows), ordinary, flows["score"].to_numpy()[owners])


def _start(flows: pa.Table) -> datetime | None:
    """A period's start is its 2nd percentile of times, since a few long flows began well before it."""
    times = flows["time"].drop_null().sort() if "time" in flows.column_names else []
    return times[len(times) // 50].as_py() if len(times) else None


def _since(starts: list[datetime | None], moved: np.ndarray) -> datetime | None:
    first = int(np.flatnonzero(~moved).max(initial=-1)) + 1
    return starts[first] if first < len(starts) else None


def _distance(usual: np.ndarray, seen: np.ndarray, categories: list[str] | None) -> float:
    both = [np.sort(np.nan_to_num(each, nan=-np.inf)) for each in (usual, seen)]
    levels = np.unique(np.concatenate(both))
    first, second = (np.searchsorted(each, levels, side="right") / len(each) for each in both)
    # Categories have no order, so there it is the share of flows that would have to change category.
    gaps = first - second
    return float(np.abs(gaps).max() if categories is None else np.abs(np.diff(gaps, prepend=0)).sum() / 2)


def _typical(values: np.ndarray, categories: list[str] | None) -> float | str | None:
    if categories is not None:
        return [*categories, "other"][np.bincount(values.astype(int)).argmax()]
    present = values[~np.isnan(values)]
    return float(np.quantile(present, 0.5, method="nearest")) if 2 * len(present) > len(values) else None
