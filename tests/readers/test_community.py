import pyarrow as pa
import pytest

from ml.flows.community_id import with_community_ids

NAMES = ("protocol", "src_ip", "src_port", "dst_ip", "dst_port")
IPV6 = ("2001:470:e5bf:dead:4957:2174:e82c:4887", 63943, "2607:f8b0:400c:c03::1a", 25)


# The first four are from the baseline of the Community ID specification.
@pytest.mark.parametrize(
    ("flow", "expected"),
    [
        ((6, "128.232.110.120", 34855, "66.35.250.204", 80), "1:LQU9qZlK+B5F3KDmev6m5PMibrg="),
        ((6, "66.35.250.204", 80, "128.232.110.120", 34855), "1:LQU9qZlK+B5F3KDmev6m5PMibrg="),
        ((17, "192.168.1.52", 54585, "8.8.8.8", 53), "1:d/FP5EW3wiY1vCndhwleRRKHowQ="),
        ((6, *IPV6), "1:/qFaeAR+gFe1KYjMzVDsMv+wgU4="),
        ((1, "192.168.0.89", 8, "192.168.0.1", 0), None),
        ((6, "10.0.0.1", None, "10.0.0.2", 80), None),
        ((6, "10.0.0.1", 1, "2001:db8::1", 80), None),
        ((17, "02:00:00:00:00:01", 1, None, 80), None),
    ],
)
def test_a_flow_logged_without_a_community_id_gets_the_one_that_other_tools_give_it(flow, expected):
    table = pa.Table.from_pylist([dict(zip(NAMES, row, strict=True)) for row in ((6, *IPV6), flow)])
    assert with_community_ids(table)["community_id"][1].as_py() == expected
    assert with_community_ids(table.slice(0, 0)).schema == with_community_ids(table).schema
