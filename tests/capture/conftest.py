import itertools

import pyarrow as pa
import pytest

from ml.flows.capture.file_stream import CaptureStream
from tests.capture.traffic import pcap


@pytest.fixture(scope="session")
def save(tmp_path_factory):
    """Write a capture, given as bytes or as pairs of time and frame, and return its path."""
    folder, numbers = tmp_path_factory.mktemp("captures"), itertools.count()

    def save(content):
        path = folder / f"{next(numbers)}.pcap"
        path.write_bytes(content if isinstance(content, bytes) else pcap(content))
        return path

    return save


@pytest.fixture(scope="session")
def meter(save):
    """The rows and the receipt of a capture, once it is clear that they account for every packet."""

    def meter(content, **options):
        stream = CaptureStream([content if hasattr(content, "stat") else save(content)], **options)
        rows, receipt = pa.concat_tables(stream).to_pylist(), stream.receipt
        ended = [row for row in rows if row.get("end_reason") != "checkpoint"]
        in_flows = sum(row["src_packets"] + row["dst_packets"] for row in ended)
        assert (in_flows + receipt.skipped.total(), len(ended)) == (receipt.packets, receipt.flows)
        return rows, receipt

    return meter
