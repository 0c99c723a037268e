"""HTTP/1: requests with their responses. Of a body, only its size and its real type are kept."""

import re
import zlib
from collections import deque
from contextlib import suppress

from ml.events.file_types import file_type
from ml.events.ntlm import begin_ntlm_in_header
from ml.events.parser import Event, ParsedFlow, Parser, host_name, text
from ml.events.table import FAILURE, SUCCESS

_METHODS = rb"GET|POST|HEAD|PUT|DELETE|OPTIONS|PATCH|TRACE|PROPFIND"
# A long URL pushes the version into a later segment, so the common methods need not show it.
_REQUEST = re.compile(
    rb"(?:\r\n)?(?:(?:%b) +(?:/|https?://)|[A-Za-z][A-Za-z_-]{1,19} +[^\r\n]{1,4096} HTTP/[01]\.\d\r?\n)" % _METHODS
).match
_RESPONSE = re.compile(rb"HTTP/[01]\.\d +(\d{3})").match
_USED_HEADERS = re.compile(
    rb"\n((?i:host|user-agent|server|content-(?:length|encoding)|transfer-encoding|(?:proxy-)?authorization))"
    rb"[ \t]*+:[ \t]*+([^\r\n]*+)"
).findall
_HEADER_NAMES = re.compile(rb"\n([^\s:]++) ?:").findall
# Some clients end their lines without a carriage return.
_BLANK_LINE = re.compile(rb"\n\r?\n").search
_ABSOLUTE = re.compile(rb"[A-Za-z]{2,10}://([^/?#]*)(.*)", re.DOTALL).match
_VALUES = re.compile(rb"=[^&]*")
_CHUNK = re.compile(rb"[0-9A-Fa-f]{1,15}").match
_FIRST_NTLM_MESSAGE = b" TlRMTVNTUAAB"
_MOST_PIPELINED, _LONGEST_LINE, _SAMPLE, _EVENT_BYTES = 64, 4096, 512, 2048

_HEAD, _SIZED, _CHUNK_SIZE, _CHUNK_DATA, _TRAILERS, _UNTIL_CLOSE, _LOST, _TUNNEL = range(8)


class _Direction:
    """Where one side is in its current message."""

    state = _HEAD
    remaining = 0
    encoding = b""
    sample: bytes | None = None
    """The body's first bytes, until its type has been told."""

    def __init__(self, type_column: str, size_column: str) -> None:
        self.type_column, self.size_column = type_column, size_column
        self.event: Event = {}

    def start_body(self, event: Event, headers: dict[bytes, bytes], otherwise: int) -> None:
        self.event, self.sample, self.encoding = event, b"", headers.get(b"content-encoding", b"").lower()
        length, self.remaining = headers.get(b"content-length", b"").rstrip(), 0
        if b"chunked" in headers.get(b"transfer-encoding", b"").lower():
            self.state = _CHUNK_SIZE
        elif length.isdigit() and len(length) < 19:
            self.remaining = int(length)
            self.state = _SIZED if self.remaining else _HEAD
        else:
            self.state = otherwise
        event[self.size_column] = self.remaining

    def read_body(self, data: bytes) -> int:
        if self.state == _UNTIL_CLOSE:
            self.event[self.size_column] += len(data)
            self.add_sample(data)
            return len(data)
        if self.state in (_SIZED, _CHUNK_DATA):
            if self.sample is not None and len(data) < min(self.remaining, _SAMPLE):
                return 0
            self.add_sample(data[: min(self.remaining, _SAMPLE)])
            chunked = self.state == _CHUNK_DATA
            self.state = _CHUNK_SIZE if chunked else _HEAD
            return self.remaining + 2 * chunked
        end = data.find(b"\n", 0, _LONGEST_LINE) + 1
        if not end:
            if len(data) >= _LONGEST_LINE:
                self.state = _LOST
                return len(data)
        elif self.state == _TRAILERS:
            self.state = _HEAD if end <= 2 else _TRAILERS
        elif size := _CHUNK(data):
            self.remaining = int(size[0], 16)
            self.event[self.size_column] += self.remaining
            self.state = _CHUNK_DATA if self.remaining else _TRAILERS
        else:
            self.state = _LOST
        return end

    def add_sample(self, data: bytes) -> None:
        """The type is told again as more comes, because the flow may end at any time."""
        if self.sample is not None and data:
            sample = (self.sample + data[:_SAMPLE])[:_SAMPLE]
            self.event[self.type_column] = file_type(_decoded(sample, self.encoding))
            self.sample = sample if len(sample) < _SAMPLE else None


