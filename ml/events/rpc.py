"""DCE RPC (MS-RPCE): binds and calls. Their headers are in clear even where the arguments are sealed."""

import re
from uuid import UUID

from ml.events.ntlm import begin_ntlm
from ml.events.parser import Event, ParsedFlow, Parser
from ml.events.rpc_names import call_name, interface_name
from ml.events.table import FAILURE, SUCCESS

_REQUEST, _RESPONSE, _FAULT, _BIND, _ALTER_CONTEXT, _CONTEXT_ALTERED, _AUTH3 = 0, 2, 3, 11, 14, 15, 16
_FIRST_FRAGMENT, _HEADER_SIZE, _CALL_HEADER_SIZE, _MOST_CONTEXTS = 1, 16, 24, 256
_NAMES_OBJECT = 0x80
_VERSION = rb"\x05[\0\x01]"
_HEADER = _VERSION + rb"[%b].[\0\x10]\0\0\0(?!\0\0).{8}"
_FROM_CLIENT = re.compile(_HEADER % rb"\0\x0b\x0e\x10", re.DOTALL).match
_FROM_SERVER = re.compile(_HEADER % rb"\x02\x03\x0c\x0d\x0f", re.DOTALL).match
is_rpc = re.compile(_HEADER % rb"\0-\x13", re.DOTALL).match
_PIPE_INTERFACES = ("svcctl", "atsvc", "samr", "lsarpc", "netlogon", "srvsvc", "wkssvc", "winreg", "spoolss")
"""Pipes that are named after their interface, which tells it where the bind was missed."""


class RpcChannel:
    """The calls over one TCP connection or one named pipe."""

    def __init__(self, parser: Parser, pipe: str | None = None) -> None:
        self._parser, self._pipe = parser, pipe
        self._interfaces: dict[int, str] = {}
        self._usual = pipe.lower() if pipe and pipe.lower() in _PIPE_INTERFACES else None
        self._login: Event | None = None

    def read_all(self, data: bytes, time: int) -> None:
        """Read what one write to a pipe, or one read from it, holds."""
        while is_rpc(data):
            size = _size(data)
            self.read(data[:size], time)
            data = data[size:]

    def read(self, message: bytes, time: int) -> None:
        """Read one message, which may be cut short."""
        kind = message[2]
        if kind == _REQUEST and message[3] & _FIRST_FRAGMENT and len(message) >= _CALL_HEADER_SIZE:
            interface = self._interfaces.get(_number(message, 20), self._usual)
            # Only calls on DCOM's objects name one, which shows even where the bind was missed.
            detail = "DCOM" if message[3] & _NAMES_OBJECT else None
            self._emit(call_name(interface, _number(message, 22)), interface, time, detail)
        elif kind in (_BIND, _ALTER_CONTEXT):
            self._bind(message, time)
        if kind in (_ALTER_CONTEXT, _AUTH3):
            self._login = begin_ntlm(self._parser, message, time) or self._login
        elif self._login and kind in (_RESPONSE, _FAULT, _CONTEXT_ALTERED):
            # No message says that a login failed. The first call after it is refused instead.
            refused = kind == _FAULT and message[24:28] in (b"\x05\0\0\0", b"\x21\x07\0\0")
            self._parser.finish(self._login, outcome=FAILURE if refused else SUCCESS)
            self._login = None

    def _bind(self, message: bytes, time: int) -> None:
        at, offered = 28, {}
        for _ in range(message[24] if len(message) > at else 0):
            if len(uuid := message[at + 4 : at + 20]) < 16:
                break
            if len(self._interfaces) >= _MOST_CONTEXTS:
                del self._interfaces[next(iter(self._interfaces))]
            interface = interface_name(str(UUID(bytes_le=uuid) if message[4] else UUID(bytes=uuid)))
            self._interfaces[_number(message, at)] = offered[interface] = interface
            at += 24 + 20 * message[at + 2]
        for interface in offered:
            self._emit("bind", interface, time)

    def _emit(self, operation: str, interface: str | None, time: int, detail: str | None = None) -> None:
        self._parser.emit("rpc", time, operation=operation, interface=interface, resource=self._pipe, detail=detail)


class RpcParser(Parser):
    opening = _VERSION

    def __init__(self, flow: ParsedFlow) -> None:
        self.flow = flow
        self._channel = RpcChannel(self)

    @staticmethod
    def recognises(client: bytes, server: bytes) -> bool:
        return bool(_FROM_CLIENT(client) or _FROM_SERVER(server))

    def read(self, data: bytes, from_client: bool, time: int) -> int:
        if len(data) < _HEADER_SIZE:
            return 0
        if not is_rpc(data):
            return len(data)
        size = _size(data)
        if len(data) < (min(size, _CALL_HEADER_SIZE) if data[2] in (_REQUEST, _RESPONSE) else size):
            return 0
        self._channel.read(data[:size], time)
        return size

    def gap(self, unread: bytes, from_client: bool, time: int) -> None:
        self._channel.read_all(unread, time)


def _number(message: bytes, at: int) -> int:
    """The sender chooses the byte order, and says which in the header."""
    return int.from_bytes(message[at : at + 2], "little" if message[4] else "big")


def _size(message: bytes) -> int:
    return max(_number(message, 8), _HEADER_SIZE)
