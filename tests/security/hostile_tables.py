"""Hypothesis strategies for files that start as some source's flows and are then spoiled."""

import bz2
import gzip
import io
import json
import lzma
import re
import tarfile
import zipfile
from functools import cache

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from hypothesis import strategies as st

from tests.capture.test_containers import WHOLE
from tests.readers.sources import SOURCES, as_csv
from tests.readers.test_contract import parquet, tarred, workbook, zipped
from tests.readers.test_mapping import ROWS

ODD_TEXT = [
    *("", " ", "-", "\0", "a\0b", '"', "'", "\r", "\n", "\t", ",", ";", "|", "#", "#fields", "\ufeff", "\ufffd", "ß"),
    *("0", "-1", "-0", "1e308", "-1e308", "1e999", "5e-324", "nan", "inf", "0x", "0xffffffffffffffff", "1+2+", "+"),
    *("65536", "4294967296", "9223372036854775807", "9" * 30, "9" * 5000, "1,234", "1.234,5", "²", "٣", "1_0", "(5)"),
    *("0000-00-00 00:00:00", "0001-01-01 00:00:00", "0001-01-01T00:00:00+23:59", "9999-12-31 23:59:59-23:59"),
    *("9999-12-31 23:59:59.9999999", "2024-02-30 10:00", "2024-03-31 02:30:00", "2024-03-19T13:05:00+99:99", "24:60"),
    *("31/12/99 25:61", "12/31/2024 0:00 PM", "1/2/3", "13/13/2024 1:00", "Mar 19 13:05:00", "253402300800", "1e18"),
    *("::", "::ffff:1.2.3.4", "fe80::1%eth0", "1.2.3.4.5", "1.2.3.4,5.6.7.8", "00:11:22:33:44:55", "0.0.0.0", "1.5 M"),
    *("ipv6-icmp", "icmp", "arp", "256", "3.3", "true", "Total", "Summary", "avg_bps", "Label", "a   b", "x" * 3000),
]
ODD_JSON = [None, True, [], {}, [1, "a"], {"a": {"b": 1}}, 10**30, -(10**400), 1e308, -1, 0.5, "\ud800", float("nan")]
ODD_BYTES = [b"\0" * 4, b"\xff" * 4, b"\xff\xff\xff\x7f", b"\0\0\0\x80", b"\x01", b"\x08", b"\n", b'"', b"{", b"PK"]
ODD_NAMES = ["\udcff", "\0", "\n", "\x1b[2J", ".", "/../..", "\U0001d523" * 200, "9" * 5000]
ODD_PAX = ["size", "path", "mtime", "hdrcharset", "GNU.sparse.map", "GNU.sparse.size", "GNU.sparse.realsize"]
ARROW_TYPES = [
    *(pa.null(), pa.bool_(), pa.int8(), pa.uint64(), pa.int64(), pa.float16(), pa.float32(), pa.decimal128(38, 9)),
    *(pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.binary(8), pa.date32(), pa.time64("us")),
    *(pa.timestamp("s"), pa.timestamp("ms"), pa.timestamp("us", "UTC"), pa.timestamp("ns", "Mars/Olympus")),
    *(pa.duration("ns"), pa.list_(pa.int8()), pa.dictionary(pa.int8(), pa.string())),
]
PACKINGS = [
    gzip.compress,
    bz2.compress,
    lambda content: lzma.compress(content, preset=0),
    lambda content: zipped({"flöws/é": content, "README": "About."}),
    tarred,
    lambda content: gzip.decompress(tarred(content)),
]
TABLES = [source.rows() for source in SOURCES.values() if source.form != "json"] + [ROWS]
LOGS = [source for source in SOURCES.values() if source.form == "json"]
EXTRA_SEEDS = []
"""The starts of real files, which a long run adds."""

odd_text = st.sampled_from(ODD_TEXT) | st.text(max_size=6) | st.floats().map(repr) | st.integers().map(str)
stated_options = st.fixed_dictionaries(
    {},
    optional={
        "date_order": st.sampled_from(["day-first", "month-first"]),
        "time_zone": st.sampled_from(["Europe/Prague", "Pacific/Kiritimati", "America/St_Johns"]),
        "clock": st.just("working-hours"),
        "time_unit": st.sampled_from(["s", "ns"]),
        "decimal": st.sampled_from(["point", "comma"]),
    },
)


