"""The quick parser of long files gives what Arrow's gives, or leaves the block to it."""

import pyarrow as pa
import pyarrow.csv
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ml.flows.readers import read_flows
from ml.flows.readers.formats import delimited
from ml.flows.readers.formats.plain_rows import parse_plain_rows
from ml.flows.readers.numbers import MISSING
from tests.synthetic import write_cicids

NAMES = ["first", "skipped", "text", "second", "last"]
TYPES = {"first": pa.float64(), "text": pa.string(), "second": pa.float64(), "last": pa.float64()}
NUMBERS = st.one_of(
    st.from_regex(r"-?[0-9]{1,20}(\.[0-9]{0,20})?", fullmatch=True),
    st.floats().map(repr),
    st.sampled_from([*MISSING, "Infinity", "-0", ".5", "+1", "9007199254740993", "0.1"]),
)
TEXTS = st.text("ab1.-é ", max_size=5)
PLAIN = b"1,,,2,3\n" * 10


def by_arrow(text):
    options = pyarrow.csv.ConvertOptions(column_types=TYPES, include_columns=list(TYPES), null_values=MISSING)
    return pyarrow.csv.read_csv(pa.py_buffer(text), pyarrow.csv.ReadOptions(column_names=NAMES), None, options)


@settings(max_examples=100)
@given(st.lists(st.tuples(NUMBERS, TEXTS, TEXTS, NUMBERS, NUMBERS), max_size=8), st.sampled_from(["", "\n", "\n\n"]))
@example([], "")
def test_every_value_is_the_same_to_the_bit(rows, end):
    text = PLAIN + ("\n".join(map(",".join, rows)) + end).encode()
    assert repr(parse_plain_rows(text, ",", NAMES, TYPES).to_pydict()) == repr(by_arrow(text).to_pydict())


@pytest.mark.parametrize("row", ["1,,,2", "1,,,2,3,4", "1", "1.2.3,,,2,3", "1x,,,2,3", "--1,,,2,3", ".,,,2,3"])
def test_a_ragged_row_or_an_unreadable_number_is_left_to_the_slow_path(row):
    assert parse_plain_rows(PLAIN + row.encode(), ",", NAMES, TYPES) is None


def test_a_file_gives_the_same_flows_either_way(tmp_path, monkeypatch):
    expected = pa.concat_tables(read_flows([path := write_cicids(tmp_path / "flows.csv", 300)]))
    monkeypatch.setattr(delimited, "_WORTH_COMPILING", 0)
    assert pa.concat_tables(read_flows([path])).equals(expected)
