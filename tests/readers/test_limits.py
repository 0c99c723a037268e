"""Input that is too large, damaged or something else is refused by name."""

import gzip
import random

import pytest

from ml.errors import InputError
from ml.flows.readers import archives as members
from ml.flows.readers import read_flows
from ml.flows.readers.formats import lines as text
from tests.readers.oversized import HEADER, OVERSIZED, ROW
from tests.readers.sources import SOURCES, made_up, read


@pytest.mark.parametrize("make", OVERSIZED, ids=lambda make: make.__name__)
def test_input_past_a_limit_is_refused(make, tmp_path):
    make(tmp_path / "input")
    with pytest.raises(InputError, match=OVERSIZED[make]):
        read(tmp_path / "input")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"\xef\xbb\xbf \n\n", "is empty"),
        (HEADER, "holds no flows"),
        (b"Dear all,\nthe flows will follow.\n", "holds no table"),
        (random.Random(1).randbytes(5000), "neither text nor"),
        (gzip.compress(HEADER + ROW * 9)[:-20], "cut off or damaged"),
        (b"PK\x03\x04 and no more", "cut off or damaged"),
        (b"PK\x05\x06" + bytes(18), "archive is empty"),
        (b"PAR1 and no more", "damaged Parquet"),
        (b"\x0c\xa5\x01\x00", "nfdump -r"),
        (b"[[1, 2], [3, 4]]", "one whole object on each line"),
        (b'[\n {\n "ts": 1 2\n },\n {\n "ts": 2\n }\n]', "JSON that is broken"),
        (b"Mar  2 10:00:00 host sshd[7]: Server listening on :: port 22.\n", "none of its lines is a flow record"),
        (b"eni-0abc 10.0.0.1 10.0.0.2 6 1772445605 ACCEPT\n", "add a first line that names the fields"),
        (b'{"event_type":"dns","flow_id":1}\n', r"no flows \(dns event: 1\)"),
        (HEADER + ROW + ROW.replace(b"BENIGN", b'"BENIGN') + ROW * 3, "quote that is never closed"),
        (HEADER + ROW.replace(b",17,", b",17,,") * 9, "cells, not"),
        (HEADER + ROW.replace(b",53,", b",53 (dns),") * 9, r"Destination Port holds '53 \(dns\)'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_input_names_the_file_and_the_cause(content, cause, saved):
    with pytest.raises(InputError, match=cause) as refusal:
        read(saved(content, "mine.csv"))
    assert "mine.csv" in str(refusal.value) or "archive" in cause


def test_one_bad_value_in_a_long_file_costs_only_its_record(saved):
    _, receipt = read(saved(HEADER + ROW * 300 + ROW.replace(b",53,", b",oops,") + ROW * 300))
    assert (receipt.flows, receipt.skipped) == (600, {"unreadable value": 1})
    assert "'oops'" in " ".join(receipt.notes)


def test_brackets_in_strings_and_long_lists_are_not_depth(saved):
    events = SOURCES["suricata"].text().replace('"flow_id"', f'"a": "{"[" * 99}", "b": {[[]] * 99}, "flow_id"')
    assert read(saved(events))[1].flows == 12


def test_progress_rises_to_one(saved, monkeypatch):
    for module, name in ((text, "FIRST_BLOCK"), (text, "BLOCK"), (members, "HEAD")):
        monkeypatch.setattr(module, name, 2**15)
    content = SOURCES["zeek"].text(made_up(2000))
    stream = read_flows([saved(content), saved(gzip.compress(content.encode()))])
    fractions = [stream.fraction_read, *(stream.fraction_read for _ in stream), stream.fraction_read]
    assert fractions == sorted(fractions)
    assert (fractions[0], fractions[-1]) == (0, 1)
    assert len(set(fractions)) > 5
