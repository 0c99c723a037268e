"""What detection made of a file's flows, kept on disk until each flow's batch is written."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from ml.detection.contract import Finding
from ml.detection.traffic_batch import FlowNames, distinct_objects
from ml.flows.external_sort import RowSorter
from ml.flows.host_context import COUNTS
from ml.pipeline.core import NAME_COLUMNS, Detected, Pipeline

MOST_NAMES = 2_000_000
"""Flows with further distinct names are written without one."""
_FOUND = np.dtype([("row", "i8"), ("score", "f4"), ("finding", "i4")])
_NAMED = np.dtype([("row", "i8"), *((column, "i4") for column in NAME_COLUMNS)])


class StoredResults:
    def __init__(self) -> None:
        self.contexts, self._found, self._named = RowSorter(COUNTS), RowSorter(_FOUND), RowSorter(_NAMED)
        self._emptied: list[Finding] = []
        self._texts: dict[str | None, int] = {None: 0}
        self._listed: np.ndarray | None = None

    def add(self, flows: np.ndarray, detected: Detected) -> None:
        for finding in detected.findings:
            rows = np.empty(len(finding), _FOUND)
            rows["row"], rows["score"], rows["finding"] = finding.flows["row"], finding.scores, len(self._emptied)
            self._found.add(rows)
            self._emptied.append(finding.take(np.empty(0, int)))
        if detected.context is not None:
            self.contexts.add(detected.context)
        if (known := detected.names.name.astype(bool) | detected.names.service.astype(bool)).any():
            named = np.empty(np.count_nonzero(known), _NAMED)
            named["row"] = flows["row"][known]
            for column in NAME_COLUMNS:
                named[column] = self._numbered(getattr(detected.names, column)[known])
            self._named.add(named)

    def findings(self, batch: pa.Table, first_row: int, pipeline: Pipeline) -> list[Finding]:
        """Those on the next batch."""
        rows = self._found.until(first_row + batch.num_rows)
        if not (len(rows) or pipeline.matcher):
            return []
        records, findings = pipeline.records(batch, first_row), []
        rows = rows.take(np.argsort(rows["finding"], kind="stable"))
        for own in filter(len, np.split(rows, np.flatnonzero(np.diff(rows["finding"])) + 1)):
            emptied = self._emptied[own["finding"][0]]
            found = emptied.detector.finding(records.take(own["row"] - first_row), own["score"])
            findings.append(replace(emptied, flows=found.flows, scores=found.scores, pathways=found.pathways))
        return [*findings, *pipeline.matcher.findings(records)]

    def names(self, first_row: int, end: int) -> FlowNames:
        """Those of the next batch."""
        if self._listed is None:
            self._listed = np.array(list(self._texts), object)
        names, named = FlowNames.unknown(end - first_row), self._named.until(end)
        for column in NAME_COLUMNS:
            getattr(names, column)[named["row"] - first_row] = self._listed[named[column]]
        return names

    def _numbered(self, texts: np.ndarray) -> np.ndarray:
        (distinct, codes), known = distinct_objects(texts), self._texts
        if len(known) < MOST_NAMES:
            for text in distinct:
                known.setdefault(text, len(known))
        return np.array([known.get(text, 0) for text in distinct]).take(codes)
