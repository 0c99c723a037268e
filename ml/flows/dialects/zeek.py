"""Zeek's conn log."""

from ml.flows.dialects import CATEGORY, define

DIALECT = "zeek"

COLUMNS = define(
    DIALECT,
    [
        ("id.resp_p", "", "Port of the responder; the code, for ICMP"),
        ("proto", CATEGORY, "Transport protocol"),
        ("service", CATEGORY, "Application protocol that Zeek recognised"),
        ("duration", "s", "Length of the connection, without its last acknowledgement"),
        ("orig_bytes", "bytes", "Payload from the originator, by sequence numbers for TCP"),
        ("resp_bytes", "bytes", "Payload from the responder, by sequence numbers for TCP"),
        ("conn_state", CATEGORY, "How the connection began and ended"),
        ("missed_bytes", "bytes", "Payload that the sensor did not see"),
        ("history", CATEGORY, "Kinds of packet in the order seen; capitals are the originator's"),
        ("orig_pkts", "packets", "Packets from the originator"),
        ("orig_ip_bytes", "bytes", "Bytes from the originator, with IP and transport headers"),
        ("resp_pkts", "packets", "Packets from the responder"),
        ("resp_ip_bytes", "bytes", "Bytes from the responder, with IP and transport headers"),
    ],
)
