"""The distance to the nearest benign flows of the same service. It needs no example of an attack."""

import json
from typing import TYPE_CHECKING, Self

import numpy as np

from ml.detectors.contract import CrossValidated, Detection
from ml.detectors.neighbours import MAX_POINTS, NEAREST, Neighbours
from ml.detectors.ranks import Ranks
from ml.flows.table import plain_name
from ml.preparation.encoding import hash_values
from ml.runtime.npy import from_npy, to_npy
from ml.runtime.progress import Progress

if TYPE_CHECKING:
    from ml.preparation.task import TrainingTask

POINTS, SERVICES, RANKS = "benign.npy", "services.json", "ranks.npy"
PORT_COLUMNS = {"dst_port", "Destination Port", "L4_DST_PORT", "dest_port", "id.resp_p"}
MIN_SERVICE_SHARE = 0.004
MAX_SERVICES = 24
# As numbers, ports 443 and 444 are close. One-hot columns with this weight put services four deviations apart.
SERVICE_WEIGHT = 8**0.5
MIN_DISTANCE = 0.05
ISOLATION_NEIGHBOURS = 10


class Novelty(CrossValidated):
    pathway = "novelty"
    scale = "log of the distance to benign flows"
    effort = 0.2

    def __init__(self, files: dict[str, bytes]) -> None:
        super().__init__(files)
        self._benign = Neighbours.from_bytes(files[POINTS])
        self._services = json.loads(files[SERVICES])
        self._ranks = Ranks(from_npy(files[RANKS])) if RANKS in files else None

    @classmethod
    def fit(cls, task: "TrainingTask", epochs: int, progress: Progress) -> Self:
        benign = task.train.take(np.flatnonzero(task.train.targets == 0)).sample(MAX_POINTS, task.seed).inputs
        services, at = [], 0
        for feature in task.features:
            if plain_name(feature.column) in PORT_COLUMNS:
                ports, counts = np.unique(benign[:, at], return_counts=True)
                common = np.argsort(-counts, kind="stable")[:MAX_SERVICES]
                services.append([at, ports[common[counts[common] >= MIN_SERVICE_SHARE * len(benign)]].tolist()])
            at += feature.width
        files, ranks = {SERVICES: json.dumps(services).encode()}, None
        if len(task.classes) > 1:
            ranks = Ranks.among(benign)
            files[RANKS] = to_npy(ranks.table)
            # Splits keep duplicates together, so remove them here too, or a left-out flow would find its own copy.
            benign = benign[np.sort(np.unique(hash_values(benign), return_index=True)[1])]
        return cls(files | {POINTS: Neighbours.among(_points(benign, services, ranks), task.seed).as_bytes()})

    def detect(self, inputs: np.ndarray) -> Detection:
        return Detection(self._scores(_points(inputs, self._services, self._ranks), known=False))

    def left_out(self) -> np.ndarray:
        return self._scores(self._benign.points, known=True)

    def isolation(self, inputs: np.ndarray, *, known: bool) -> np.ndarray:
        """The mean distance to more neighbours than a score uses, so that a small cluster is still isolated."""
        return self._benign.distances(
            _points(inputs, self._services, self._ranks), known=known, nearest=ISOLATION_NEIGHBOURS
        )

    def cross_scores(self, task: "TrainingTask", epochs: int, progress: Progress) -> np.ndarray:
        points = _points(task.train.inputs, self._services, self._ranks)
        learnt = np.isin(hash_values(points), hash_values(self._benign.points))
        scores = np.empty(len(points))
        for known in (True, False):
            scores[learnt == known] = self._scores(points[learnt == known], known=known)
        return scores

    def _scores(self, points: np.ndarray, *, known: bool) -> np.ndarray:
        # One neighbour that is labelled benign is enough. Flows that were only presumed benign need several.
        nearest = 1 if self._ranks else NEAREST
        return np.log(self._benign.distances(points, known=known, nearest=nearest) + MIN_DISTANCE)


def _points(inputs: np.ndarray, services: list, ranks: Ranks | None) -> np.ndarray:
    """Inputs or their ranks, with a column for each common port of a port column and one for all its other ports."""
    columns = [ranks.of(inputs) if ranks else inputs]
    for at, ports in services:
        # Scaled ports lie further apart than this, and rounding on another machine moves them less.
        hits = np.abs(inputs[:, [at]] - np.array(ports, dtype=np.float32)) < 2e-6
        columns += [np.float32(SERVICE_WEIGHT) * each for each in (hits, ~hits.any(axis=1, keepdims=True))]
    return np.hstack(columns)
