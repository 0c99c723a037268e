"""Which flows of the synthetic capture belong to which attack."""

from dataclasses import dataclass

import pyarrow as pa

from ml.flows.table import BENIGN

FlowEndpoints = tuple[str, int, str, int]
"""A flow's client, client port, server and server port."""

BENIGN_LABEL = "Benign"


@dataclass(frozen=True)
class Attack:
    family: str
    """The behaviour that should name it. It is the label too, so a model and the behaviour share one incident."""
    group: str
    openings: frozenset[FlowEndpoints]


def label(batch: pa.Table, truth: list[Attack]) -> pa.Table:
    """The capture's metered flows, with `label` and `group`."""
    classes = {opening: (attack.family, attack.group) for attack in truth for opening in attack.openings}
    openings = zip(*(batch[name].to_pylist() for name in ("src_ip", "src_port", "dst_ip", "dst_port")), strict=True)
    found = [classes.get(opening, (BENIGN_LABEL, BENIGN)) for opening in openings]
    for place, name in enumerate(("label", "group")):
        batch = batch.select([column for column in batch.schema.names if column != name])
        batch = batch.append_column(name, pa.array([names[place] for names in found], pa.string()))
    return batch