class HttpParser(Parser):
    def __init__(self, flow: ParsedFlow) -> None:
        self.flow = flow
        self._client = _Direction("sent_file_type", "request_bytes")
        self._server = _Direction("file_type", "response_bytes")
        self._requests: deque[tuple[Event, bool, Event | None]] = deque(maxlen=_MOST_PIPELINED)
        """Those without a response yet, whether each sent credentials, and its NTLM event."""

    @staticmethod
    def recognises(client: bytes, server: bytes) -> bool:
        return _REQUEST(client) is not None

    def read(self, data: bytes, from_client: bool, time: int) -> int:
        side = self._client if from_client else self._server
        if side.state == _TUNNEL:
            return 0
        if side.state == _LOST:
            if not (_REQUEST if from_client else _RESPONSE)(data):
                return len(data)
            side.state = _HEAD
        if side.state != _HEAD:
            used = side.read_body(data)
        elif data[0] in b"\r\n":
            return len(data) - len(data.lstrip(b"\r\n"))
        elif blank := _BLANK_LINE(data):
            used = blank.end()
            self._head(data[:used], from_client, time)
            self.flow.keeps(len(self._requests) * _EVENT_BYTES)
        else:
            return 0
        if not from_client and side.state in (_HEAD, _LOST):
            self.flow.finish(side.event)
        return used

    def gap(self, unread: bytes, from_client: bool, time: int) -> None:
        side = self._client if from_client else self._server
        if side.state in (_SIZED, _CHUNK_DATA):
            side.add_sample(unread[: side.remaining])
        elif side.state == _HEAD and unread:
            # A header that was cut would give a wrong value, such as half of a host's name.
            self._head(unread[: unread.rfind(b"\n") + 1] or unread, from_client, time, whole=False)
        elif side.state == _HEAD and not from_client:
            self._requests.clear()  # Which of them the missed bytes answered is unknown.
        if side.state in (_CHUNK_SIZE, _CHUNK_DATA, _UNTIL_CLOSE):
            side.event.pop(side.size_column, None)  # What was counted is only a part.
        side.state = _LOST
        if not from_client:
            self.flow.finish(side.event)

    def _head(self, head: bytes, from_client: bool, time: int, whole: bool = True) -> None:
        headers = {name.lower(): value for name, value in reversed(_USED_HEADERS(head))}
        side = self._client if from_client else self._server
        if from_client and _REQUEST(head):
            self._request(head.partition(b"\n")[0], headers, b",".join(_HEADER_NAMES(head)), time)
        elif not from_client and (status := _RESPONSE(head)):
            self._response(int(status[1]), headers)
        else:
            side.state = _LOST
            return
        if not whole and b"content-length" not in headers:
            side.event.pop(side.size_column, None)

    def _request(self, line: bytes, headers: dict[bytes, bytes], names: bytes, time: int) -> None:
        method, _, target = line.partition(b" ")
        target = (target.rpartition(b" HTTP/")[0] or target).strip()
        event = self.begin("http", time, operation=text(method), header_names=text(names))
        host = headers.get(b"host")
        if method == b"CONNECT":
            host, target, event["detail"] = target, b"", "proxied"
        elif target[:1] != b"/" and (url := _ABSOLUTE(target)):
            host, target, event["detail"] = url[1], url[2] or b"/", "proxied"
        if host is not None:
            event["name"] = host_name(host.rpartition(b"@")[2].rstrip())
        if target:
            event["resource"] = text(_without_values(target))
        if (agent := headers.get(b"user-agent")) is not None:
            event["client_software"] = text(agent)
        credentials = headers.get(b"authorization") or headers.get(b"proxy-authorization") or b""
        login = begin_ntlm_in_header(self, credentials, time) if credentials else None
        # NTLM's first message holds no credentials, and is always answered with 401.
        self._requests.append((event, bool(credentials) and _FIRST_NTLM_MESSAGE not in credentials, login))
        self._client.start_body(event, headers, _HEAD)
        if method == b"CONNECT":
            self._client.state = _TUNNEL

    def _response(self, status: int, headers: dict[bytes, bytes]) -> None:
        if status < 200 and status != 101:
            return
        event, credentials, login = self._requests.popleft() if self._requests else ({}, False, None)
        event["status"] = str(status)
        if software := headers.get(b"server"):
            event["server_software"] = text(software)
        if credentials and (status < 400 or status in (401, 403, 407)):
            event["outcome"] = SUCCESS if status < 400 else FAILURE
        if login:
            self.finish(login, outcome=FAILURE if status in (401, 407) else SUCCESS)
        method = event.get("operation")
        tunnel = method == "CONNECT" and 200 <= status < 300
        if tunnel or method == "HEAD" or status in (101, 204, 304):
            self._server.start_body(event, {}, _HEAD)
        else:
            self._server.start_body(event, headers, _UNTIL_CLOSE)
        if self._client.state == _TUNNEL:
            self._client.state = _HEAD
        if tunnel or status == 101:
            self.flow.hand_over()


def _without_values(target: bytes) -> bytes:
    """Values in a query or in a path's parameters may be passwords or session keys."""
    if b"=" not in target:
        return target
    path, mark, query = target.partition(b"?")
    path, semicolon, parameters = path.partition(b";")
    return path + _VALUES.sub(b"=", semicolon + parameters) + _VALUES.sub(b"=", mark + query)


def _decoded(sample: bytes, encoding: bytes) -> bytes:
    """The start of the content. A body that is not compressed as it claims is taken as it is.

    Brotli and Zstandard give nothing from so few bytes.
    """
    if b"gzip" in encoding or b"deflate" in encoding:
        # With a gzip or zlib header, and then without one.
        for window in (47, -15) if b"deflate" in encoding else (47,):
            with suppress(zlib.error):
                return zlib.decompressobj(window).decompress(sample, _SAMPLE)
    return b"" if encoding in (b"br", b"zstd") else sample
