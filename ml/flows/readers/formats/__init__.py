"""The file formats that a table comes in: delimited text, JSON, logs, Parquet and workbooks."""

from collections.abc import Iterator
from io import TextIOWrapper
from itertools import chain
from typing import Protocol

import pyarrow as pa

from ml.errors import NotFlows
from ml.flows.readers.archives import InputFile, InputFiles
from ml.flows.readers.formats.delimited import Delimited
from ml.flows.readers.formats.flow_tuples import FlowTuples, has_flow_tuples
from ml.flows.readers.formats.json_documents import as_json_lines, is_document
from ml.flows.readers.formats.jsonlines import JsonLines, is_json
from ml.flows.readers.formats.lines import open_text, text_blocks, text_chunks
from ml.flows.readers.formats.mixed_log import mixed_log
from ml.flows.readers.numbers import Decimal
from ml.flows.readers.options import ReadOptions
from ml.flows.readers.raw_records import ColumnRequest
from ml.flows.readers.skip_counter import SkipCounter

_UNSUPPORTED = {
    b"\xd0\xcf\x11\xe0": "an old or encrypted Excel workbook: save it as .xlsx or CSV",
    b"\x0c\xa5": "nfdump's binary file: export it with nfdump -r FILE -o csv",
    b"\x83\x10\x00\x20": "Argus's binary file: export it with ra -n -c , -r FILE",
    b"7z\xbc\xaf": "a 7z archive: unpack it, or pack it as zip or gzip",
    b"Rar!": "a RAR archive: unpack it, or pack it as zip or gzip",
    b"\x28\xb5\x2f\xfd": "compressed with zstd: unpack it, or pack it as zip or gzip",
    b"%PDF": "a PDF document: choose a table of flows, a sensor log or a packet capture",
}


class TableFile(Protocol):
    """One table, under its own column names."""

    name: str
    required: bool
    """Whether it is an error, and not just a note, if no reader knows it."""
    sample: pa.Table
    """The first records, with every column."""
    decimal: Decimal
    sparse: bool
    """Whether records leave out the fields that are unset."""

    def batches(self, request: ColumnRequest, skips: SkipCounter) -> Iterator[pa.Table]:
        """All records from the first, with the requested columns. Any of them may come as text."""
        ...


def tables_in(input_files: InputFiles, options: ReadOptions) -> Iterator[TableFile | NotFlows]:
    """Each table in the input. A file inside a folder or archive that holds no table gives its error instead."""
    for member in input_files:
        try:
            yield from _tables_of(member, options)
        except NotFlows as refusal:
            if member.named:
                raise
            yield refusal


def _tables_of(member: InputFile, options: ReadOptions) -> Iterator[TableFile | NotFlows]:
    for magic, what in _UNSUPPORTED.items():
        if member.head.startswith(magic):
            raise NotFlows(f"{member.name} is {what}.")
    if member.is_workbook:
        from ml.flows.readers.formats.workbook import sheets_in

        yield from sheets_in(member, options)
    elif member.head.startswith(b"PAR1"):
        from ml.flows.readers.formats.parquet import Parquet

        with member.seekable() as file:
            yield Parquet(member, file)
    else:
        yield _text_table(member.name, member.named, *open_text(member), options)


def _text_table(name: str, required: bool, start: str, text: TextIOWrapper, options: ReadOptions) -> TableFile:
    if has_flow_tuples(start):
        return FlowTuples(name, required, start, text_chunks(text))
    if is_document(start):
        blocks = as_json_lines(name, chain([start], text_chunks(text)))
    else:
        blocks = text_blocks(name, start, text)
    head = next((block for block in blocks if not block.isspace()), "")
    if not head:
        raise NotFlows(f"{name} is empty: export the flows again.")
    if is_json(head):
        return JsonLines(name, required, head, chain([head], blocks))
    return mixed_log(name, required, head, blocks, options) or Delimited(name, required, head, blocks, options)
