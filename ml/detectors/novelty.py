"""The distance to the nearest benign flows of the same service. It needs no example of an attack."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import numpy as np

from ml.detectors.contract import CrossValidated, Detection
from ml.detectors.neighbours import NEAREST, Neighbours, sampled_rows
from ml.detectors.ranks import Ranks
from ml.flows.table import plain_name
from ml.preparation.encoding import EncodedFeature, hash_values
from ml.runtime.npy import from_npy, to_npy
from ml.runtime.progress import Progress

if TYPE_CHECKING:
    from ml.preparation.task import TrainingTask

POINTS, SERVICES, RANKS, SPACING = "benign.npy", "services.json", "ranks.npy", "spacing.npy"
PORT_COLUMNS = {"dst_port", "Destination Port", "L4_DST_PORT", "dest_port", "id.resp_p"}
MIN_SERVICE_SHARE = 0.004
MAX_SERVICES = 24
SERVICE_DISTANCE = 4.0
"""As numbers, ports 443 and 444 are close. One-hot columns put services this many deviations apart."""
SERVICE_WEIGHT = (SERVICE_DISTANCE**2 / 2) ** 0.5
MIN_DISTANCE = 0.05
SPACING_WEIGHT, MIN_SPACING = 0.25, 0.5
"""As in the local outlier factor, a distance counts for more beside flows that repeat than among scattered ones."""
BURST_SHARE = 0.25
"""The most of the budget that one burst may take, since it may itself be an attack."""


class Novelty(CrossValidated):
    pathway = "novelty"
    scale = "log of the distance to benign flows"
    effort = 0.2

    def __init__(self, files: dict[str, bytes]) -> None:
        super().__init__(files)
        self._benign = Neighbours.from_bytes(files[POINTS])
        self._services = json.loads(files[SERVICES])
        self._ranks = Ranks(from_npy(files[RANKS])) if RANKS in files else None
        self._spacing = from_npy(files[SPACING]) if SPACING in files else None
        """Each benign flow's distances to its two nearest. Only with ranks, and older files lack it."""
        if self._spacing is not None and self._spacing.shape != (len(self._benign.points), 2):
            raise ValueError("the spacing does not fit the points")

    @classmethod
    def fit(cls, task: "TrainingTask", epochs: int, progress: Progress) -> Self:
        benign = task.train.take(_learnt_rows(task)).inputs
        services = common_services(task.features, benign)
        files, ranks = {SERVICES: json.dumps(services).encode()}, None
        if len(task.classes) > 1:
            ranks = Ranks.among(benign)
            files[RANKS] = to_npy(ranks.table)
            # Splits keep duplicates together, so remove them here too, or a left-out flow would find its own copy.
            benign = benign[np.sort(np.unique(hash_values(benign), return_index=True)[1])]
        known = Neighbours.of(to_points(benign, services, ranks), task.seed)
        if ranks and len(benign) > 2:
            files[SPACING] = to_npy(known.nearest(known.points, 3)[0][:, 1:].astype(np.float32))
        return cls(files | {POINTS: known.as_bytes()})

    def detect(self, inputs: np.ndarray) -> Detection:
        return Detection(self._scores(to_points(inputs, self._services, self._ranks), known=False))

    def left_out(self, task: "TrainingTask", budget: float) -> np.ndarray:
        """A later flow comes without its burst, so each burst's farthest flows are scored without the whole of it."""
        points = self._benign.points
        scores = self._scores(points, known=True)
        if task.bursts is None:
            return scores
        bursts = task.bursts[_learnt_rows(task)]
        apart = np.log(self._benign.distances_to_others(points, bursts, bursts, NEAREST).mean(axis=1) + MIN_DISTANCE)
        apart = np.where(np.isfinite(apart), apart, scores)
        order = np.lexsort((-apart, bursts))
        places = np.arange(len(order)) - np.searchsorted(bursts[order], bursts[order])
        farthest = order[places < max(1, int(BURST_SHARE * budget * len(order)))]
        scores[farthest] = apart[farthest]
        return scores

    def cross_scores(self, task: "TrainingTask", epochs: int, progress: Progress) -> np.ndarray:
        points = to_points(task.train.inputs, self._services, self._ranks)
        learnt = np.isin(hash_values(points), hash_values(self._benign.points))
        scores = np.empty(len(points))
        for known in (True, False):
            scores[learnt == known] = self._scores(points[learnt == known], known=known)
        return scores

    def _scores(self, points: np.ndarray, *, known: bool) -> np.ndarray:
        if self._spacing is None:
            # One neighbour that is labelled benign is enough. Flows that were only presumed benign need several.
            nearest = 1 if self._ranks else NEAREST
            return np.log(self._benign.distances(points, known=known, nearest=nearest) + MIN_DISTANCE)
        distances, neighbours = (each[:, -1] for each in self._benign.nearest(points, 1 + known))
        first, second = self._spacing[neighbours].T
        # A flow that is left out must not be its neighbour's nearest either.
        spacing = np.where(known & np.isclose(distances, first), second, first)
        return np.log(distances + MIN_DISTANCE) - SPACING_WEIGHT * np.log(spacing + MIN_SPACING)


def _learnt_rows(task: "TrainingTask") -> np.ndarray:
    benign = np.flatnonzero(task.train.targets == 0)
    return benign[sampled_rows(len(benign), task.seed)]


def common_services(features: Sequence[EncodedFeature], benign: np.ndarray) -> list:
    """The position of each port column among the inputs, with its common values."""
    services, at = [], 0
    for feature in features:
        if plain_name(feature.column) in PORT_COLUMNS:
            ports, counts = np.unique(benign[:, at], return_counts=True)
            common = np.argsort(-counts, kind="stable")[:MAX_SERVICES]
            services.append([at, ports[common[counts[common] >= MIN_SERVICE_SHARE * len(benign)]].tolist()])
        at += feature.width
    return services


def to_points(inputs: np.ndarray, services: list, ranks: Ranks | None) -> np.ndarray:
    """Inputs or their ranks, with a column for each common port of a port column and one for all its other ports."""
    columns = [ranks.of(inputs) if ranks else inputs]
    for at, ports in services:
        # Scaled ports lie further apart than this, and rounding on another machine moves them less.
        hits = np.abs(inputs[:, [at]] - np.array(ports, dtype=np.float32)) < 2e-6
        columns += [np.float32(SERVICE_WEIGHT) * each for each in (hits, ~hits.any(axis=1, keepdims=True))]
    return np.hstack(columns)
