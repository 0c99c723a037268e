"""A short seeded run of each fuzzer, and a case of each kind of fault that a long run or a review has found."""

import bz2
import io
import os
import struct
import subprocess
import sys
import tarfile
import tracemalloc
import zipfile
import zlib
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from ml.errors import InputError
from tests.capture.test_containers import WHOLE
from tests.readers.sources import FLOWS, SOURCES, read
from tests.readers.test_contract import workbook, zipped
from tests.security import fuzzing, hostile_tables

NFDUMP = SOURCES["nfdump"].text().encode()
BOUNDS_CHECKED = """
import pathlib, sys, numpy, pytest
from tests.security import fuzzing
lying = numpy.zeros(1, fuzzing.FRAME)
lying["captured"], lying["link"] = 99, 1
with pytest.raises(IndexError):
    fuzzing.decode(numpy.zeros(9, "u1"), lying, 0, numpy.zeros(2, fuzzing.PACKET), numpy.zeros(99, "i8"))
for target, examples in {"frames": 25, "captures": 50}.items():
    fuzzing.fuzz(lambda draw: fuzzing.TARGETS[target](draw, pathlib.Path(sys.argv[1])), examples, 1)
"""


@pytest.fixture
def reading(tmp_path):
    def reading(content):
        (tmp_path / "input").write_bytes(content)
        return read(tmp_path / "input")

    return reading


@pytest.mark.parametrize("target", [target for target in fuzzing.TARGETS if target not in fuzzing.COMPILED])
def test_spoiled_input_is_read_or_refused(target, tmp_path):
    outcomes = []
    fuzzing.fuzz(lambda draw: outcomes.append(fuzzing.TARGETS[target](draw, tmp_path / "input")), 30, 1)
    assert "read" in outcomes


@pytest.mark.long
def test_spoiled_packets_never_lead_compiled_code_out_of_bounds(tmp_path):
    # Numba reads the variable once, and the meter keeps a separate cache for it.
    command = [sys.executable, "-c", BOUNDS_CHECKED, tmp_path / "input"]
    subprocess.run(command, env=os.environ | {"NUMBA_BOUNDSCHECK": "1"}, cwd=Path(__file__).parents[2], check=True)


def tar(name, content, repeats=0, **headers):
    entry = tarfile.TarInfo(name)
    entry.size, entry.pax_headers = len(content), headers
    header = entry.tobuf(tarfile.PAX_FORMAT)
    return header[:-512] * repeats + header + content.ljust(4096, b"\0")


def packed(content, method):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        archive.writestr("flows", content)
    return file.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        zipped({"é": NFDUMP}).replace("é".encode(), b"\xff\xff"),
        tar("é", NFDUMP, repeats=1500),
        tar("flows", NFDUMP, **{"GNU.sparse.map": "a,b"}),
    ],
    ids=["name not UTF-8", "chain of headers", "header not a number"],
)
def test_an_archive_with_bad_headers_is_damaged(reading, content):
    with pytest.raises(InputError, match="input is cut off or damaged"):
        reading(content)


def test_a_member_without_a_name_is_read_or_refused_as_this_pythons_zipfile_allows(reading):
    content = zipped({"flows": NFDUMP})
    try:
        assert reading(content.replace(b"flows", b"\0lows"))[0].equals(reading(content)[0])
    except InputError as refusal:
        assert "cut off or damaged" in str(refusal)


def test_a_files_own_text_reaches_messages_escaped(reading):
    with pytest.raises(InputError) as refusal:
        reading(tar("a\n\x1b[2J\udcff", b"a\x1b,b\n1,2\n"))
    assert str(refusal.value).startswith(r"a\n\x1b[2J\udcff in input is a table, but its columns (a\x1b, b)")


def test_a_capture_with_a_long_name_is_read_from_its_archive(reading):
    assert reading(tar(hostile_tables.ODD_NAMES[-2], WHOLE))[1].flows == 2


def test_half_a_surrogate_in_a_json_name_is_read_like_other_punctuation(reading):
    table, _ = reading(SOURCES["zeek-json"].text().replace('"duration"', r'"duration\udcff"').encode())
    assert table["duration"].to_pylist() == [flow.duration for flow in FLOWS]


def test_parquet_times_in_an_unknown_zone_keep_their_moments(reading):
    table, file = pyarrow.csv.read_csv(io.BytesIO(NFDUMP)), io.BytesIO()
    times = table["ts"].cast(pa.timestamp("ms")).cast(pa.int64()).cast(pa.timestamp("ms", "Mars/Olympus"))
    pq.write_table(table.set_column(0, "ts", times).append_column("label", times), file)
    assert reading(file.getvalue())[0]["time"].to_pylist() == [flow.time for flow in FLOWS]


def test_endless_kinds_of_event_are_counted_under_a_few_reasons(reading):
    events = "".join(f'{{"event_type": "kind{number}"}}\n' for number in range(500))
    _, receipt = reading((SOURCES["suricata"].text() + events).encode())
    assert (receipt.flows, receipt.skipped.total(), len(receipt.skipped)) == (len(FLOWS), 500, 64)


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_zip_packed_with_bzip2_or_lzma_is_read(reading, method):
    assert reading(packed(NFDUMP, method))[1].flows == len(FLOWS)


def test_a_zip_member_that_understates_its_size_takes_little_memory(reading):
    content = bytearray(packed(bz2.compress(bytes(32 << 20)), zipfile.ZIP_STORED))
    for method_at in (8, content.rindex(b"PK\1\2") + 10):
        struct.pack_into("<H", content, method_at, zipfile.ZIP_BZIP2)
    tracemalloc.start()
    try:
        with pytest.raises(InputError):
            reading(content)
        assert tracemalloc.get_traced_memory()[1] < 24 << 20
    finally:
        tracemalloc.stop()


def test_a_workbook_part_that_understates_its_size_is_damage(reading):
    file = io.BytesIO(workbook(SOURCES["nfdump"].rows()))
    with zipfile.ZipFile(file, "a", zipfile.ZIP_DEFLATED) as book:
        book.writestr("xl/more.xml", bytes(10**6))
        book.getinfo("xl/more.xml").file_size, book.getinfo("xl/more.xml").CRC = 1, zlib.crc32(bytes(1))
    with pytest.raises(InputError, match="damaged workbook"):
        reading(file.getvalue())
