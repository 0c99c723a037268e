"""The shares, files and pipes of one SMB connection, whichever version of the protocol it speaks."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial

from ml.events.file_types import file_type
from ml.events.ntlm import begin_ntlm
from ml.events.parser import Event, Parser, RecentItems
from ml.events.rpc import RpcChannel, is_rpc
from ml.events.table import FAILURE, SUCCESS

MORE_PROCESSING, PENDING = 0xC0000016, 0x103
_PIPES = "IPC$"
_STATUSES = {
    **{0: "SUCCESS", 0x80000005: "BUFFER_OVERFLOW", 0xC000000D: "INVALID_PARAMETER", 0xC000000F: "NO_SUCH_FILE"},
    **{0xC0000011: "END_OF_FILE", 0xC0000022: "ACCESS_DENIED", 0xC0000033: "OBJECT_NAME_INVALID"},
    **{0xC0000034: "OBJECT_NAME_NOT_FOUND", 0xC0000035: "OBJECT_NAME_COLLISION", 0xC000003A: "OBJECT_PATH_NOT_FOUND"},
    **{0xC0000043: "SHARING_VIOLATION", 0xC0000064: "NO_SUCH_USER", 0xC000006A: "WRONG_PASSWORD"},
    **{0xC000006D: "LOGON_FAILURE", 0xC000006E: "ACCOUNT_RESTRICTION", 0xC0000071: "PASSWORD_EXPIRED"},
    **{0xC0000072: "ACCOUNT_DISABLED", 0xC00000AC: "PIPE_NOT_AVAILABLE", 0xC00000BA: "FILE_IS_A_DIRECTORY"},
    **{0xC00000BB: "NOT_SUPPORTED", 0xC00000CC: "BAD_NETWORK_NAME", 0xC0000103: "NOT_A_DIRECTORY"},
    **{0xC000014B: "PIPE_BROKEN", 0xC0000234: "ACCOUNT_LOCKED_OUT"},
}
_REMEMBERED = 256


@dataclass
class SharedFile:
    share: str | None
    name: str | None
    reported: set[str] = field(default_factory=set)
    calls: RpcChannel | None = None


@dataclass
class SmbReply:
    status: int
    tree: int
    handle: bytes = b""
    data: bytes = b""


Answered = Callable[[SmbReply, int], None]
"""Takes a request's reply and its time."""


class SmbSession:
    """Each method takes a request, and returns what is to be done with its reply."""

    def __init__(self, parser: Parser) -> None:
        self._parser = parser
        self._shares, self._files = RecentItems(_REMEMBERED), RecentItems(_REMEMBERED)
        self._waiting: dict[Hashable, Answered] = {}
        self.last_opened = SharedFile(None, None)

    def expect(self, request: Hashable, answered: Answered | None) -> None:
        if answered:
            if len(self._waiting) >= _REMEMBERED:
                del self._waiting[next(iter(self._waiting))]
            self._waiting[request] = answered

    def answer(self, request: Hashable, reply: SmbReply, time: int) -> None:
        if reply.status != PENDING and (answered := self._waiting.pop(request, None)):
            answered(reply, time)

    def file(self, tree: int, handle: bytes) -> SharedFile:
        """A file whose opening was missed has no name."""
        found: SharedFile = self._files.get(handle) or SharedFile(self._shares.get(tree), None)
        self._files.put(handle, found)
        return found

    def log_in(self, token: bytes, time: int) -> Answered | None:
        event = begin_ntlm(self._parser, token, time)
        return partial(self._finish_login, event) if event else None

    def log_in_plainly(self, account: str, time: int) -> Answered:
        """SMB 1 may send NTLM's response without its messages."""
        return partial(self._finish_login, self._parser.begin("ntlm", time, account=account or None))

    def connect(self, path: str, time: int) -> Answered:
        share = path.rpartition("\\")[2].upper() or None
        event = self._parser.begin("smb", time, operation="tree connect", share=share)

        def answered(reply: SmbReply, time: int) -> None:
            if not reply.status:
                self._shares.put(reply.tree, share)
            self._finish(event, reply, time)

        return answered

    def named(self, tree: int, path: str) -> SharedFile:
        share, name = self._shares.get(tree), path.lstrip("\\")
        if share in (_PIPES, None) and name[:5].lower() == "pipe\\":
            name = name[5:]
        return SharedFile(share, name)

    def open(self, file: SharedFile, time: int, *, deletes: bool = False) -> Answered:
        self.last_opened = file
        events = [self._begin(operation, file, time) for operation in ("open", "delete")[: 1 + deletes]]

        def answered(reply: SmbReply, time: int) -> None:
            if not reply.status:
                self._files.put(reply.handle, file)
            for event in events:
                self._finish(event, reply, time)

        return answered

    def delete(self, file: SharedFile, time: int) -> Answered:
        return partial(self._finish, self._begin("delete", file, time))

    def write(self, file: SharedFile, offset: int, data: bytes, time: int) -> Answered | None:
        if self._carries_calls(file, data, time) or not _is_first(file, "write", offset):
            return None
        event = self._begin("write", file, time)
        event["sent_file_type"] = None if offset else file_type(data)
        return partial(self._finish, event)

    def read(self, file: SharedFile, offset: int, time: int) -> Answered | None:
        if file.calls:
            return partial(self._read_calls, file)
        if not _is_first(file, "read", offset):
            return None
        event = self._begin("read", file, time)

        def answered(reply: SmbReply, time: int) -> None:
            event["file_type"] = None if offset else file_type(reply.data)
            self._finish(event, reply, time)

        return answered

    def transact(self, file: SharedFile, data: bytes, time: int) -> Answered | None:
        """A write to a pipe and a read from it, in one request."""
        return self.write(file, 0, data, time) or partial(self._read_calls, file)

    def _carries_calls(self, file: SharedFile, data: bytes, time: int) -> bool:
        if file.calls is None and file.share in (_PIPES, None) and is_rpc(data):
            file.calls = RpcChannel(self._parser, file.name)
        if file.calls:
            file.calls.read_all(data, time)
        return file.calls is not None

    def _read_calls(self, file: SharedFile, reply: SmbReply, time: int) -> None:
        self._carries_calls(file, reply.data, time)

    def _begin(self, operation: str, file: SharedFile, time: int) -> Event:
        return self._parser.begin("smb", time, operation=operation, share=file.share, resource=file.name)

    def _finish(self, event: Event, reply: SmbReply, time: int) -> None:
        name = _STATUSES.get(reply.status)
        failed = reply.status >> 30 == 3 or 0 < reply.status < 1 << 30
        status = f"STATUS_{name}" if name else f"0x{reply.status:08X}"
        self._parser.finish(event, status=status, outcome=FAILURE if failed else SUCCESS)

    def _finish_login(self, event: Event, reply: SmbReply, time: int) -> None:
        if reply.status != MORE_PROCESSING:
            self._finish(event, reply, time)


def _is_first(file: SharedFile, operation: str, offset: int) -> bool:
    """Whether to report this. A file's start is reported even after another part, since only it shows the type."""
    part = f"{operation} later" if offset else operation
    if operation in file.reported or part in file.reported:
        return False
    file.reported.add(part)
    return True
