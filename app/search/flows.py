"""Searching stored flows. A search is a flow list's query string."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import reduce
from pathlib import Path
from typing import Annotated, Any, Self
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from pydantic import BaseModel, BeforeValidator, Field, model_validator

from app.search.latest_first import END, Matches, SearchCursor, latest_matches
from app.store import files, networks
from app.store.database import db
from app.store.flow_fields import without_empty_scores
from app.store.tables import Run, Segment
from app.triage.search import Search, Words
from app.web.formatting import PROTOCOLS
from app.web.forms import validated
from ml.errors import InputError
from ml.flows import table
from ml.flows.packed_addresses import pack_all
from ml.flows.storage import FlowFileReader, write_table

"""The columns that a list of flows shows."""
PAGE_SECONDS = 2.0
MOST_DOWNLOADED = 1_000_000
DOWNLOAD_SECONDS = 120.0
_SCHEMA = pa.schema(
    [
        *[("run_id", pa.int64()), ("row", pa.int64())],
        *((column.name, column.type) for column in (table.IDENTITY | table.CORE).values()),
        *[("alert", pa.bool_()), ("score", pa.float32()), ("family", pa.string()), ("pathway", pa.string())],
    ]
)
_COLUMNS = {
    "alert": ("alert",),
    "family": ("family",),
    "truth": ("truth",),
    "attack": ("truth",),
    "address": ("src_ip", "dst_ip"),
    "port": ("src_port", "dst_port"),
    "protocol": ("protocol",),
    "community_id": ("community_id",),
    "since": ("time",),
    "until": ("time",),
}
"""A filter matches if any of its columns does."""


def _protocol_number(given: Any) -> Any:
    return {name.lower(): number for number, name in PROTOCOLS.items()}.get(str(given).strip().lower(), given)


class FlowSearch(BaseModel):
    address: networks.Network | None = Field(default=None, description="An address or a CIDR network, at either end.")
    port: int | None = Field(default=None, ge=0, le=65535, description="At either end.")
    community_id: Words | None = None
    protocol: Annotated[int, Field(ge=0, le=65535), BeforeValidator(_protocol_number)] | None = None
    family: Words | None = None
    alert: bool | None = None
    source: str | None = Field(
        default=None, pattern=r"^(sensor|run)-[0-9]{1,9}$", description="Such as sensor-1 or run-7."
    )
    since: datetime | None = Field(default=None, description="By when the flow began, as is `until`.")
    until: datetime | None = None
    zone: str | None = Field(default=None, max_length=64, description="For times without one. UTC if unset.")
    truth: Words | None = Field(default=None, description="The true class, which the flows of an evaluation have.")
    attack: bool | None = Field(default=None, description="Whether the true class is an attack.")
    after: str | None = Field(
        default=None, pattern=r"^-?[0-9]{1,16}_[0-9]{1,9}_[0-9]{1,18}$", description="The last answer's `next`."
    )

    @model_validator(mode="after")
    def _as_in_the_queue(self) -> Self:
        shared = ("community_id", "since", "until", "zone")
        read = validated(Search, {name: getattr(self, name) for name in shared})
        for name in shared:
            setattr(self, name, getattr(read, name))
        return self

    @property
    def sought(self) -> dict[str, Any]:
        return {name: value for name in _COLUMNS if (value := getattr(self, name)) is not None}

    def rows(self, run: Run) -> np.ndarray | range:
        """Every stored match in one run, in order."""
        if not self.sought and run.stored_flows == run.flows and run.kind != "sensor":
            return range(run.flows)
        found = [np.empty(0, np.int64)]
        for first_row, file in db.session.execute(
            sa.select(Segment.first_row, Segment.file).filter_by(run_id=run.id)
        ).all():
            groups = FlowFileReader(files.path_of(file)).groups(self.columns or ["alert"])
            found += [first_row + start + np.flatnonzero(self.holds(batch)) for start, batch in groups]
        return np.sort(np.concatenate(found))

    @property
    def columns(self) -> list[str]:
        return sorted({column for name in self.sought for column in _COLUMNS[name]})

    def holds(self, batch: pa.Table) -> np.ndarray:
        """Which flows match. None does where the source lacks all the columns of a filter."""
        chosen = np.ones(batch.num_rows, bool)
        for name, value in self.sought.items():
            if chosen.any():
                tests = (_holds(name, batch[each], value) for each in _COLUMNS[name] if each in batch.column_names)
                chosen &= reduce(np.logical_or, tests, np.zeros_like(chosen))
        return chosen


@dataclass(frozen=True)
class FlowResults:
    flows: pa.Table
    """The latest first, with `run_id` and `row`."""
    next: str | None
    """Where to go on from, unless every stored flow has been looked at."""
    reached: datetime | None
    """About how far back the search got."""


def find_flows(search: FlowSearch, limit: int = 50, seconds: float = PAGE_SECONDS) -> FlowResults:
    """The next matches among the sensors' flows and each dataset's latest scoring, as many as the time allows."""
    before = SearchCursor(*map(int, search.after.split("_"))) if search.after else END
    found = latest_matches(_segments(search), search.columns, search.holds, before, limit, seconds)
    if not found.next:
        return FlowResults(_read(found), None, None)
    return FlowResults(
        _read(found), "_".join(map(str, found.next)), found.next.time if found.next.microseconds else None
    )


def write_found(search: FlowSearch, path: Path, zone: ZoneInfo) -> None:
    """Write every match to a `.csv` or `.parquet` file, with times in a zone."""
    found = find_flows(search.model_copy(update={"after": None}), MOST_DOWNLOADED, DOWNLOAD_SECONDS)
    if found.next:
        raise InputError(
            f"A download may hold {MOST_DOWNLOADED:,} flows and take {DOWNLOAD_SECONDS:.0f} seconds to find: "
            "narrow the search, as by its times."
        )
    times = found.flows["time"].cast(pa.timestamp("us", zone.key))
    write_table([found.flows.set_column(_SCHEMA.get_field_index("time"), "time", times)], path)


def searched_runs() -> sa.ColumnElement[bool]:
    """A dataset that was scored again is searched once, and evaluations are copies of datasets."""
    later = sa.orm.aliased(Run)
    again = sa.exists().where(later.dataset_id == Run.dataset_id, later.kind == "scoring", later.id > Run.id)
    return (Run.kind == "sensor") | ((Run.kind == "scoring") & ~again)


def _segments(search: FlowSearch) -> sa.ColumnElement[bool]:
    kind, _, number = (search.source or "").partition("-")
    runs = {"run": Run.id, "sensor": Run.sensor_id}[kind] == int(number) if kind else searched_runs()
    chosen: sa.ColumnElement[bool] = Segment.run_id.in_(sa.select(Run.id).where(runs))
    if search.since:
        chosen &= Segment.last_time.is_(None) | (Segment.last_time >= search.since)
    if search.until:
        chosen &= Segment.first_time.is_(None) | (Segment.first_time < search.until)
    return chosen


def _read(found: Matches) -> pa.Table:
    parts, ranks = [_SCHEMA.empty_table()], [np.empty(0, np.int64)]
    _, _, rows, numbers = found.places.T
    for number in np.unique(numbers):
        group, own = found.groups[number], np.flatnonzero(numbers == number)
        with suppress(FileNotFoundError, sa.exc.NoResultFound):
            run = db.session.get_one(Run, group.latest.run_id)
            flows = FlowFileReader(files.path_of(group.file)).rows(rows[own] - group.file_start, _SCHEMA.names[2:])
            flows = flows.append_column("row", [rows[own]]).append_column("run_id", pa.repeat(run.id, len(own)))
            parts.append(without_empty_scores(_uniform(flows), run))
            ranks.append(own)
    return pa.concat_tables(parts).take(np.argsort(np.concatenate(ranks)))


def _holds(name: str, column: pa.ChunkedArray, value: Any) -> np.ndarray:
    if name == "address" and "/" in value:
        distinct = pc.unique(column).drop_null()
        inside = networks.inside(pack_all(distinct.to_pylist()), value)
        held = pc.is_in(column, distinct.filter(inside))
    elif name in ("family", "truth"):
        held = pc.equal(pc.utf8_lower(column), value.lower())
    elif name == "attack":
        held = pc.equal(pc.not_equal(column, table.BENIGN), value)
    else:
        held = {"since": pc.greater_equal, "until": pc.less}.get(name, pc.equal)(column, value)
    return held.fill_null(False).to_numpy()


def _uniform(flows: pa.Table) -> pa.Table:
    """Sources differ in their columns."""
    columns = [flows[each.name] if each.name in flows.column_names else pa.nulls(len(flows)) for each in _SCHEMA]
    return pa.table(columns, _SCHEMA.names).cast(_SCHEMA)
