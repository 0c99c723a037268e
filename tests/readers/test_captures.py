"""Captures go to the meter, and what the meter writes reads back."""

import gzip
import struct
import zipfile

import pyarrow as pa
import pytest

from ml.errors import InputError
from ml.flows.capture import published
from ml.flows.capture.file_stream import CaptureStream
from ml.flows.model_inputs import input_columns
from ml.flows.storage import write_table
from ml.flows.table import CORE
from tests.readers.sources import SOURCES, read


def capture():
    """Three UDP exchanges over Ethernet, on a morning of the week in which CICIDS2017 was recorded."""
    data = struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1)
    for step in range(12):
        ends = [(bytes([10, 0, 0, 1]), 50000 + step // 4), (bytes([10, 0, 0, 2]), 53)][:: -1 if step % 2 else 1]
        (source, source_port), (target, target_port) = ends
        udp = struct.pack(">4H", source_port, target_port, 38 + step, 0) + bytes(30 + step)
        frame = (
            bytes(12) + struct.pack(">HBBHIBBH", 0x800, 0x45, 0, 20 + len(udp), 0, 64, 17, 0) + source + target + udp
        )
        data += struct.pack("<4I", 1499310000 + step, 7 * step, len(frame), len(frame)) + frame
    return data


def test_a_capture_is_found_however_it_is_packed(saved, tmp_path):
    plain, receipt = read(saved(capture()))
    assert (receipt.flows, receipt.packets, receipt.dialect) == (3, 12, "flowglass")
    with zipfile.ZipFile(tmp_path / "archive", "w") as archive:
        archive.writestr("README", "Three exchanges.")
        archive.writestr("../day/one.gz", gzip.compress(capture()))
    for path in (saved(gzip.compress(capture())), tmp_path / "archive", saved(capture(), "folder/one").parent):
        assert read(path)[0] == plain


def test_captures_and_tables_are_not_mixed(saved):
    with pytest.raises(InputError, match="separate datasets"):
        read(saved(capture()), saved(SOURCES["zeek"].text()))


@pytest.mark.parametrize("name", ["flows.csv", "flows.parquet"])
def test_both_of_the_meters_profiles_read_back(name, saved, tmp_path):
    path, out = saved(capture()), tmp_path / name
    standard, _ = read(path)
    write_table([standard], out)
    assert read(out)[0].select(standard.column_names) == standard

    profile = pa.concat_tables(CaptureStream([path], profile="cicids2017"))
    write_table([published(profile)], out)
    again, receipt = read(out)
    assert receipt.dialect == "cicids2017"
    columns = ["time", "src_ip", "dst_port", *CORE, *input_columns(profile.schema, "native")]
    assert again.select(columns) == profile.select(columns)
