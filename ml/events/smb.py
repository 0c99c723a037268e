"""SMB 1 (MS-CIFS) and SMB 2 and 3 (MS-SMB2). Of a file's content, only its real type is kept."""

import re
from contextlib import suppress
from struct import unpack_from

from ml.events.parser import MALFORMED, ParsedFlow, Parser, text
from ml.events.smb_session import Answered, SharedFile, SmbReply, SmbSession

_START = re.compile(rb"\0...[\xfc-\xff]SMB", re.DOTALL)
_NETBIOS_CALL = re.compile(rb"\x81\0\0.\x20[A-P]{32}", re.DOTALL)
_LONGEST_WHOLE, _ENOUGH, _MOST_CHAINED = 16384, 1024, 32
"""Of a longer message, which is a file's content, only the start is read."""
_UTF16 = "utf-16-le"
_DELETE_ON_CLOSE = 0x1000

_SESSION_SETUP, _TREE_CONNECT, _CREATE, _READ, _WRITE, _IOCTL, _SET_INFO = 1, 3, 5, 8, 9, 11, 17
_PIPE_TRANSCEIVE = 0x0011C017
_DISPOSITIONS = (b"\x01\x0d", b"\x01\x40")
_SAME_FILE = b"\xff" * 16

_V1_DELETE, _V1_TRANSACTION, _V1_OPEN, _V1_READ, _V1_WRITE = 0x06, 0x25, 0x2D, 0x2E, 0x2F
_V1_SESSION_SETUP, _V1_TREE_CONNECT, _V1_CREATE = 0x73, 0x75, 0xA2
_V1_CHAINING = (_V1_OPEN, _V1_READ, _V1_WRITE, _V1_SESSION_SETUP, _V1_TREE_CONNECT, _V1_CREATE)
_V1_TRANSACT_PIPE = b"\x26\0"