@st.composite
def spoiled(draw, content):
    """Bytes overwritten, lost, repeated or cut off."""
    data, chance = bytearray(content), draw(st.randoms(use_true_random=True))
    for _ in range(draw(st.integers(1, 6))):
        # Headers and directories lie at the two ends.
        reach = min(chance.choice([200, len(data), len(data)]), len(data))
        at = chance.choice([chance.randint(0, reach), len(data) - chance.randint(0, reach)])
        junk = draw(st.sampled_from(ODD_BYTES) | st.binary(min_size=1, max_size=4))
        lost, junk = chance.choice(
            [*[(len(junk), junk)] * 12, (0, junk), (9, b""), (0, data[at : at + 99]), (10**9, b"")]
        )
        data[at : at + lost] = junk
    return bytes(data)


@st.composite
def odd_rows(draw):
    rows = [list(row) for row in draw(st.sampled_from(TABLES))]
    chance = draw(st.randoms(use_true_random=True))
    for _ in range(draw(st.integers(1, 4))):
        width = len(rows[0])
        # Times, hosts and counts come first in every source, and labels last.
        column = chance.choice([chance.randrange(width), chance.randrange(min(width, 14)), width - 1])
        change, value = chance.randrange(10), draw(odd_text)
        if change < 4:
            chance.choice(rows)[column] = value
        elif change < 7:
            rows[1:] = [[*row[:column], value, *row[column + 1 :]] for row in rows[1:]]
        elif change == 7 and width > 1:
            rows = [row[:column] + row[column + 1 :] for row in rows]
        elif change == 8:
            rows[0][column] = chance.choice([chance.choice(chance.choice(TABLES)[0]), f"{rows[0][column]}{value}"])
        else:
            rows = chance.choice([rows[:1], rows[:2], rows + rows, [*rows, chance.sample(rows[0], width)]])
    return rows


@st.composite
def delimited(draw):
    text = as_csv(draw(odd_rows()), draw(st.sampled_from(",,\t;|")))
    return (draw(st.sampled_from(["", "", "", "#fields\t"])) + text).encode(errors="replace")


@st.composite
def json_lines(draw):
    records = [json.loads(line) for line in draw(st.sampled_from(LOGS)).text().splitlines()]
    chance = draw(st.randoms(use_true_random=True))
    for _ in range(draw(st.integers(1, 4))):
        inner = chance.choice([None, None, "flow", "tcp"])
        value, chosen = draw(st.sampled_from(ODD_JSON) | odd_text), chance.choice([records, chance.sample(records, 1)])
        holders = [record[inner] if isinstance(record.get(inner), dict) else record for record in chosen]
        name = chance.choice([*holders[0], "flow.start", "id", "label", ""])
        spelled = chance.choice([name, name, name, name.upper(), f"{name}.a", name + chance.choice(ODD_NAMES)])
        for holder in holders:
            if spelled.startswith(name):
                holder.pop(name, None)
            holder[spelled] = json.loads(json.dumps(value))
    return "".join(json.dumps(record) + "\n" for record in records).encode()


@st.composite
def retyped_parquet(draw):
    table = pyarrow.csv.read_csv(io.BytesIO(as_csv(draw(st.sampled_from(TABLES))).encode()))
    chance = draw(st.randoms(use_true_random=True))
    for kind in draw(st.lists(st.sampled_from(ARROW_TYPES), min_size=1, max_size=2)):
        place = chance.choice([chance.randrange(table.num_columns), chance.randrange(10), table.num_columns - 1])
        name = chance.choice([table.column_names[place]] * 6 + [table.column_names[0], ""])
        table = table.set_column(place, name, _filled(kind, len(table), chance))
    file = io.BytesIO()
    pq.write_table(table.slice(0, chance.choice([0, 1, 99, 99, 99])), file)
    return file.getvalue()


