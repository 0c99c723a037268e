"""Reads a threat list into a table of entries."""

import gzip
import zipfile
import zlib
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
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
_TEXTS = ("kind", "value", "spelling", "source", "note", "caution")
ENTRY = pa.schema([*((name, pa.string()) for name in _TEXTS), ("expires", pa.timestamp("us", "UTC"))])
"""`value` is what is matched, `spelling` is the list's own, and `caution` says why a match would mean little."""


@dataclass
class ListContents:
    source: str
    entries: pa.Table
    skipped: Counter[str]

    def sentences(self) -> list[str]:
        """What a person should know before trusting the list."""
        skipped = "".join(f" Skipped {count:,} {reason}." for reason, count in self.skipped.most_common())
        lines = [f"Threat list {self.source}: {len(self.entries):,} entries.{skipped}"]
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
    skipped: Counter[str] = Counter()
    try:
        text = _text_of(path)
        for spelling, note, until, reason in listed_in(text):
            expires = _moment(until) if until else None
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
    return ListContents(source, pa.table(columns, schema=ENTRY), skipped)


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
    # Text that was copied from a web page often has invisible characters in it.
    return text.replace("\u200b", "").replace("\ufeff", "").replace("\xa0", " ")


def _moment(given: Any) -> datetime | None:
    """A time in ISO 8601, or in seconds since 1970. An entry whose time cannot be read does not expire."""
    text = str(given).removesuffix(" UTC")
    with suppress(ValueError, OverflowError):
        moment = (
            datetime.fromtimestamp(int(text), UTC)
            if text.isdigit() and len(text) == 10
            else datetime.fromisoformat(text)
        )
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    return None
