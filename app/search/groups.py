"""Counting a search's matches by the value of a column."""

from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, Field

from app.search.query import RecordSearch, column_of
from app.search.results import SCAN_SECONDS, Scan, SearchResults
from ml.errors import InputError

MOST_GROUPS = 2_000_000
_TIME = pa.timestamp("us", "UTC")
_MEASURES = {"count": "sum", "sent": "sum", "received": "sum", "duration": "sum", "first": "min", "last": "max"}
_SCHEMA = pa.schema(
    {"value": pa.string(), "client": pa.string()}
    | {"count": pa.int64(), "sent": pa.int64(), "received": pa.int64(), "duration": pa.float64()}
    | {"first": _TIME, "last": _TIME}
)
_ORDERS = {
    "count": [("count", "descending")],
    "latest": [("last", "descending")],
    "earliest": [("first", "ascending")],
    "newest": [("first", "descending")],
    "bytes": [("bytes", "descending")],
    "sent": [("sent", "descending")],
    "duration": [("duration", "descending")],
    "rarest": [("clients", "ascending"), ("count", "ascending")],
}


class ValueGroup(BaseModel):
    """The flows or events that share one value."""

    value: str | None
    count: int
    clients: int | None = Field(description="How many different ones. Counted only for the order `rarest`.")
    sent: int | None = Field(description="Bytes from the clients.")
    received: int | None
    duration: float | None = Field(description="The seconds that its flows lasted, added up.")
    first: datetime | None
    last: datetime | None


def grouped(search: RecordSearch, column: str, seconds: float = SCAN_SECONDS) -> SearchResults:
    """A row like `ValueGroup` for each value, in the search's order."""
    try:
        search.check_column(column)
    except ValueError as error:
        raise InputError(f"To group, {error}.") from None
    sort = search.sort or "count"
    keys = ["value", "client"] if sort == "rarest" else ["value"]
    wanted = [column, "time", "duration", "late", *search.SIZES, *(["src_ip"] if sort == "rarest" else [])]
    scan, parts, waiting = Scan(search, seconds), [_SCHEMA.empty_table().select([*keys, *_MEASURES])], 0
    for group in scan:
        rows, batch = search.matches(group, wanted)
        if len(rows) and len(batch):
            parts.append(_totals(_measures(batch, column, search.SIZES), keys).cast(parts[0].schema))
            waiting += len(parts[-1])
        if waiting > MOST_GROUPS:
            parts, waiting = [_totals(pa.concat_tables(parts), keys)], 0
            if len(parts[0]) > MOST_GROUPS:
                scan.stop()
    groups = _totals(pa.concat_tables(parts), keys)
    if sort == "rarest":
        groups = _totals(groups.append_column("clients", pa.repeat(1, len(groups))), ["value"], clients="sum")
    else:
        groups = groups.append_column("clients", pa.nulls(len(groups), pa.int64()))
    # A value that only a slow answer has, such as its response code, was still seen.
    groups = groups.set_column(1, "count", pc.max_element_wise(groups["count"], 1))
    sizes = groups.append_column("bytes", pc.add(groups["sent"].fill_null(0), groups["received"].fill_null(0)))
    order = pc.sort_indices(sizes, [*_ORDERS[sort], ("value", "ascending")])
    return SearchResults(groups.take(order), None, scan.reached)


def _measures(batch: pa.Table, column: str, sizes: tuple[str, str]) -> pa.Table:
    times, late = column_of(batch, "time", _TIME), column_of(batch, "late", pa.bool_())
    # A late row repeats a request in order to add its answer.
    counts = pc.invert(late.fill_null(False)).cast(pa.int64())
    sent = column_of(batch, sizes[0], pa.int64())
    return pa.table(
        {
            "value": column_of(batch, column, pa.string()),
            "client": column_of(batch, "src_ip", pa.string()),
            "count": counts,
            "sent": sent if late.null_count == len(late) else pc.multiply(sent, counts),
            "received": column_of(batch, sizes[1], pa.int64()),
            "duration": column_of(batch, "duration", pa.float64()),
            "first": times,
            "last": times,
        }
    ).unify_dictionaries()


def _totals(rows: pa.Table, keys: list[str], **more: str) -> pa.Table:
    measures = _MEASURES | more
    filled = {name: how for name, how in measures.items() if rows[name].null_count < len(rows)}
    totals = rows.group_by(keys, use_threads=False).aggregate(list(filled.items())).rename_columns([*keys, *filled])
    return pa.table({name: column_of(totals, name, rows[name].type) for name in (*keys, *measures)})