class SmbParser(Parser):
    opening = _START.pattern + b"|" + _NETBIOS_CALL.pattern

    def __init__(self, flow: ParsedFlow) -> None:
        self.flow = flow
        self._session = SmbSession(self)

    @staticmethod
    def recognises(client: bytes, server: bytes) -> bool:
        if _START.match(client):
            return not _is_reply(client[4:24])
        return bool(_NETBIOS_CALL.match(client) or (_START.match(server) and _is_reply(server[4:24])))

    def read(self, data: bytes, from_client: bool, time: int) -> int:
        size = 4 + int.from_bytes(data[1:4])
        if len(data) >= 4 and 0x81 <= data[0] <= 0x85 and size < 256:
            return size
        if len(data) < 8:
            return 0
        if not _START.match(data):
            return found.start() if (found := _START.search(data)) else len(data)
        if len(data) < (size if size <= _LONGEST_WHOLE else _ENOUGH):
            return 0
        self._message(data[4:size], time)
        return size

    def gap(self, unread: bytes, from_client: bool, time: int) -> None:
        if _START.match(unread):
            self._message(unread[4:], time)

    def _message(self, message: bytes, time: int) -> None:
        with suppress(*MALFORMED):
            if message[0] == 0xFE:
                self._version_2(message, time)
            elif message[0] == 0xFF:
                self._version_1(message, time)

    def _version_2(self, message: bytes, time: int) -> None:
        tree = 0
        for _ in range(_MOST_CHAINED):
            status, command, flags, following, request, own_tree = unpack_from("<IH2xIIQ4xI", message, 8)
            tree = tree if own_tree == 0xFFFFFFFF else own_tree
            if flags & 1:
                self._session.answer(request, _reply_2(command, SmbReply(status, tree), message), time)
            else:
                self._session.expect(request, self._request_2(command, tree, message, time))
            if following < 64:
                return
            message = message[following:]

    def _request_2(self, command: int, tree: int, message: bytes, time: int) -> Answered | None:
        session = self._session

        def file(at: int) -> SharedFile:
            handle = unpack_from("16s", message, at)[0]
            return session.last_opened if handle == _SAME_FILE else session.file(tree, handle)

        if command == _SESSION_SETUP:
            return session.log_in(message, time)
        if command == _TREE_CONNECT:
            return session.connect(_name_2(message, 68), time)
        if command == _CREATE:
            deletes = bool(unpack_from("<I", message, 104)[0] & _DELETE_ON_CLOSE)
            return session.open(session.named(tree, _name_2(message, 108)), time, deletes=deletes)
        if command in (_READ, _WRITE):
            at, size, offset = unpack_from("<HIQ", message, 66)
            if command == _READ:
                return session.read(file(80), offset, time)
            return session.write(file(80), offset, message[at : at + size], time)
        if command == _IOCTL and unpack_from("<I", message, 68)[0] == _PIPE_TRANSCEIVE:
            return session.transact(file(72), _part(message, "<II", 88), time)
        if command == _SET_INFO and message[66:68] in _DISPOSITIONS and message[unpack_from("<H", message, 72)[0]] & 1:
            return session.delete(file(80), time)
        return None

    def _version_1(self, message: bytes, time: int) -> None:
        command, status, tree, process, number = unpack_from("<BI15xHH2xH", message, 4)
        at = 32
        for _ in range(_MOST_CHAINED):
            words = message[at + 1 : at + 1 + 2 * message[at]]
            follows = command in _V1_CHAINING and len(words) >= 4 and words[0] != 0xFF
            if _is_reply(message):
                # The status is that of the last command that was carried out.
                reply = _reply_1(command, SmbReply(0 if follows else status, tree), message, words)
                self._session.answer((command, process, number), reply, time)
            else:
                answered = self._request_1(command, tree, message, words, at + 3 + len(words), time)
                self._session.expect((command, process, number), answered)
            if not follows or unpack_from("<H", words, 2)[0] <= at:
                return
            command, at = unpack_from("<BxH", words)

    def _request_1(self, command: int, tree: int, message: bytes, words: bytes, at: int, time: int) -> Answered | None:
        session = self._session
        if command == _V1_SESSION_SETUP and len(words) == 26:
            user, at = _name_1(message, at + sum(unpack_from("<HH", words, 14)))
            domain = _name_1(message, at)[0]
            return session.log_in_plainly(f"{domain}\\{user}" if domain and user else user, time)
        if command == _V1_SESSION_SETUP:
            return session.log_in(message, time)
        if command == _V1_TREE_CONNECT:
            return session.connect(_name_1(message, at + unpack_from("<H", words, 6)[0])[0], time)
        if command in (_V1_CREATE, _V1_OPEN):
            deletes = command == _V1_CREATE and bool(unpack_from("<I", words, 39)[0] & _DELETE_ON_CLOSE)
            return session.open(session.named(tree, _name_1(message, at)[0]), time, deletes=deletes)
        if command == _V1_DELETE:
            return session.delete(session.named(tree, _name_1(message, at + 1)[0]), time)
        if command in (_V1_READ, _V1_WRITE):
            file, offset = session.file(tree, words[4:6]), unpack_from("<I", words, 6)[0]
            if command == _V1_READ:
                return session.read(file, offset, time)
            high, size, start = unpack_from("<HHH", words, 18)
            return session.write(file, offset, message[start : start + (high << 16 | size)], time)
        if command == _V1_TRANSACTION and words[28:30] == _V1_TRANSACT_PIPE:
            size, start = unpack_from("<HH", words, 22)
            return session.transact(session.file(tree, words[30:32]), message[start : start + size], time)
        return None


def _is_reply(message: bytes) -> bool:
    if message[0] == 0xFF:
        return len(message) > 9 and bool(message[9] & 0x80)
    return message[0] == 0xFE and len(message) > 16 and bool(message[16] & 1)


def _part(message: bytes, layout: str, at: int) -> bytes:
    """The bytes whose offset and size are given here."""
    start, size = unpack_from(layout, message, at)
    return message[start : start + size]


def _name_2(message: bytes, at: int) -> str:
    return text(_part(message, "<HH", at), _UTF16)


def _name_1(message: bytes, at: int) -> tuple[str, int]:
    """A string that ends in zero, and where the next begins."""
    if not message[11] & 0x80:
        name = message[at:].partition(b"\0")[0]
        return text(name, "latin-1"), at + len(name) + 1
    at += at % 2
    wide = text(message[at:], _UTF16).partition("\0")[0]
    return wide, at + len(wide.encode(_UTF16)) + 2


def _reply_2(command: int, reply: SmbReply, message: bytes) -> SmbReply:
    with suppress(*MALFORMED):
        if command == _CREATE:
            reply.handle = message[128:144]
        elif command == _READ and message[64] == 17:
            reply.data = _part(message, "<BxI", 66)
        elif command == _IOCTL and message[64] == 49:
            reply.data = _part(message, "<II", 96)
    return reply


def _reply_1(command: int, reply: SmbReply, message: bytes, words: bytes) -> SmbReply:
    if command in (_V1_CREATE, _V1_OPEN):
        reply.handle = words[5:7] if command == _V1_CREATE else words[4:6]
    elif command in (_V1_READ, _V1_TRANSACTION) and len(words) >= 16:
        start = unpack_from("<H", words, 12 if command == _V1_READ else 14)[0]
        reply.data = message[start:] if start else b""
    return reply
