"""The event table: one row for each thing said in a flow.

All kinds share one schema, and a column that an event lacks is null. `src` is the client and `dst` the server,
whichever of them spoke. Text comes from the network, so it is bounded in length and is never looked up or fetched.
"""

from typing import NamedTuple

import pyarrow as pa

LONGEST_TEXT = 512
MOST_ANSWERS = 32

KINDS = (
    *("dns", "tls", "http", "ssh", "ftp", "smtp", "kerberos", "ntlm", "smb", "rpc", "dhcp", "arp", "icmp"),
    *("stratum", "service", "alert"),
)
"""`tls` includes QUIC. `service` names the protocol that a flow's first bytes show. `alert` is another tool's."""
SUCCESS, FAILURE = "success", "failure"
_TIME = pa.timestamp("us", "UTC")


class EventColumn(NamedTuple):
    name: str
    type: pa.DataType
    unit: str
    meaning: str


def _text(name: str, meaning: str) -> EventColumn:
    return EventColumn(name, pa.string(), "", meaning)


_COLUMNS = (
    EventColumn("time", _TIME, "UTC", "When the request was made"),
    _text("kind", "The protocol"),
    _text("src_ip", "Address of the client"),
    EventColumn("src_port", pa.int32(), "", "Port of the client"),
    _text("dst_ip", "Address of the server"),
    EventColumn("dst_port", pa.int32(), "", "Port of the server"),
    EventColumn("protocol", pa.int32(), "", "IP protocol number, as in the flow table"),
    _text("community_id", "The Community ID of the flow that it was said in"),
    _text("name", "The question, server name or host, in lower case and without a port or a final dot"),
    _text("operation", "The record type, method, command, message type or call"),
    _text("status", "The response code, as the protocol spells it"),
    _text("outcome", "success or failure, where the answer to a login or command was seen"),
    EventColumn("answers", pa.list_(pa.string()), "", "The addresses and names in a DNS answer"),
    _text("resource", "The URL's path, or the file, pipe or Kerberos service"),
    _text("share", "The SMB share"),
    _text("interface", "The RPC interface"),
    _text("account", "The account, as DOMAIN\\name or name@REALM where the domain is given"),
    _text("client_software", "The user agent, or the client's banner"),
    _text("server_software", "The server's banner"),
    _text("header_names", "The names of the request's headers, in order"),
    _text("file_type", "What the content that the server sent really is, by its first bytes"),
    _text("sent_file_type", "The same for content that the client sent"),
    EventColumn("request_bytes", pa.int64(), "bytes", "The size of the question, request body or echo request"),
    EventColumn("response_bytes", pa.int64(), "bytes", "The size of the answer, response body or echo reply"),
    _text("alpn", "The application protocol that the client offered first"),
    _text("ja3", "JA3 fingerprint of the client's hello"),
    _text("ja4", "JA4 fingerprint of the client's hello"),
    _text("certificate_subject", "The server certificate's subject"),
    _text("certificate_issuer", "Its issuer"),
    EventColumn("certificate_from", _TIME, "UTC", "When it becomes valid"),
    EventColumn("certificate_until", _TIME, "UTC", "When it expires"),
    _text("certificate_sha1", "Its SHA-1 fingerprint"),
    _text("certificate_sha256", "Its SHA-256 fingerprint"),
    _text("mac", "The hardware address that a lease or an ARP claim is for"),
    _text("address", "The address that is leased or claimed"),
    _text("detail", "What else the protocol says, such as a ticket's cipher or an alert's category"),
    EventColumn("late", pa.bool_(), "", "True where a row repeats an earlier one to add its slow answer"),
)
EVENT_COLUMNS = {column.name: column for column in _COLUMNS}
SCHEMA = pa.schema([(column.name, column.type) for column in _COLUMNS])
_TYPES = frozenset(SCHEMA.types)


def no_events() -> pa.Table:
    return pa.Table.from_batches([], SCHEMA)


def filled_columns(events: pa.Table) -> pa.Table:
    """Most columns of most kinds are null throughout, and copying those would cost as much as copying the others."""
    return events.select([place for place, column in enumerate(events.columns) if column.null_count < len(column)])


def with_all_columns(events: pa.Table) -> pa.Table:
    """Undo `filled_columns`."""
    given = dict(zip(events.column_names, events.columns, strict=True))
    nulls = {kind: pa.nulls(len(events), kind) for kind in _TYPES}
    columns = [given.get(column.name, nulls[column.type]) for column in _COLUMNS]
    return pa.Table.from_arrays(columns, schema=SCHEMA)
