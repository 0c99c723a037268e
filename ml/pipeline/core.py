"""What a model and the behaviours together make of a batch of flows."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from ml.detection.model_adapter import class_policy

from ml.correlation.correlator import IncidentCorrelator
from ml.correlation.incident_state import Alerts
from ml.detection.policy import OUT_OF_DISTRIBUTION
from ml.detection.registry import DETECTORS
from ml.flows.context import CONTEXT
from ml.flows.table import BENIGN, UNKNOWN

PATHWAY = "behaviour"
COLUMNS = ("alert", "score", "family", "pathway")
NO_BEHAVIOUR = len(DETECTORS)


class BatchScorer(Protocol):
    """What scoring needs of a model."""

    @property
    def dialect(self) -> str | None: ...

    @property
    def groups(self) -> Mapping[str, str | None]: ...

    @property
    def warning(self) -> str | None:
        """Why its classes are not to be trusted on the flows so far, if it is out of its depth."""
        ...

    def take_in(self, batch: pa.Table) -> Callable[[], pa.Table | None]:
        """Note the next batch, and return what any thread may call for the four `COLUMNS`, unless they come later."""
        ...


def unscored(batch: pa.Table) -> pa.Table:
    """A batch without the columns of an earlier scoring."""
    return batch.drop_columns([name for name in (*CONTEXT, *COLUMNS) if name in batch.schema.names])


class Outcomes:
    """Each flow's score, family and pathway. Families and pathways are held as places in lists of names."""

    def __init__(self, size: int, verdicts: pa.Table | None = None, *, lost: bool = False) -> None:
        """With `lost`, the model's alerts lose their classes and share one incident, unless a behaviour claims them."""
        self._families = [behaviour.kind.family for behaviour in DETECTORS] + [BENIGN]
        self._pathways: list[str | None] = [PATHWAY, None]
        self._family, self._pathway = np.full(size, NO_BEHAVIOUR), np.ones(size, np.int64)
        self._behaviour = np.full(size, NO_BEHAVIOUR)
        self.scores = np.zeros(size, np.float32)
        # A named flow keeps the model's class even if a behaviour fires.
        self.alerts, self._named, self._filed = np.zeros((3, size), bool)
        if verdicts is not None:
            self.scores[:] = verdicts["score"].to_numpy()
            self.alerts[:] = verdicts["alert"].to_numpy()
            self._named = self.alerts & pc.not_equal(verdicts["family"], UNKNOWN).to_numpy()
            self._family[self.alerts] = _enlist(self._families, verdicts["family"].filter(self.alerts))
            self._pathway[self.alerts] = _enlist(self._pathways, verdicts["pathway"].filter(self.alerts))
        self._lost, self._by_model = lost, self.alerts.copy()
        if lost:
            self._named[:], self._family[self.alerts] = False, len(self._families)
            self._families.append(UNKNOWN)
        # The second half of the list names each pathway together with a behaviour.
        self._joint = len(self._pathways)
        self._pathways += [f"{name}+{PATHWAY}" for name in self._pathways]

    def blame(self, index: np.ndarray, behaviours: np.ndarray, scores: np.ndarray) -> None:
        """Note that behaviours claim some flows."""
        both = index[self._by_model[index]]
        self._behaviour[index], self.alerts[index] = behaviours, True
        self.scores[index] = np.maximum(self.scores[index], scores)
        joint = self._pathway[both] % self._joint + self._joint
        self._pathway[index], self._pathway[both] = 0, joint
        index = index[~self._named[index]]
        self._family[index] = self._behaviour[index]

    def uphold(self, index: np.ndarray, behaviours: np.ndarray, scores: np.ndarray) -> None:
        """Note that some flows are already in the incidents of these behaviours, and must not be filed again."""
        self._named[index], self._filed[index] = False, True
        self.blame(index, behaviours, scores)

    def file(self, folder: IncidentCorrelator, records: np.ndarray, groups: Mapping[str, str | None]) -> np.ndarray:
        """Put the alerting flows into incidents, and return each flow's dossier, or 0."""
        serials = np.zeros(len(records), np.int64)
        index = np.flatnonzero(self.alerts & ~self._filed)
        cases = self._family[index] * (NO_BEHAVIOUR + 1) + self._behaviour[index]
        pathways = np.array(self._pathways, object)
        for case in np.flatnonzero(np.bincount(cases)):
            family, behaviour = divmod(case, NO_BEHAVIOUR + 1)
            name, chosen = self._families[family], index[cases == case]
            kind = DETECTORS[family].kind if family < NO_BEHAVIOUR else class_policy(name, groups.get(name))
            fold = None
            if self._lost and behaviour == NO_BEHAVIOUR:
                kind = OUT_OF_DISTRIBUTION
            if behaviour < NO_BEHAVIOUR:
                fold, kind = (
                    DETECTORS[behaviour].kind.fold,
                    replace(kind, evidence=DETECTORS[behaviour].kind.evidence),
                )
            alerts = Alerts(records.take(chosen), self.scores[chosen], pathways[self._pathway[chosen]])
            serials[chosen] = folder.add(kind, alerts, fold)
        return serials

    def append_to(self, batch: pa.Table) -> pa.Table:
        families = pa.array(self._families, pa.string()).take(self._family)
        pathways = pa.array(self._pathways, pa.string()).take(self._pathway)
        for name, values in zip(
            COLUMNS, (pa.array(self.alerts), pa.array(self.scores), families, pathways), strict=True
        ):
            batch = batch.append_column(name, values)
        return batch


def _enlist(names: list, column: pa.ChunkedArray) -> np.ndarray:
    """Add a column's distinct values to a list, and return each row's place in it."""
    encoded = column.cast(pa.string()).combine_chunks().dictionary_encode(null_encoding="encode")
    places = encoded.indices.to_numpy() + len(names)
    names += encoded.dictionary.to_pylist()
    return places
