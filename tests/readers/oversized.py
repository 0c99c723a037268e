"""Input just past, or far past, each limit."""

import gzip
import io
import tarfile
import zipfile
import zlib

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

from ml.flows.readers import limits
from tests.readers.sources import FLOWS, SOURCES, as_csv

HEADER, ROW = (line.encode() for line in SOURCES["cicids2017"].text(FLOWS[:1]).splitlines(keepends=True))


def upload(path):
    with path.open("wb") as file:
        file.truncate(limits.UPLOAD_BYTES + 1)


def unpacked_size(path):
    entry = tarfile.TarInfo("flows")
    entry.size = limits.UNPACKED_BYTES + 1
    path.write_bytes(gzip.compress(entry.tobuf(tarfile.GNU_FORMAT) + bytes(4096)))


def gzip_ratio(path):
    """Four GiB of valid flows, in gzip members that are each compressed only once."""
    path.write_bytes(gzip.compress(HEADER) + gzip.compress(ROW * (4 * limits.MIB // len(ROW))) * 1024)


def zip_ratio(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=zlib.Z_DEFAULT_COMPRESSION) as archive:
        archive.writestr("flows", HEADER + b"\n" * limits.RATIO_FREE_BYTES)


def parquet_ratio(path):
    pq.write_table(pa.table({f"c{place}": pa.nulls(10**6) for place in range(100)}), path)


def zip_members(path):
    with zipfile.ZipFile(path, "w") as archive:
        for place in range(limits.MEMBERS + 1):
            archive.writestr(str(place), "")


def tar_members(path):
    path.write_bytes(gzip.compress((tarfile.TarInfo("flows").tobuf() * (limits.MEMBERS + 1)) + bytes(1024), 1))


def nesting(path):
    data = HEADER + ROW
    for _ in range(limits.NESTING + 1):
        data = gzip.compress(data)
    path.write_bytes(data)


def columns(path):
    path.write_text(as_csv([[f"c{place}" for place in range(100_000)], range(100_000)]))


def workbook_columns(path):
    book, data = openpyxl.Workbook(), io.BytesIO()
    book.active.cell(1, limits.COLUMNS + 1, "far")
    book.save(data)
    path.write_bytes(data.getvalue())


def workbook_text(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/workbook.xml", "")
        archive.writestr("xl/sharedStrings.xml", bytes(range(256)) * (limits.WORKBOOK_TEXT_BYTES // 256 + 1))


def line_length(path):
    with path.open("wb") as file:
        file.write(HEADER + ROW * 50)
        # The rest of the file is a hole: three GiB without a line end.
        file.truncate(3 * limits.GIB)


def json_depth(path):
    path.write_text(SOURCES["suricata"].text() + '{"a":' * 100_000 + "1" + "}" * 100_000 + "\n")


def classes(path):
    path.write_bytes(HEADER + b"".join(ROW.replace(b"BENIGN", b"c%d" % place) for place in range(limits.CLASSES + 1)))


# How each is made, and what its refusal must say.
OVERSIZED = {
    upload: "limit of 64 GiB",
    unpacked_size: "limit of 256 GiB",
    gzip_ratio: "limit of 200 times",
    zip_ratio: "limit of 200 times",
    parquet_ratio: "limit of 200 times",
    zip_members: "limit of 20,000 files",
    tar_members: "limit of 20,000 files",
    nesting: "limit of 4 layers",
    columns: "limit is 2,000",
    workbook_columns: "limit is 2,000",
    workbook_text: "limit of 64 MiB",
    line_length: "line longer than the limit",
    json_depth: "limit of 64 levels",
    classes: "limit of 1,000 different",
}
