"""Argus records, under the titles that `ra` prints."""

from ml.flows.dialects import CATEGORY, define

DIALECT = "argus"

COLUMNS = define(
    DIALECT,
    [
        ("Dur", "s", "Length of the record"),
        ("Proto", CATEGORY, "Protocol"),
        ("Dir", CATEGORY, "Direction of the traffic; a question mark where Argus missed the start"),
        ("State", CATEGORY, "State of the flow, or the TCP flags of each side"),
        ("sTos", "", "Type of service from the source"),
        ("dTos", "", "Type of service from the destination"),
        ("sTtl", "", "Time to live of the source's packets"),
        ("dTtl", "", "Time to live of the destination's packets"),
        ("TotPkts", "packets", "Packets in both directions"),
        ("SrcPkts", "packets", "Packets from the source"),
        ("DstPkts", "packets", "Packets from the destination"),
        ("TotBytes", "bytes", "Bytes in both directions, in whole frames"),
        ("SrcBytes", "bytes", "Bytes from the source, in whole frames"),
        ("DstBytes", "bytes", "Bytes from the destination, in whole frames"),
        ("SAppBytes", "bytes", "Payload from the source"),
        ("DAppBytes", "bytes", "Payload from the destination"),
        ("SrcLoss", "packets", "Source packets sent again or dropped"),
        ("DstLoss", "packets", "Destination packets sent again or dropped"),
        ("SrcWin", "bytes", "TCP window that the source advertised"),
        ("DstWin", "bytes", "TCP window that the destination advertised"),
        ("TcpRtt", "s", "Length of the TCP handshake"),
    ],
)
