"""H23Q: one packet a row, in tshark's fields. Fields beyond these are read too, as numbers."""

from ml.flows.dialects import CATEGORY, define

DIALECT = "h23q"

COLUMNS = define(
    DIALECT,
    [
        ("frame.len", "bytes", "Size of the frame"),
        ("frame.protocols", CATEGORY, "Protocols in the frame"),
        ("ip.len", "bytes", "Size of the IP packet"),
        ("ip.ttl", "", "Time to live"),
        ("tcp.len", "bytes", "TCP payload"),
        ("tcp.flags.syn", "", "Whether the packet has SYN"),
        ("udp.length", "bytes", "Size of the UDP datagram, with its header"),
        ("quic.packet_length", "bytes", "Size of the QUIC packets in the datagram"),
        ("http.request.method", CATEGORY, "HTTP method"),
        ("http.content_type", CATEGORY, "Type of the HTTP body"),
        ("http2.headers.method", CATEGORY, "HTTP/2 method"),
    ],
)
