"""Times and numbers in their many spellings."""

from datetime import UTC, datetime

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from ml.errors import InputError
from ml.flows.readers import ReadOptions
from ml.flows.readers.formats import lines as text_form
from ml.flows.readers.numbers import parse_numbers
from ml.flows.readers.timestamps import TimeParser
from tests.readers.sources import FLOWS, SOURCES, as_csv, read


@pytest.fixture
def times(saved):
    """The times read from a file with these cells as its timestamps."""

    def read_times(*stamps, source="cicids2017", **stated):
        records = [SOURCES[source].record(FLOWS[0]) | {"Timestamp": stamp} for stamp in stamps]
        table, _ = read(saved(as_csv([list(records[0]), *(record.values() for record in records)])), **stated)
        return [f"{time:%Y-%m-%d %H:%M:%S}" for time in table["time"].to_pylist()]

    return read_times


@pytest.mark.parametrize(
    "stamp",
    [
        "2024-03-19T13:05:00Z",
        "2024-03-19 15:05:00+02:00",
        "2024-03-19T08:05:00.000-0500",
        "2024/3/19 13:05",
        "19.03.2024 13:05:00,0",
        "3/19/24 1:05 PM",
        "19/03/2024 01:05:00\u202fp.m.",
        "19-Mar-2024 13:05:00 UTC",
        "March 19, 2024 13:05",
        "1710853500",
        "1710853500000",
        "1.7108535e18",
        "45370.5451388889",
    ],
)
def test_a_time_means_the_same_however_it_is_spelled(times, stamp):
    assert times(stamp) == ["2024-03-19 13:05:00"]


@given(
    st.datetimes(datetime(1971, 1, 1), datetime(2068, 1, 1)),
    st.sampled_from(
        ["%d/%m/%Y %H:%M:%S.%f", "%d.%m.%y %I:%M:%S,%f %p", "%b %d %Y %H:%M:%S.%f", "%Y/%m/%d %H:%M:%S.%f"]
    ),
)
def test_any_time_survives_its_spelling(time, spelling):
    clock = TimeParser(ReadOptions(date_order="day-first"))
    assert clock.from_text(pa.array([f"{time:{spelling}}"]), (), print).to_pylist() == [time.replace(tzinfo=UTC)]


def test_an_unclear_date_order_must_be_stated(times):
    with pytest.raises(InputError, match=r"3/4/2024 .*--date-order"):
        times("3/4/2024 10:00")
    assert times("3/4/2024 10:00", date_order="day-first") == ["2024-04-03 10:00:00"]
    assert times("3/4/2024 10:00", date_order="month-first") == ["2024-03-04 10:00:00"]
    assert times("4/4/2024 10:00") == ["2024-04-04 10:00:00"]


def test_a_date_far_down_the_file_settles_the_order(times, monkeypatch):
    monkeypatch.setattr(text_form, "FIRST_BLOCK", 3000)
    assert times(*["3/4/2024 10:00"] * 30, "3/13/2024 10:00")[0] == "2024-03-04 10:00:00"


def test_the_java_tools_own_spelling_is_day_first(times):
    assert times("03/04/2024 10:00:00 PM", source="java") == ["2024-04-03 22:00:00"]


def test_published_times_get_their_afternoon_and_their_zone(times):
    published = times("6/7/2017 9:20", "6/7/2017 12:59", "06/07/2017 01:00:05", "7/6/2017 3:30")
    assert published == ["2017-07-06 12:20:00", "2017-07-06 15:59:00", "2017-07-06 16:00:05", "2017-07-06 18:30:00"]
    assert times("6/7/2017 3:30", clock="24-hour", time_zone="UTC") == ["2017-07-06 03:30:00"]
    assert times("2017-07-06 03:30:00Z") == ["2017-07-06 03:30:00"]
    assert times("01/03/2018 02:12:02", source="cicids2018") == ["2018-03-01 14:12:02"]


