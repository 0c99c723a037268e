"""The rest of the infected host's story: what it fetched before its beacon began, where it went and what it took."""

import struct
from uuid import UUID

from ml.demo.attacks import CONTROLLER, INFECTED
from ml.demo.capture_builder import CaptureBuilder, client_sends, server_sends
from ml.demo.site import FILES, SECONDS, get, over_tls
from ml.flows.labels import BOT

_DOWNLOAD_SITE = "203.0.113.70"
_SERVICE_CONTROL, _NDR = UUID("367abb81-9844-35f1-ad32-98f038001003"), UUID("8a885d04-1ceb-11c9-9fe8-08002b104860")
_REQUEST, _RESPONSE, _BIND, _BIND_ACK = 0, 2, 11, 12
_OPEN_MANAGER, _CREATE_SERVICE, _START_SERVICE = 15, 12, 19


def _download(builder: CaptureBuilder) -> tuple[str, str]:
    """Only the first bytes look like a program."""
    request, size = get("/invoice.exe", "invoices.example.net") + b"User-Agent: Mozilla/5.0\r\n\r\n", 90_000
    head = f"HTTP/1.1 200 OK\r\nContent-Length: {size}\r\n\r\n".encode()
    turns = [client_sends(0, request), server_sends(len(head) + size, head + b"MZ\x90\0")]
    builder.connect(SECONDS * 0.07, INFECTED, _DOWNLOAD_SITE, 80, turns)
    return "download", BOT


def _rpc(kind: int, call: int, body: bytes) -> bytes:
    return struct.pack("<BBBBIHHI", 5, 0, kind, 3, 0x10, 16 + len(body), 0, call) + body


def _remote_service(builder: CaptureBuilder) -> tuple[str, str]:
    syntax, sizes = _NDR.bytes_le + struct.pack("<I", 2), struct.pack("<HHI", 5840, 5840, 0)
    context = struct.pack("<IHH", 1, 0, 1) + _SERVICE_CONTROL.bytes_le + struct.pack("<I", 2) + syntax
    accepted = struct.pack("<HHIHH", 0, 0, 1, 0, 0) + syntax
    turns = [client_sends(0, _rpc(_BIND, 1, sizes + context)), server_sends(0, _rpc(_BIND_ACK, 1, sizes + accepted))]
    for call, operation in enumerate((_OPEN_MANAGER, _CREATE_SERVICE, _START_SERVICE), 2):
        turns.append(client_sends(0, _rpc(_REQUEST, call, struct.pack("<IHH", 96, 0, operation) + bytes(96))))
        turns.append(server_sends(0, _rpc(_RESPONSE, call, struct.pack("<IHH", 24, 0, 0) + bytes(24))))
    builder.connect(SECONDS * 0.6, INFECTED, FILES, 49_670, turns)
    return "lateral movement", BOT


def _theft(builder: CaptureBuilder) -> tuple[str, str]:
    builder.connect(SECONDS * 0.73, FILES, CONTROLLER, 9443, over_tls(client_sends(6_000_000), server_sends(64)))
    return "exfiltration", BOT


STAGES = (_download, _remote_service, _theft)
