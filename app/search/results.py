"""A search's matches: a page of them in some order, a download, or some columns of them all."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.search.latest_first import END, Matches, RowGroup, SearchCursor, key_of, latest_matches
from app.search.query import ROW_SORTS, RecordSearch, column_of, uniform
from app.web.row_limit import row_limit
from ml.errors import InputError
from ml.flows.storage import write_table

PAGE_SECONDS = 2.0
SCAN_SECONDS = 20.0
"""For an answer that depends on every match, such as the largest or a count."""
MOST_DOWNLOADED = 1_000_000
DOWNLOAD_SECONDS = 120.0
MOST_COLLECTED = 200_000


@dataclass(frozen=True)
class SearchResults:
    rows: pa.Table
    next: str | None = None
    """Where to go on from, if there may be more."""
    reached: datetime | None = None
    """About how far back the search got, if earlier rows were left unread."""


class Scan:
    """The row groups of a search, the latest first, until the time is up or a page's limit on rows is reached."""

    def __init__(self, search: RecordSearch, seconds: float = SCAN_SECONDS) -> None:
        self._groups, self._deadline = search.matching_groups(), time.monotonic() + seconds
        self.reached: datetime | None = None

    def __iter__(self) -> Iterator[RowGroup]:
        read = 0
        for group in self._groups:
            if read and (time.monotonic() > self._deadline or read >= row_limit()):
                self.reached = group.latest.time
                return
            read += len(group)
            yield group

    def stop(self) -> None:
        self._deadline = 0.0


def find(search: RecordSearch, limit: int = 50, seconds: float | None = None) -> SearchResults:
    """The next matches among the sensors and each dataset's latest scoring, as many as the time allows."""
    sort, before = search.sort or "latest", SearchCursor(*map(int, search.after.split("_"))) if search.after else END
    if sort not in ROW_SORTS:
        raise InputError(f"Only groups can be sorted by {sort}: choose a column to group by, or another order.")
    if sort == "duration" and "duration" not in search.SCHEMA.names:
        raise InputError("Events have no duration: choose another order.")
    if sort == "latest":
        before = min(END, max(before, SearchCursor(-(10**16), 0, 0)))
        groups, seconds = search.matching_groups(before), PAGE_SECONDS if seconds is None else seconds
        found = latest_matches(groups, partial(_keys, search, sort), before, limit, seconds)
        reached = found.next.time if found.next and found.next.key and len(found.places) < limit else None
    elif sort == "earliest":
        found, reached = _earliest_matches(search, before, limit, SCAN_SECONDS if seconds is None else seconds), None
    else:
        found, scan = Matches(), Scan(search, SCAN_SECONDS if seconds is None else seconds)
        for group in scan:
            found.add(group, *_keys(search, sort, group), before, limit)
        found, reached = found.cut(limit), scan.reached
    return SearchResults(_listed(search, found), found.next and "_".join(map(str, found.next)), reached)


def collect(
    search: RecordSearch,
    columns: Iterable[str],
    keep: Callable[[pa.Table], np.ndarray | pa.ChunkedArray] | None = None,
    most: int = MOST_COLLECTED,
) -> SearchResults:
    """Some columns of about the `most` latest matches that also pass a test, in time order."""
    schema = pa.schema([search.SCHEMA.field(name) for name in dict.fromkeys(("time", *columns))])
    scan, parts, size = Scan(search), [schema.empty_table()], 0
    for group in scan:
        rows, batch = search.matches(group, schema.names)
        if len(rows):
            batch = uniform(batch, schema)
            parts.append(batch.filter(keep(batch)) if keep else batch)
            if (size := size + len(parts[-1])) > most:
                scan.stop()
    return SearchResults(pa.concat_tables(parts).sort_by("time"), None, scan.reached)


def write_found(search: RecordSearch, path: Path, zone: ZoneInfo) -> None:
    """Write every match to a `.csv` file, with times in a zone."""
    found = find(search.model_copy(update={"after": None}), MOST_DOWNLOADED, DOWNLOAD_SECONDS)
    if found.next or found.reached:
        raise InputError(
            f"A download may hold {MOST_DOWNLOADED:,} rows and take {DOWNLOAD_SECONDS:.0f} seconds to find: "
            "narrow the search, as by its times."
        )
    write_rows(found.rows, path, zone)


def write_rows(rows: pa.Table, path: Path, zone: ZoneInfo) -> None:
    for at, field in enumerate(rows.schema):
        if pa.types.is_timestamp(field.type):
            rows = rows.set_column(at, field.name, rows[at].cast(pa.timestamp("us", zone.key)))
        elif pa.types.is_list(field.type):
            rows = rows.set_column(at, field.name, pc.binary_join(rows[at], " "))
    write_table([rows], path)


def _earliest_matches(search: RecordSearch, before: SearchCursor, limit: int, seconds: float) -> Matches:
    """Files are read by their earliest row, until none can change what has been found. A key is a negated time."""
    found, deadline = Matches(), time.monotonic() + seconds

    def sooner_than(key: int) -> np.ndarray:
        return found.places[:, 0] > -key

    for file in sorted(search.stored_files(), key=lambda each: key_of(each.first_time)):
        first = key_of(file.first_time)
        if sooner_than(first).sum() > limit:
            break
        # Each page must get further than the last.
        if time.monotonic() > deadline and -first + 1 < before.key:
            found.places, found.next = found.places[sooner_than(first)], SearchCursor(-first + 1, 0, 0)
            break
        if file.last_time is None or -key_of(file.last_time) <= before.key:
            for group in sorted(search.matching_groups(within=file), key=lambda each: each.earliest):
                if sooner_than(group.earliest.key).sum() <= limit:
                    found.add(group, *_keys(search, "earliest", group), before, limit)
    return found.cut(limit)


def _keys(search: RecordSearch, sort: str, group: RowGroup) -> tuple[np.ndarray, np.ndarray]:
    """A group's matching rows, and for each a number that is larger the sooner it is listed."""
    columns = {"bytes": search.SIZES, "sent": search.SIZES[:1], "duration": ("duration",)}.get(sort, ("time",))
    rows, batch = search.matches(group, columns)
    if not len(rows):
        return rows, rows
    if columns == ("time",):
        # A row without a time must stay inside the span of its group.
        times = column_of(batch, "time", pa.int64()).cast(pa.int64()).fill_null(group.earliest.key).to_numpy()
        return rows, (times if len(times) else np.full(len(rows), group.earliest.key)) * (1 if sort == "latest" else -1)
    keys = np.zeros(len(rows))
    for name in set(columns) & set(batch.column_names):
        keys += batch[name].fill_null(0).to_numpy() * (1e6 if sort == "duration" else 1)
    return rows, np.fmin(np.fmax(keys, 0), END.key / 2).astype(np.int64)


def _listed(search: RecordSearch, found: Matches) -> pa.Table:
    parts, ranks = [search.SCHEMA.empty_table()], [np.empty(0, np.int64)]
    _, _, rows, numbers = found.places.T
    for number in np.unique(numbers):
        group, own = found.groups[number], np.flatnonzero(numbers == number)
        with suppress(FileNotFoundError):
            parts.append(search.listed(group, rows[own] - group.earliest.row))
            ranks.append(own)
    return pa.concat_tables(parts).take(np.argsort(np.concatenate(ranks)))
