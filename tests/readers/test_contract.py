"""What every reader must do."""

import bz2
import csv
import gzip
import io
import lzma
import tarfile
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ml.errors import InputError
from ml.flows.dialects import describe
from ml.flows.labels import DOS, is_label_like
from ml.flows.model_inputs import input_columns, model_inputs, source_column
from ml.flows.readers.formats import lines as text_form
from ml.flows.readers.raw_records import key
from ml.flows.storage import write_table
from ml.flows.table import BENIGN, COMMON, dialect_of
from tests.readers.sources import EVERYTHING, FLOWS, SOURCES, as_csv, made_up, read

every_source = pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
TABLES = {name: source for name, source in SOURCES.items() if source.form != "json"}
HEADED = {name: source for name, source in TABLES.items() if source.form != "headerless"}


def zipped(members):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def tarred(content):
    data, entry = io.BytesIO(), tarfile.TarInfo("logs/day")
    entry.size = len(content)
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        archive.addfile(entry, io.BytesIO(content))
    return data.getvalue()


def workbook(rows):
    book, data = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["Notes about the export"])
    sheet = book.create_sheet("Flows")
    for row in [["Flows"], [], *rows]:
        sheet.append([None if cell == "" else cell for cell in row])
    book.save(data)
    return data.getvalue()


def parquet(rows):
    data = io.BytesIO()
    pq.write_table(pyarrow.csv.read_csv(io.BytesIO(as_csv(rows).encode())), data)
    return data.getvalue()


def each_cell(rows, change):
    return [[change(cell) for cell in row] for row in rows]


SAVED_TEXT = {
    "byte order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16, big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n  \n\n"),
    "no last line end": str.rstrip,
    "gzip": lambda text: gzip.compress(text.encode()),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode()),
    "zip": lambda text: zipped({"README": "About these flows.", "__MACOSX/._flows": "\0", "a/flows": text}),
    "gzip in tar": lambda text: tarred(gzip.compress(text.encode())),
}
SAVED_ROWS = {
    "tabs": lambda rows: as_csv(rows, "\t"),
    "bars": lambda rows: as_csv(rows, "|"),
    "decimal commas": lambda rows: as_csv(
        each_cell(rows, lambda cell: f"{cell:.15f}".replace(".", ",") if isinstance(cell, float) else cell), ";"
    ),
    "thousands": lambda rows: as_csv(each_cell(rows, lambda cell: f"{cell:,}.0" if type(cell) is int else cell)),
    "quotes": lambda rows: as_csv(rows, quoting=csv.QUOTE_ALL),
    "padding": lambda rows: as_csv(each_cell(rows, lambda cell: f" {cell} ")),
    "title": lambda rows: "Flows, März – April\n\n".encode("cp1252") + as_csv(rows).encode(),
    "empty rows": lambda rows: as_csv([*rows[:3], [""] * len(rows[0]), *rows[3:], [""] * len(rows[0])]),
    "trailing separator": lambda rows: as_csv([*row, ""] for row in rows),
    "totals": lambda rows: as_csv([*rows, ["Total", *[7] * (len(rows[0]) - 1)]]),
    "workbook": workbook,
}
SAVED_HEADERS = {
    "capitals": lambda rows: as_csv([[name.upper() for name in rows[0]], *rows[1:]]),
    "underscores": lambda rows: as_csv([[name.lower().replace(" ", "_") for name in rows[0]], *rows[1:]]),
    "reordered": lambda rows: as_csv(row[::-1] for row in rows),
    "index": lambda rows: as_csv([place or "", *row] for place, row in enumerate(rows)),
    "index without a name": lambda rows: as_csv([rows[0], *([place, *row] for place, row in enumerate(rows[1:]))]),
    "joined": lambda rows: as_csv([*rows[:5], rows[0], *rows[5:]]),
    "joined in another order": lambda rows: as_csv([*rows[:5], *(row[::-1] for row in [rows[0], *rows[5:]])]),
    "Parquet": parquet,
}


def assert_same(table, clean, form):
    assert table.schema == clean.schema, form
    for name in clean.column_names:
        expected = clean[name].to_pylist()
        assert table[name].to_pylist() == (pytest.approx(expected) if clean[name].type == "double" else expected), form


@every_source
def test_identity_and_core_come_out_in_true_units(source, saved):
    table, receipt = read(saved(source.text()))
    assert (receipt.dialect, receipt.flows, receipt.skipped) == (source.dialect, len(FLOWS), {})
    assert set(EVERYTHING) & set(table.column_names) == set(source.supplies)
    for name in source.supplies:
        assert table[name].to_pylist() == [getattr(flow, name) for flow in FLOWS], name
    for field in table.schema:
        assert field.name in COMMON or dialect_of(field.name) == source.dialect
        assert field.type == describe(field.name).type
    if source.labelled:
        assert table["group"].to_pylist() == [DOS if flow.attack else BENIGN for flow in FLOWS]
        assert sorted(receipt.classes.values()) == [3, 9]
    else:
        assert "label" not in table.column_names


