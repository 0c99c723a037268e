"""Combines the findings on one batch, and writes them into its columns."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ml.detection.contract import Detector, Finding
from ml.detection.model_adapter import COLUMNS
from ml.flows.records import join
from ml.flows.table import BENIGN, UNKNOWN


def without_rivals(findings: Sequence[Finding], detectors: Sequence[Detector]) -> list[Finding]:
    """One finding for each flow in each competition: direct before indirect, then by the order of `detectors`."""
    findings = sorted(filter(len, findings), key=lambda finding: detectors.index(finding.detector))
    if not findings:
        return []
    competitions = [detector.exclusive_within for detector in detectors]
    ranks = [
        (detectors.index(each.detector), each.indirect, competitions.index(each.detector.exclusive_within))
        for each in findings
    ]
    sizes = [len(finding) for finding in findings]
    rank, indirect, competition = np.repeat(ranks, sizes, axis=0).T
    rows = np.concatenate([finding.flows["row"] for finding in findings])
    scores = np.concatenate([finding.scores for finding in findings])
    order = np.lexsort((-scores, rank, indirect, competition, rows))
    kept = np.ones(len(rows), bool)
    kept[order[1:]] = (rows[order[1:]] != rows[order[:-1]]) | (np.diff(competition[order]) != 0)
    return list(filter(len, map(Finding.where, findings, np.split(kept, np.cumsum(sizes[:-1])))))


def gathered(findings: Sequence[Finding]) -> Iterator[Finding]:
    """One finding in row order for each detector and policy, however many rules made it."""
    alike: dict[tuple, list[Finding]] = {}
    for finding in filter(len, findings):
        alike.setdefault((finding.detector, id(finding.policy), id(finding.assessment), finding.counted), []).append(
            finding
        )
    for parts in alike.values():
        flows = join([part.flows for part in parts])
        scores, pathways = (np.concatenate([getattr(part, name) for part in parts]) for name in ("scores", "pathways"))
        yield replace(parts[0], flows=flows, scores=scores, pathways=pathways).take(np.argsort(flows["row"]))


def with_model(
    findings: Sequence[Finding], by_model: Sequence[Finding], scores: np.ndarray, first_row: int
) -> Iterator[Finding]:
    """A model's alert joins the flow's first other finding, and gives it its class as the family if it has one."""
    alert, pathways = np.full(len(scores), -1), np.full(len(scores), "", object)
    for place, finding in enumerate(by_model):
        at = finding.flows["row"] - first_row
        alert[at], pathways[at] = place, finding.pathways
    # The last entry serves flows with no alert.
    has_class = np.array([*(finding.policy.family != UNKNOWN for finding in by_model), False])
    for finding in findings:
        at = finding.flows["row"] - first_row
        joint, both = finding.pathways.copy(), alert[at] >= 0
        joint[both] = pathways[at[both]] + "+" + joint[both]
        finding = replace(finding, scores=np.maximum(finding.scores, scores[at]), pathways=joint)
        classes = np.where(has_class[alert[at]] & (not finding.counted), alert[at], -1)
        alert[at] = -1
        for place in np.unique(classes):
            policy = own = finding.policy
            if place >= 0:
                policy = replace(
                    by_model[place].policy, group_by=own.group_by, evidence=own.evidence, merges_crowds=False
                )
            yield replace(finding.where(classes == place), policy=policy)
    yield from filter(len, (finding.where(alert[finding.flows["row"] - first_row] >= 0) for finding in by_model))


def with_columns(batch: pa.Table, first_row: int, findings: Sequence[Finding], scores: np.ndarray) -> pa.Table:
    """A batch with the `COLUMNS`. A flow has its highest score, and the family and pathway of its first finding."""
    scores, family, pathway = scores.copy(), np.zeros(len(scores), np.int64), np.zeros(len(scores), np.int64)
    families, pathways = [BENIGN], [np.array([None])]
    for finding in reversed(findings):
        at = finding.flows["row"] - first_row
        scores[at] = np.maximum(scores[at], finding.scores)
        family[at], pathway[at] = len(families), sum(map(len, pathways)) + np.arange(len(at))
        families.append(finding.policy.family)
        pathways.append(finding.pathways)
    texts = (pa.array(families).take(family), pa.array(np.concatenate(pathways), pa.string()).take(pathway))
    for name, values in zip(COLUMNS, (pa.array(family > 0), pa.array(scores), *texts), strict=True):
        batch = batch.append_column(name, values)
    return batch