def test_a_stated_zone_clock_and_unit_apply(times):
    local = times("2024-01-19 13:00:00", "2024-07-19 13:00:00", "2024-07-19 13:00:00Z", time_zone="Europe/Prague")
    assert local == ["2024-01-19 12:00:00", "2024-07-19 11:00:00", "2024-07-19 13:00:00"]
    assert times("2024-01-19 3:00", clock="working-hours") == ["2024-01-19 15:00:00"]
    assert times("60000", time_unit="ms") == ["1970-01-01 00:01:00"]
    with pytest.raises(ValidationError, match="not a time zone"):
        ReadOptions(time_zone="Mars/Olympus")


def test_times_that_a_spreadsheet_cut_to_minutes_are_refused(times):
    with pytest.raises(InputError, match=r"'57:41\.8', which is not a date"):
        times("57:41.8", "57:42.1", "57:43.0")


@pytest.mark.parametrize(
    ("cell", "decimal", "value"),
    [
        ("1,234", ".", 1234),
        ("1,234", ",", 1.234),
        ("1.234", ",", 1234),
        ("1.234.567,5", ",", 1234567.5),
        ("1\xa0234,5", None, 1234.5),
        ("0,125", None, 0.125),
        ("1,5E+03", ",", 1500),
        ("−7", ".", -7),
        ("(7)", ".", -7),
        ("\uff11\uff12", ".", 12),
        ("0x00c0", ".", 192),
    ],
)
def test_a_number_is_read_by_the_files_decimal_mark(cell, decimal, value):
    values, bad = parse_numbers(pa.array([cell]), decimal, "here")
    assert (values.to_pylist(), bad) == ([value], None)


@given(st.floats(-1e12, 1e12), st.sampled_from([".,", ",.", ", "]))
def test_any_number_survives_grouping(number, marks):
    cell = f"{number:,.4f}".translate({ord("."): marks[0], ord(","): marks[1]})
    assert parse_numbers(pa.array([cell]), marks[0], "here")[0].to_pylist() == [float(f"{number:.4f}")]


def test_an_unclear_decimal_mark_must_be_stated(saved):
    path = saved("Dur;Proto;SrcAddr;Dport;TotPkts\n1,250;tcp;10.0.0.1;80;3\n")
    with pytest.raises(InputError, match=r"1,250.*--decimal"):
        read(path)
    assert read(path, decimal="comma")[0]["duration"].to_pylist() == [1.25]


@pytest.mark.parametrize(
    ("cell", "number"),
    [("6.00", 6), ("6E+00", 6), ("17,0", 17), ("0x11", 17), ("TCP (6)", 6), ("06", 6), ("6.5", None), ("nan6", None)],
)
def test_a_protocol_is_its_number_however_that_is_written(cell, number, saved):
    table, receipt = read(saved(f'kind,size\n"{cell}",1\n'), mapping={"columns": {"kind": {"role": "protocol"}}})
    assert (table["protocol"].to_pylist(), len(receipt.notes)) == ([number], number is None)


def test_a_class_is_one_whatever_separates_its_words_and_constant_columns_are_named(saved):
    labels = ["Web Attack – XSS", "Web Attack  XSS", "web_attack-xss", "1", "-1"] * 5
    text = "kind,same,other\n" + "".join(f"{label},7,{row}\n" for row, label in enumerate(labels))
    columns = {"kind": {"role": "label"}, "same": {"role": "feature"}, "other": {"role": "feature"}}
    _, receipt = read(saved(text), mapping={"columns": columns})
    assert receipt.classes == {"Web Attack - XSS": 15, "1": 5, "-1": 5}
    assert receipt.notes[-1] == "Constant columns, which tell no class from another (1): same."


@pytest.mark.parametrize(
    ("name", "warned"), [("UNSW_NB15_training-set.csv", True), ("UNSW_NB15_testing-set.csv", False)]
)
def test_unsw_parts_under_each_others_names_are_pointed_out(name, warned, saved):
    header, row = SOURCES["unsw"].text().splitlines(keepends=True)[:2]
    _, receipt = read(saved(header + row * 82_332, name))
    assert any("82,332 rows are those of the test part" in note for note in receipt.notes) == warned
