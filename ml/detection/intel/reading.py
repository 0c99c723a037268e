"""Reads a threat list into a table of entries."""

import gzip
import re
import zipfile
import zlib
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from pathlib import Path
from typing import Any

import pyarrow as pa

from ml.detection.intel.cautions import caution
from ml.detection.intel.formats import UNREADABLE, listed_in
from ml.detection.intel.indicators import recognise
from ml.errors import InputError

MOST_BYTES = 256 << 20
MOST_ENTRIES = 5_000_000
_LONGEST_NOTE = 200
_NEVER = ("", "0", "none", "null", "never", "n/a")
_AMBIGUOUS_EXPIRY = "could have the day or the month first, so the later date was taken"
_UNREADABLE_EXPIRY = "could not be read, so the entry is kept"
_EPOCH, _DEFAULT_DAYS = datetime.fromtimestamp(0, UTC), (datetime(2000, 1, 1), datetime(2004, 3, 3))
_NUMBERED_TIMES = {
    5: (datetime(1899, 12, 30, tzinfo=UTC), timedelta(days=1)),
    10: (_EPOCH, timedelta(seconds=1)),
    13: (_EPOCH, timedelta(milliseconds=1)),
}
"""By their digits."""
_TEXTS = ("kind", "value", "spelling", "source", "note", "caution")
ENTRY = pa.schema([*((name, pa.string()) for name in _TEXTS), ("expires", pa.timestamp("us", "UTC"))])
"""`value` is what is matched, `spelling` is the list's own, and `caution` says why a match would mean little."""


@dataclass
class ListContents:
    source: str
    entries: pa.Table
    skipped: Counter[str]
    doubts: Counter[str]
    """What was assumed about expiry dates, and of how many."""

    def sentences(self) -> list[str]:
        """What a person should know before trusting the list."""
        skipped = "".join(f" Skipped {count:,} {reason}." for reason, count in self.skipped.most_common())
        lines = [f"Threat list {self.source}: {len(self.entries):,} entries.{skipped}"]
        lines += [f"Warning: of its expiry dates, {count:,} {doubt}." for doubt, count in self.doubts.items()]
        if len(doubtful := self.entries.filter(self.entries["caution"].is_valid())):
            shown = "; ".join(f"{row['spelling']} {row['caution']}" for row in doubtful[:5].to_pylist())
            lines.append(
                f"Warning: {len(doubtful):,} of them would match ordinary traffic, and raise no incident: {shown}."
            )
        return lines


def read_list(path: Path, source: str | None = None) -> ListContents:
    """Each value once, under its first spelling and with its latest expiry."""
    source, now = source or path.name, datetime.now(UTC)
    rows: dict[str, list[Any]] = {}
    skipped, doubts = Counter[str](), Counter[str]()
    try:
        text = _text_of(path)
        for spelling, note, until, reason in listed_in(text):
            expires = _expiry(until, doubts) if until else None
            if reason or not (found := recognise(spelling)):
                skipped[reason or UNREADABLE] += 1
            elif expires and expires <= now:
                skipped["expired"] += 1
            elif earlier := rows.get(found[1]):
                earlier[-1] = expires and earlier[-1] and max(expires, earlier[-1])
            elif len(rows) == MOST_ENTRIES:
                raise InputError(f"it has more than {MOST_ENTRIES:,} entries")
            else:
                note = note and "".join(filter(str.isprintable, " ".join(note[:_LONGEST_NOTE].split())))
                rows[found[1]] = [*found, spelling, source, note, caution(*found), expires]
        # A feed that has only its comments is empty for now, and not damaged.
        if not rows and (set(skipped) == {UNREADABLE} or not (skipped or text.lstrip().startswith(("#", ";", "[")))):
            raise InputError("it holds no address, network, domain, URL or fingerprint")
    except InputError as error:
        raise InputError(f"{source} cannot be read as a threat list: {error}.") from None
    columns = [pa.array([row[at] for row in rows.values()], field.type) for at, field in enumerate(ENTRY)]
    return ListContents(source, pa.table(columns, schema=ENTRY), skipped, doubts)


def _text_of(path: Path) -> str:
    with path.open("rb") as file:
        start = file.peek(4)[:4]
        try:
            if start == b"PK\x03\x04":
                archive = zipfile.ZipFile(file)
                names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
                if len(names) != 1:
                    raise InputError("a zip must hold one file, and a workbook must be saved as CSV")
                data = archive.open(names[0]).read(MOST_BYTES + 1)
            else:
                data = (gzip.GzipFile(fileobj=file) if start[:2] == b"\x1f\x8b" else file).read(MOST_BYTES + 1)
        except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, RuntimeError):
            raise InputError("its compression is damaged or encrypted") from None
    if len(data) > MOST_BYTES:
        raise InputError(f"it is larger than {MOST_BYTES >> 20} MiB")
    text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")
    if "\0" in text[:4096]:
        raise InputError("it is not text")
    # Text that was copied from a web page or a chat often has invisible characters in it, or a fence around it.
    text = re.sub(r"(?m)^```\w*\s*$", "", text) if "```" in text else text
    return text.replace("\u200b", "").replace("\ufeff", "").replace("\xa0", " ")


def _expiry(given: Any, doubts: Counter[str]) -> datetime | None:
    """An entry must not expire before its list meant it to, so a time in doubt is taken as late as it may be."""
    if (text := str(given).strip()).lower() in _NEVER:
        return None
    moments = _readings(text[:_LONGEST_NOTE])
    if len(moments) != 1:
        doubts[_AMBIGUOUS_EXPIRY if moments else _UNREADABLE_EXPIRY] += 1
    return max(moments, default=None)


@lru_cache(maxsize=4096)
def _readings(text: str) -> frozenset[datetime]:
    """The times that a text may stand for. A number is a spreadsheet's days, or seconds or milliseconds since 1970."""
    from dateutil.parser import parse

    with suppress(ValueError, OverflowError):
        if number := re.fullmatch(r"(\d{5}|\d{10}|\d{13})(\.\d+)?", text):
            start, unit = _NUMBERED_TIMES[len(number[1])]
            return frozenset([start + unit * float(text)])
        if re.match(r"\d{4}-\d\d-\d\d(T|$)", text):
            moments = [datetime.fromisoformat(text)]
        else:
            orders = (False,) if re.match(r"\d{4}", text) else (False, True)
            # Two defaults show whether the text gave a whole date itself.
            moments = [parse(text, dayfirst=order, default=day) for order in orders for day in _DEFAULT_DAYS]
            moments = moments if moments[0] == moments[1] else []
        return frozenset(each.astimezone(UTC) if each.tzinfo else each.replace(tzinfo=UTC) for each in moments)
    return frozenset()
