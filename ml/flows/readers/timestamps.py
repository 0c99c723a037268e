"""Parses timestamps in any format to UTC. An ambiguous date must be resolved by other dates or by the user."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ml.errors import InputError
from ml.flows.readers.options import ReadOptions
from ml.flows.table import IDENTITY

UTC_TIME = IDENTITY["time"].type
SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}

_EPOCH = datetime(1970, 1, 1)
_MINUTE, _HOUR, _DAY = 60e6, 3600e6, 86400e6
_LAST = (datetime(2200, 1, 1) - _EPOCH).total_seconds() * 1e6
_SPREADSHEET_EPOCH = 25569
_STAMP = (
    r"(?i)^(?P<date>.{6,}?)(?:[ T_,@]+(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r"[\s\x{a0}\x{202f}]*(?:(?P<half>[ap])\.?m\.?)?\s*(?P<zone>Z|UTC|GMT|(?:UTC|GMT)?[-+]\d\d(?::?\d\d)?)?)?$"
)


@dataclass(frozen=True)
class DatasetPeriod:
    """The days on which a public dataset was recorded, in working hours and on a 12-hour clock without AM or PM."""

    name: str
    first: date
    last: date
    zone: str | None = None


class TimeParser:
    """Parses the times of one dataset. Until `settle` is called, it only learns the order of day and month."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._order = options.date_order
        self._numeric_dates = False
        self._unclear = ""
        self._settled = False
        self.day_first_by_convention = False
        """Set if the dates have the exact format of a tool that puts the day first."""

    @property
    def undecided(self) -> bool:
        return self._numeric_dates and self._order is None

    def settle(self, note: Callable[[str], None]) -> None:
        if self._order is None and self._unclear:
            if not self.day_first_by_convention:
                raise self._refusal()
            self._order = "day-first"
            note("Dates were read day first, as the tool writes them; state the date order (--date-order) if not.")
        self._settled = True

    def from_numbers(self, values: pa.Array, unit: str, spreadsheet: bool, note: Callable[[str], None]) -> pa.Array:
        """Epoch times in the stated unit, or in the one that their size implies, or a spreadsheet's serial dates."""
        # Far beyond any time in any unit, and small enough to be multiplied.
        counts = values.to_numpy(zero_copy_only=False).clip(-1e30, 1e30)
        if unit := unit or self._options.time_unit or "":
            return _timestamps(counts * (SECONDS[unit] * 1e6))
        if spreadsheet and np.all(np.isnan(counts) | ((counts >= _SPREADSHEET_EPOCH) & (counts < 80_000))):
            return self._from_local(np.rint((counts - _SPREADSHEET_EPOCH) * 86400e3) * 1e3, (), note)
        return _timestamps(counts * np.select([counts >= 1e17, counts >= 1e14, counts >= 1e11], [1e-3, 1, 1e3], 1e6))

    def from_text(self, cells: pa.Array, recordings: Sequence[DatasetPeriod], note: Callable[[str], None]) -> pa.Array:
        """Dates with times; null where a cell cannot be read."""
        dashed = pc.replace_substring(cells, "/", "-")
        for kind in (pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC")):
            try:
                dashed.drop_null()[:1].cast(kind)
                return self.from_timestamps(dashed.cast(kind), recordings, note)
            except pa.ArrowInvalid:
                continue
        encoded = cells.dictionary_encode()
        return self._from_parts(pc.utf8_trim_whitespace(encoded.dictionary), recordings, note).take(encoded.indices)

    def from_timestamps(
        self, times: pa.Array, recordings: Sequence[DatasetPeriod], note: Callable[[str], None]
    ) -> pa.Array:
        zone = getattr(times.type, "tz", None)
        micros = times.cast(pa.timestamp("us", zone), safe=False).cast(pa.int64()).to_numpy(zero_copy_only=False)
        return _timestamps(micros) if zone else self._from_local(micros.astype(float), recordings, note)

    def _from_parts(
        self, cells: pa.Array, recordings: Sequence[DatasetPeriod], note: Callable[[str], None]
    ) -> pa.Array:
        day, hour, minute, second, half, zone = pc.extract_regex(cells, _STAMP).flatten()
        hours, minutes, seconds = (_floats(part) for part in (hour, minute, second))
        noon = _each(half, lambda letter: {"a": 0, "p": 12}.get(letter.lower(), np.nan))
        hours = np.where(np.isnan(noon), hours, hours % 12 + noon)
        local = _each(day, lambda text: self._day(text, recordings)) + hours * _HOUR + minutes * _MINUTE
        local = np.where((hours < 24) & (minutes < 60) & (seconds < 61), local + np.rint(seconds * 1e6), np.nan)
        offsets = _each(zone, _offset)
        zoned = ~np.isnan(offsets)
        unzoned = self._from_local(np.where(zoned, np.nan, local), recordings, note, np.isnan(noon))
        return pc.if_else(pa.array(zoned), _timestamps(local - offsets), unzoned)

    def _from_local(
        self,
        local: np.ndarray,
        recordings: Sequence[DatasetPeriod],
        note: Callable[[str], None],
        bare: np.ndarray | bool = True,
    ) -> pa.Array:
        """Wall-clock microseconds as UTC. `bare` marks the times that were written without AM or PM."""
        stated = self._options
        early = bare & (local % _DAY >= _HOUR) & (local % _DAY < 8 * _HOUR)
        afternoon = early & (stated.clock == "working-hours")
        zones = []
        rest = ~np.isnan(local)
        for recording in recordings:
            during = (local >= _midnight(recording.first)) & (local < _midnight(recording.last) + _DAY)
            if stated.clock is None and (during & early).any():
                afternoon |= during & early
                note(
                    f"{recording.name} writes no AM or PM, so 1:00 to 7:59 was read as afternoon; "
                    "state the clock (--clock 24-hour) if this file differs."
                )
            if recording.zone and not stated.time_zone and during.any():
                zones.append((during, recording.zone))
                rest &= ~during
                note(f"Times were converted from {recording.zone}, where {recording.name} was recorded.")
        if stated.time_zone:
            zones.append((rest, stated.time_zone))
        elif rest.any():
            note("Times have no zone and were read as UTC; state the time zone (--time-zone) if they are local.")
        local = local + afternoon * 12 * _HOUR
        for rows, zone in zones:
            local[rows] -= _zone_offsets(local[rows], zone)
        return _timestamps(local)

    def _day(self, text: str, recordings: Sequence[DatasetPeriod]) -> float:
        numeric = re.fullmatch(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)", text)
        if not numeric:
            return _midnight(_plain_date(text))
        first, second, year = int(numeric[1]), int(numeric[3]), int(numeric[4])
        if year < 100:
            year += 2000 if year < 69 else 1900
        readings = {"day-first": _date(year, second, first), "month-first": _date(year, first, second)}
        possible = {order: day for order, day in readings.items() if day}
        recorded = {order: day for order, day in possible.items() if any(r.first <= day <= r.last for r in recordings)}
        if recorded and not self._options.date_order:
            possible = recorded
        elif self._order or numeric[2] == ".":
            return _midnight(readings[self._order or "day-first"])
        elif possible:
            self._numeric_dates = True
        if len(possible) == 1:
            self._order = self._order or ("day-first" if "day-first" in possible else "month-first")
        elif len(set(possible.values())) == 2:
            self._unclear = self._unclear or text
            if self._settled:
                raise self._refusal()
        return _midnight(next(iter(possible.values()), None))

    def _refusal(self) -> InputError:
        return InputError(
            f"The date {self._unclear} could have the day or the month first, and no other date in the file tells: "
            "state the date order (--date-order day-first or month-first)."
        )


def _plain_date(text: str) -> date | None:
    """A date that starts with its year or names its month."""
    if parts := re.fullmatch(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)|(\d{4})(\d\d)(\d\d)", text):
        return _date(*(int(part) for part in parts.groups() if part))
    if ":" in text or len(re.findall(r"\d+", text)) != 2 or not re.search(r"[A-Za-z]{3}", text):
        return None
    from dateutil.parser import parse

    try:
        return parse(text, dayfirst=True).date()
    except (ValueError, OverflowError):
        return None


def _date(year: int, month: int, day: int) -> date | None:
    try:
        return date(year, month, day)
    except ValueError:
        return None


def _midnight(day: date | None) -> float:
    return (day - _EPOCH.date()).days * _DAY if day else np.nan


def _offset(zone: str) -> float:
    if parts := re.search(r"([-+])(\d\d):?(\d\d)?", zone):
        return int(f"{parts[1]}1") * (int(parts[2]) * _HOUR + int(parts[3] or 0) * _MINUTE)
    return 0.0 if zone else np.nan


def _zone_offsets(local: np.ndarray, name: str) -> np.ndarray:
    # Clocks change on a quarter of an hour, so each is looked up once.
    quarters, rows = np.unique(np.clip(local, 0, _LAST) // (15 * _MINUTE), return_inverse=True)
    offsets = (ZoneInfo(name).utcoffset(_EPOCH + timedelta(minutes=15 * quarter)) for quarter in quarters)
    return np.array([(offset or timedelta()).total_seconds() * 1e6 for offset in offsets])[rows]


def _each(cells: pa.Array, read: Callable[[str], float]) -> np.ndarray:
    encoded = cells.dictionary_encode()
    values = pa.array([read(text) for text in encoded.dictionary.to_pylist()], pa.float64())
    return values.take(encoded.indices).to_numpy(zero_copy_only=False)


def _floats(cells: pa.Array) -> np.ndarray:
    return pc.utf8_lpad(pc.replace_substring(cells, ",", "."), 1, "0").cast(pa.float64()).to_numpy(zero_copy_only=False)


def _timestamps(micros: np.ndarray) -> pa.Array:
    usable = (micros > -_DAY) & (micros < _LAST)
    return pa.array(np.rint(np.where(usable, micros, 0)).astype(np.int64), UTC_TIME, mask=~usable)
