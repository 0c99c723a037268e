"""Excel workbooks. Each sheet is streamed as CSV, so that titles and repeated headers are handled in one place."""

import csv
import io
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import openpyxl

from ml.errors import InputError, NotFlows
from ml.flows.readers import limits
from ml.flows.readers.archives import InputFile
from ml.flows.readers.formats.delimited import Delimited
from ml.flows.readers.formats.lines import BLOCK, FIRST_BLOCK
from ml.flows.readers.options import ReadOptions
from ml.flows.readers.skip_counter import printable, quoted
from ml.runtime import safe_zip

_SHEET_ROWS = 2**20


def sheets_in(member: InputFile, options: ReadOptions) -> Iterator[Delimited | NotFlows]:
    archive = zipfile.ZipFile(member.stream)
    read_whole = [part for part in archive.infolist() if "worksheets/" not in part.filename]
    if sum(part.file_size for part in read_whole) > limits.WORKBOOK_TEXT_BYTES:
        raise InputError(
            f"{member.name} holds more text than the limit of {limits.WORKBOOK_TEXT_BYTES // limits.MIB} MiB for a "
            "workbook: save the sheet as CSV."
        )
    with _as_input_error(member.name):
        if any(part.compress_type not in safe_zip.STREAMABLE for part in archive.infolist()):
            raise ValueError("it is compressed as no spreadsheet would")
        for part in read_whole:
            safe_zip.read_whole(archive, part)
        book = openpyxl.load_workbook(member.stream, read_only=True, data_only=True, keep_links=False)
    alone = len(book.worksheets) == 1
    for sheet in book.worksheets:
        name = member.name if alone else f"Sheet {printable(sheet.title)} of {member.name}"
        blocks = _csv_blocks(name, sheet, member)
        try:
            head = next(blocks)
            if not head:
                raise NotFlows(f"{name} is empty: export the flows again.")
            yield Delimited(name, alone and member.named, head, blocks, options)
        except NotFlows as refusal:
            yield refusal


def _csv_blocks(name: str, sheet: Any, member: InputFile) -> Iterator[str]:
    rows_stated = sheet.max_row or 0
    # The stated size is often wrong, and cells beyond it would be dropped.
    sheet.reset_dimensions()
    text, size, width = io.StringIO(), FIRST_BLOCK // 4, 0
    pending: list[list[Any]] = []
    rows = enumerate(sheet.iter_rows(values_only=True), 1)
    while True:
        with _as_input_error(name):
            for place, row in rows:
                if place > _SHEET_ROWS:
                    raise ValueError("a row lies beyond the end of the sheet")
                cells = list(row)
                while cells and cells[-1] is None:
                    cells.pop()
                limits.check_columns(name, len(cells))
                width = max(width, len(cells))
                if cells:
                    pending.append(cells)
                if len(pending) * width * 4 > size:
                    member.advance(place / max(rows_stated, place))
                    break
        if width == 1:
            # A CSV file opened with the wrong separator has each whole line in the first column.
            text.writelines(f"{cells[0]}\n" for cells in pending)
        else:
            csv.writer(text, lineterminator="\n").writerows(cells + [None] * (width - len(cells)) for cells in pending)
        yield text.getvalue()
        if not pending:
            return
        text, size, pending = io.StringIO(), BLOCK // 8, []


@contextmanager
def _as_input_error(name: str) -> Iterator[None]:
    # openpyxl warns about styles that it does not know, and lets through whatever its XML parser raises.
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{name} is a damaged workbook ({quoted(error)}): save it again.") from None