@st.composite
def spoiled_workbook(draw):
    with zipfile.ZipFile(io.BytesIO(_saved(workbook, draw(st.integers(0, len(TABLES) - 1))))) as book:
        parts = {name: book.read(name) for name in book.namelist()}
    name = draw(st.sampled_from([name for name in parts if name.startswith("xl/")] + ["xl/worksheets/sheet2.xml"] * 4))
    swap = draw(st.sampled_from([(b't="n"', b't="b"'), (b'r="A', b'r="XFD'), (b"<v>", b"<v>-9e9"), (b"1", b"9" * 9)]))
    parts[name] = draw(spoiled(parts[name]) | st.just(parts[name].replace(*swap, 3)))
    return zipped(parts)


@st.composite
def spoiled_text(draw):
    return draw(spoiled(draw(st.sampled_from(_texts()))))


@st.composite
def spoiled_parquet(draw):
    return draw(spoiled(_saved(parquet, draw(st.integers(0, len(TABLES) - 1)))))


@st.composite
def spoiled_archive(draw):
    content = SOURCES["nfdump"].text().encode()
    for pack in draw(st.lists(st.sampled_from(PACKINGS), min_size=1, max_size=2)):
        content = pack(content)
    return draw(spoiled(content))


@st.composite
def odd_workbook(draw):
    rows = [[_cell(cell) for cell in row] for row in draw(odd_rows())]
    return workbook([[",".join(map(str, row))] for row in rows] if draw(st.booleans()) else rows)


@st.composite
def odd_archive(draw):
    """Well formed as far as checksums go, with odd names and headers."""
    content = draw(st.sampled_from([SOURCES["nfdump"].text().encode(), WHOLE, b"", b"About."]))
    name, file = "flows" + draw(st.sampled_from(["", *ODD_NAMES])), io.BytesIO()
    if draw(st.booleans()):
        with zipfile.ZipFile(file, "w", draw(st.sampled_from([0, 8, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]))) as archive:
            archive.writestr(name.encode(errors="replace").decode(), content)
        return draw(st.just(file.getvalue()) | spoiled(file.getvalue()))
    entry = tarfile.TarInfo(name)
    entry.size, entry.type = (
        len(content),
        draw(st.sampled_from([b"0"] * 6 + [b"1", b"2", b"5", b"L", b"S", b"x", b"g"])),
    )
    entry.pax_headers = draw(st.dictionaries(st.sampled_from(ODD_PAX), st.sampled_from(ODD_TEXT), max_size=2))
    header = entry.tobuf(draw(st.sampled_from([tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])))
    return header[:-512] * draw(st.sampled_from([0, 0, 0, 1, 1500])) + header + content.ljust(4096, b"\0")


FORMS = {
    "cells": delimited(),
    "text": spoiled_text(),
    "JSON": json_lines(),
    "Parquet types": retyped_parquet(),
    "Parquet bytes": spoiled_parquet(),
    "workbooks": spoiled_workbook() | odd_workbook(),
    "archives": spoiled_archive() | odd_archive(),
}


def _cell(value):
    return re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff]", "", value) if isinstance(value, str) else value


def _filled(kind, length, chance):
    if pa.types.is_primitive(kind) and not pa.types.is_null(kind) and not pa.types.is_time(kind):
        # Parquet stores seconds as milliseconds, which must still fit.
        size = 6 if kind == pa.timestamp("s") else chance.choice([1, 4, 6, 8])
        words = b"".join(chance.randbytes(size).ljust(8, b"\0") for _ in range(length))
        return pa.Array.from_buffers(kind, length, [None, pa.py_buffer(words)])
    values = {pa.binary(): b"\xff", pa.binary(8): b"10.0.0.1", pa.decimal128(38, 9): 10**28, pa.time64("us"): 5}
    values |= {pa.null(): None, pa.list_(pa.int8()): [1]}
    return pa.array([values.get(kind, chance.choice(ODD_TEXT))] * length, kind)


@cache
def _saved(save, table):
    return save(TABLES[table])


@cache
def _texts():
    return [source.text().encode() for source in SOURCES.values()] + [as_csv(ROWS).encode("utf-16"), *EXTRA_SEEDS]
