"""Suricata's flow events. Whether a signature fired is a verdict, so it is not among the columns."""

from ml.flows.dialects import CATEGORY, define

DIALECT = "suricata"

COLUMNS = define(
    DIALECT,
    [
        ("dest_port", "", "Port of the server"),
        ("proto", CATEGORY, "Protocol"),
        ("app_proto", CATEGORY, "Application protocol that Suricata recognised"),
        ("flow.pkts_toserver", "packets", "Packets from the client"),
        ("flow.pkts_toclient", "packets", "Packets from the server"),
        ("flow.bytes_toserver", "bytes", "Bytes from the client, in whole frames"),
        ("flow.bytes_toclient", "bytes", "Bytes from the server, in whole frames"),
        ("flow.age", "s", "Length of the flow in whole seconds"),
        ("flow.state", CATEGORY, "State that the flow reached"),
        ("tcp.tcp_flags_ts", CATEGORY, "Every TCP flag from the client, in hexadecimal"),
        ("tcp.tcp_flags_tc", CATEGORY, "Every TCP flag from the server, in hexadecimal"),
        ("tcp.state", CATEGORY, "State that the TCP connection reached"),
    ],
)
