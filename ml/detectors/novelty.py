"""The distance to the nearest benign flows of the same service. It needs no example of an attack."""

import json
from typing import TYPE_CHECKING, Self

import numpy as np

from ml.detectors.contract import Detection, Detector
from ml.detectors.neighbours import MOST_POINTS, Neighbours
from ml.flows.table import plain_name
from ml.progress import Progress

if TYPE_CHECKING:
    from ml.preparation.task import Task

POINTS, SERVICES = "benign.npy", "services.json"
PORT_COLUMNS = {"dst_port", "Destination Port", "L4_DST_PORT", "dest_port", "id.resp_p"}
LEAST_SERVICE_SHARE = 0.004
MOST_SERVICES = 24
# As numbers, ports 443 and 444 are neighbours. This puts two services four deviations apart.
SERVICE_WEIGHT = 8**0.5
SMALLEST_DISTANCE = 0.05


class Novelty(Detector):
    pathway = "novelty"
    scale = "log of the distance to benign flows"
    effort = 0.2

    def __init__(self, files: dict[str, bytes]) -> None:
        super().__init__(files)
        self._benign = Neighbours.from_bytes(files[POINTS])
        self._services = json.loads(files[SERVICES])

    @classmethod
    def fit(cls, task: "Task", epochs: int, progress: Progress) -> Self:
        benign = task.train.take(np.flatnonzero(task.train.targets == 0)).sample(MOST_POINTS, task.seed).inputs
        services, at = [], 0
        for feature in task.features:
            if plain_name(feature.column) in PORT_COLUMNS:
                ports, counts = np.unique(benign[:, at], return_counts=True)
                common = np.argsort(-counts, kind="stable")[:MOST_SERVICES]
                services.append([at, ports[common[counts[common] >= LEAST_SERVICE_SHARE * len(benign)]].tolist()])
            at += feature.width
        points = Neighbours.among(_with_services(benign, services), task.seed)
        return cls({POINTS: points.as_bytes(), SERVICES: json.dumps(services).encode()})

    def detect(self, inputs: np.ndarray) -> Detection:
        return Detection(np.log(self._benign.distances(_with_services(inputs, self._services)) + SMALLEST_DISTANCE))

    def left_out(self) -> np.ndarray:
        return np.log(self._benign.distances(self._benign.points, known=True) + SMALLEST_DISTANCE)


def _with_services(inputs: np.ndarray, services: list) -> np.ndarray:
    """Inputs, with a column for each common port of a port column and one for all its other ports."""
    columns = [inputs]
    for at, ports in services:
        # Scaled ports lie further apart than this, and rounding on another machine moves them less.
        hits = np.abs(inputs[:, [at]] - np.array(ports, dtype=np.float32)) < 2e-6
        columns += [np.float32(SERVICE_WEIGHT) * each for each in (hits, ~hits.any(axis=1, keepdims=True))]
    return np.hstack(columns)
