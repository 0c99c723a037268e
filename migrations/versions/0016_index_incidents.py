"""Make incidents that were stored without search terms searchable"""

import zlib
from collections import defaultdict
from contextlib import suppress

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"

COLUMNS = ("dst_port", "community_id", "src_ip", "dst_ip")
UNINDEXED = "SELECT id, run_id, members FROM incidents WHERE id NOT IN (SELECT incident_id FROM incident_terms)"
SEGMENTS = "SELECT first_row, file FROM segments WHERE run_id = :run"
INSERT = (
    "INSERT INTO incident_terms (incident_id, ports, community_ids, sources, targets) "
    "VALUES (:incident, :ports, :ids, :sources, :targets)"
)


def upgrade() -> None:
    connection, runs = op.get_bind(), defaultdict(dict)
    for incident, run, members in connection.execute(sa.text(UNINDEXED)):
        runs[run][incident] = bytes(members)
    for run, incidents in runs.items():
        for first_row, file in connection.execute(sa.text(SEGMENTS), {"run": run}).all():
            with suppress(FileNotFoundError):
                if terms := _terms(incidents, first_row, file):
                    connection.execute(sa.text(INSERT), terms)


def _terms(incidents: dict[int, bytes], first_row: int, file: str) -> list[dict[str, object]]:
    """A row for each incident that has flows in a file."""
    # Every start loads every migration, and only this rare step needs these.
    import numpy as np
    import pyarrow.parquet as pq

    from app.store.files import path_of
    from ml.flows.packed_addresses import pack_all

    present = [name for name in COLUMNS if name in pq.read_schema(path_of(file)).names]
    flows, terms = pq.read_table(path_of(file), columns=present).combine_chunks(), []
    for incident, packed in incidents.items():
        rows = np.empty(0, np.int64)
        while packed:
            end = 4 + int.from_bytes(packed[:4], "little")
            rows, packed = np.append(rows, np.frombuffer(zlib.decompress(packed[4:end]), "<i8").cumsum()), packed[end:]
        own = flows.take(rows[(rows >= first_row) & (rows < first_row + len(flows))] - first_row)
        ports, ids, sources, targets = (
            own[name].unique().drop_null().to_pylist() if name in present else [] for name in COLUMNS
        )
        if len(own):
            texts = {"ports": f",{','.join(map(str, ports))},", "ids": "".join(each[2:14] for each in ids)}
            terms.append({"incident": incident, **texts, "sources": pack_all(sources), "targets": pack_all(targets)})
    return terms
