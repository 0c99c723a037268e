"""nfdump's records. Unless nfdump joined them, each holds one direction of a conversation."""

from ml.flows.dialects import CATEGORY, define

DIALECT = "nfdump"

COLUMNS = define(
    DIALECT,
    [
        ("td", "s", "Length of the record"),
        ("pr", CATEGORY, "Protocol"),
        ("flg", CATEGORY, "Every TCP flag seen"),
        ("stos", "", "Type of service"),
        ("ipkt", "packets", "Packets from the record's sender"),
        ("ibyt", "bytes", "Bytes from the record's sender, with IP and transport headers"),
        ("opkt", "packets", "Packets in reply"),
        ("obyt", "bytes", "Bytes in reply, with IP and transport headers"),
    ],
)
