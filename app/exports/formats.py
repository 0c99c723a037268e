"""The formats, and a search's incidents in one of them."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, tzinfo
from functools import cached_property, partial
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Literal

from app.exports.records import LONGEST_TEXT, ExportedIncident, Notice, findings_matching
from app.triage.search import Search


@dataclass(frozen=True)
class Format:
    title: str
    suffix: str
    media_type: str
    """Of one record."""
    module: str
    """In this package. Its `finding` and `notice` each give one record without its line break."""

    @cached_property
    def writer(self) -> ModuleType:
        return import_module(f"{__package__}.{self.module}")

    @property
    def heading(self) -> str:
        """What a file begins with, if the module has a `HEADING`."""
        return getattr(self.writer, "HEADING", "")

    @property
    def file_type(self) -> str:
        return self.media_type.replace("/json", "/x-ndjson")

    def record(self, about: ExportedIncident | Notice, most_bytes: int | None = None) -> str:
        """To fit in `most_bytes`, the longest texts are cut before they are encoded, so that the record stays valid."""
        write = self.writer.finding if isinstance(about, ExportedIncident) else self.writer.notice
        whole = write(about)
        if most_bytes is None or len(whole.encode()) <= most_bytes:
            return whole
        lengths = range(1, LONGEST_TEXT + 1)
        return write(about.cut(bisect_right(lengths, most_bytes, key=lambda at: len(write(about.cut(at)).encode()))))


FORMATS = {
    "csv": Format("CSV", ".csv", "text/csv", "spreadsheet"),
    "eve": Format("Suricata EVE", ".eve.jsonl", "application/json", "eve"),
    "ecs": Format("Elastic ECS", ".ecs.jsonl", "application/json", "ecs"),
    "ocsf": Format("OCSF", ".ocsf.jsonl", "application/json", "ocsf"),
    "cef": Format("CEF", ".cef", "text/plain", "cef"),
}
if TYPE_CHECKING:
    FormatName = str
else:
    FormatName = Literal[tuple(FORMATS)]


class Export(Search):
    format: FormatName = "csv"

    def chunks(self, zone: tzinfo = UTC) -> Iterator[bytes]:
        """People read CSV, so its times are in `zone`. The other formats are for programs, and stay in UTC."""
        form = FORMATS[self.format]
        write = partial(form.writer.finding, zone=zone) if self.format == "csv" else form.writer.finding
        yield form.heading.encode()
        for batch in findings_matching(self.query()):
            yield "".join(f"{write(each)}\n" for each in batch).encode()
