"""The site's threat lists, as scoring uses them."""

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import sqlalchemy as sa
from flask import current_app

from app.store import files
from app.store.database import db
from app.store.tables import ThreatList

if TYPE_CHECKING:
    from ml.detection.contract import Detector

FOUND_LATER = "stored-"
"""Begins the key of an incident that was found in stored traffic, and not by scoring."""

log = logging.getLogger(__name__)


def all_lists() -> Sequence[ThreatList]:
    query = sa.select(ThreatList).order_by(ThreatList.name)
    return db.session.scalars(query.execution_options(populate_existing=True)).all()


def entries_of(threat_list: ThreatList) -> pa.Table:
    """Those of a list that has been read. Each expires with the list, unless it has an earlier expiry of its own."""
    table = pq.ParquetFile(files.path_of(str(threat_list.file))).read()
    own, latest = table["expires"], pa.scalar(threat_list.expires, table["expires"].type)
    expires = pc.if_else(pc.less(own, latest), own, latest).fill_null(latest)
    return table.set_column(table.column_names.index("expires"), "expires", expires)


def current_detectors() -> tuple["Detector", ...]:
    """Scoring's extra detectors. It is one query while no list changes, and the detector stays the same if one does."""
    lists = [each for each in all_lists() if each.file and not each.has_expired]
    if not lists and "threat lists" not in current_app.extensions:
        return ()
    # The detector brings Numba, which most commands never need.
    from ml.detection.intel.detector import ThreatMatcher

    used, matcher = current_app.extensions.get("threat lists") or (None, ThreatMatcher())
    if used != (wanted := [(each.file, each.expires) for each in lists]):
        tables = []
        for each in lists:
            try:
                tables.append(entries_of(each))
            except FileNotFoundError:
                if db.session.scalar(sa.select(ThreatList.id).filter_by(file=each.file)) is None:
                    return current_detectors()  # A refresh has just replaced it.
                log.warning("The store lacks the entries of the threat list %s; read it again.", each.name)
        matcher.use(tables)
        current_app.extensions["threat lists"] = wanted, matcher
    return (matcher.detector,)
