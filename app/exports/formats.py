"""The formats, and a search's incidents in one of them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Literal

from app.exports.findings import findings_matching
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

    def chunks(self) -> Iterator[bytes]:
        form = FORMATS[self.format]
        yield form.heading.encode()
        for batch in findings_matching(self.query()):
            yield "".join(f"{form.writer.finding(each)}\n" for each in batch).encode()