@every_source
def test_inputs_hold_no_identity_and_no_label(source, saved):
    table, receipt = read(saved(source.text()))
    columns = input_columns(table.schema, "native")
    inputs = model_inputs(table, columns)
    assert inputs.column_names == columns != []
    assert set(inputs.schema.types) <= {pa.float64(), pa.string()}
    telling = ([flow.src_port for flow in FLOWS], [flow.attack for flow in FLOWS], [flow.src_ip for flow in FLOWS])
    for name in columns:
        assert inputs[name].to_pylist() not in telling
        assert not is_label_like(source_column(name, receipt.spellings))


@pytest.mark.parametrize("name", [name for name, source in HEADED.items() if source.labelled])
def test_removing_the_labels_changes_nothing_else(name, saved):
    rows = HEADED[name].rows()
    kept = [place for place, title in enumerate(rows[0]) if not is_label_like(title)]
    unlabelled, _ = read(saved(as_csv([row[place] for place in kept] for row in rows)))
    assert unlabelled == read(saved(as_csv(rows)))[0].drop_columns(["label", "group"])


@every_source
def test_every_saved_format_gives_the_same_flows(source, saved):
    clean, _ = read(saved(source.text()))
    contents = {form: change(source.text()) for form, change in SAVED_TEXT.items()}
    if source.form != "json":
        forms = SAVED_ROWS | (SAVED_HEADERS if source.form != "headerless" else {})
        contents |= {form: change(source.rows()) for form, change in forms.items()}
    for form, content in contents.items():
        assert_same(read(saved(content))[0], clean, form)


@every_source
def test_many_files_and_many_batches_are_one_stream(source, saved, monkeypatch):
    flows = made_up(60)
    whole, receipt = read(saved(source.text(flows)))
    monkeypatch.setattr(text_form, "FIRST_BLOCK", 3000)
    monkeypatch.setattr(text_form, "BLOCK", 2000)
    parts, in_parts = read(saved(source.text(flows[:45])), saved(source.text(flows[45:])))
    assert parts == whole
    assert vars(in_parts) == vars(receipt)


@every_source
def test_a_cut_off_last_record_is_counted(source, saved):
    text = source.text().removesuffix("#close\t2024-03-19\n")
    _, receipt = read(saved(text[: text.rstrip().rindex("\n") + 25]))
    assert (receipt.flows, receipt.skipped.total()) == (len(FLOWS) - 1, 1)
    assert any("Unreadable" in note for note in receipt.notes)


@every_source
@pytest.mark.parametrize("extension", [".csv", ".parquet"])
def test_a_written_flow_table_reads_back_without_its_scores(source, extension, saved, tmp_path):
    table, receipt = read(saved(source.text()))
    scored = table
    for name, value in {"alert": True, "score": 0.5, "family": "unknown", "pathway": "behaviour"}.items():
        scored = scored.append_column(name, pa.repeat(value, len(table)))
    for written in (table, scored):
        write_table([written], tmp_path / f"out{extension}")
        again, read_back = read(tmp_path / f"out{extension}")
        assert again.select(table.column_names) == table
        assert (again.num_columns, read_back.dialect) == (table.num_columns, receipt.dialect)


@pytest.mark.parametrize("source", HEADED.values(), ids=HEADED)
def test_spellings_are_the_files_own(source, saved):
    header, *rows = source.rows()
    header = [name.swapcase() for name in header]
    table, receipt = read(saved(as_csv([header, *rows])))
    own = [name for name in table.column_names if dialect_of(name) and key(name) != "unswnb15rate"]
    assert {receipt.spellings[name] for name in own} <= set(header)


@settings(max_examples=80)
@given(
    source=st.sampled_from(list(SOURCES.values())),
    place=st.floats(0, 1),
    lost=st.sampled_from([0, 1, 9, 10**6]),
    junk=st.binary(max_size=4) | st.sampled_from([b'"', b"\n", b",", b"1e999", b"-", b"{", b"[", b"9" * 30]),
)
def test_damage_anywhere_gives_flows_or_a_message(tmp_path_factory, source, place, lost, junk):
    data = source.text().encode()
    at = int(place * len(data))
    path = tmp_path_factory.getbasetemp() / "damaged"
    path.write_bytes(data[:at] + junk + data[at + lost :])
    try:
        table, receipt = read(path)
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert 0 < len(table) == receipt.flows <= len(FLOWS) + 1
