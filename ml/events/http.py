"""HTTP/1: requests with their responses. Of a body, only its size and its real type are kept."""

import re
import zlib
from collections import deque
from contextlib import suppress

from ml.events.file_types import file_type
from ml.events.http_headers import ABSENT, USED, HeaderReader
from ml.events.ntlm import begin_ntlm_in_header
from ml.events.parser import Event, ParsedFlow, Parser, host_name, text
from ml.events.table import FAILURE, SUCCESS

_METHODS = rb"GET|POST|HEAD|PUT|DELETE|OPTIONS|PATCH|TRACE|PROPFIND"
# A long URL pushes the version into a later segment, so the common methods need not show it.
_REQUEST = re.compile(
    rb"(?:\r\n)?(?:(?:%b) +(?:/|https?://)|[A-Za-z][A-Za-z_-]{1,19} +[^\r\n]{1,4096} HTTP/[01]\.\d\r?\n)" % _METHODS
).match
_RESPONSE = re.compile(rb"HTTP/[01]\.\d +(\d{3})").match
_ABSOLUTE = re.compile(rb"[A-Za-z]{2,10}://([^/?#]*)(.*)", re.DOTALL).match
_VALUES = re.compile(rb"=[^&]*")
_CHUNK = re.compile(rb"[0-9A-Fa-f]{1,15}").match
_FIRST_NTLM_MESSAGE = b" TlRMTVNTUAAB"
_NO_VALUE = (ABSENT, b"")
_LENGTH = 1 + USED.index(b"content-length")
_MOST_PIPELINED, _LONGEST_LINE, _SAMPLE, _EVENT_BYTES = 64, 4096, 512, 2048

_HEAD, _SIZED, _CHUNK_SIZE, _CHUNK_DATA, _TRAILERS, _UNTIL_CLOSE, _LOST, _TUNNEL = range(8)


class _Direction:
    """Where one side is in its current message."""

    def __init__(self, type_column: str, size_column: str) -> None:
        self.type_column, self.size_column = type_column, size_column
        self.event: Event = {}
        self.state, self.remaining, self.encoding = _HEAD, 0, b""
        self.sample: bytes | None = None
        """The body's first bytes, until its type has been told."""

    def start_body(self, event: Event, length: bytes, encoding: bytes, transfer: bytes, otherwise: int) -> None:
        self.event, self.sample, self.encoding, self.remaining = event, b"", encoding, 0
        if transfer != ABSENT and b"chunked" in transfer.lower():
            self.state = _CHUNK_SIZE
        elif (length := length.rstrip()).isdigit() and len(length) < 19:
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
            content = sample if self.encoding == ABSENT else _decoded(sample, self.encoding.lower())
            self.event[self.type_column] = file_type(content)
            self.sample = sample if len(sample) < _SAMPLE else None


class HttpParser(Parser):
    def __init__(self, flow: ParsedFlow) -> None:
        self.flow = flow
        self._headers = flow.shared.get("http") or flow.shared.setdefault("http", HeaderReader())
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
        else:
            used, headers = self._headers.read(data)
            if not used:
                return 0
            self._head(data[:used], headers, from_client, time)
            self.flow.keeps(len(self._requests) * _EVENT_BYTES)
        if not from_client and side.state in (_HEAD, _LOST):
            self.flow.finish(side.event)
        return used

    def gap(self, unread: bytes, from_client: bool, time: int) -> None:
        side = self._client if from_client else self._server
        if side.state in (_SIZED, _CHUNK_DATA):
            side.add_sample(unread[: side.remaining])
        elif side.state == _HEAD and unread:
            # A header that was cut would give a wrong value, such as half of a host's name.
            head = unread[: unread.rfind(b"\n") + 1] or unread
            headers = self._headers.read(head, is_cut=True)[1]
            if self._head(head, headers, from_client, time) and headers[_LENGTH] == ABSENT:
                side.event.pop(side.size_column, None)
        elif side.state == _HEAD and not from_client:
            self._requests.clear()  # Which of them the missed bytes answered is unknown.
        if side.state in (_CHUNK_SIZE, _CHUNK_DATA, _UNTIL_CLOSE):
            side.event.pop(side.size_column, None)  # What was counted is only a part.
        side.state = _LOST
        if not from_client:
            self.flow.finish(side.event)

    def _head(self, head: bytes, headers: list[bytes], from_client: bool, time: int) -> bool:
        """Return whether it is a request's or a response's."""
        if from_client and _REQUEST(head):
            self._request(head.partition(b"\n")[0], headers, time)
        elif not from_client and (status := _RESPONSE(head)):
            self._response(int(status[1]), headers)
        else:
            (self._client if from_client else self._server).state = _LOST
            return False
        return True

    def _request(self, line: bytes, headers: list[bytes], time: int) -> None:
        names, host, agent, _, length, encoding, transfer, credentials, for_proxy = headers
        method, _, target = line.partition(b" ")
        target = (target.rpartition(b" HTTP/")[0] or target).strip()
        event: Event = {"kind": "http", "time": time, "operation": text(method), "header_names": text(names)}
        self.flow.begin(event)
        has_host = host != ABSENT
        if method == b"CONNECT":
            host, target, event["detail"], has_host = target, b"", "proxied", True
        elif target[:1] != b"/" and (url := _ABSOLUTE(target)):
            host, target, event["detail"], has_host = url[1], url[2] or b"/", "proxied", True
        if has_host:
            event["name"] = host_name(host.rpartition(b"@")[2].rstrip())
        if target:
            event["resource"] = text(_without_values(target))
        if agent != ABSENT:
            event["client_software"] = text(agent)
        if credentials in _NO_VALUE:
            credentials = b"" if for_proxy == ABSENT else for_proxy
        login = begin_ntlm_in_header(self, credentials, time) if credentials else None
        # NTLM's first message holds no credentials, and is always answered with 401.
        self._requests.append((event, bool(credentials) and _FIRST_NTLM_MESSAGE not in credentials, login))
        self._client.start_body(event, length, encoding, transfer, _HEAD)
        if method == b"CONNECT":
            self._client.state = _TUNNEL

    def _response(self, status: int, headers: list[bytes]) -> None:
        _, _, _, software, length, encoding, transfer, _, _ = headers
        if status < 200 and status != 101:
            return
        event, credentials, login = self._requests.popleft() if self._requests else ({}, False, None)
        event["status"] = str(status)
        if software not in _NO_VALUE:
            event["server_software"] = text(software)
        if credentials and (status < 400 or status in (401, 403, 407)):
            event["outcome"] = SUCCESS if status < 400 else FAILURE
        if login:
            self.finish(login, outcome=FAILURE if status in (401, 407) else SUCCESS)
        method = event.get("operation")
        tunnel = method == "CONNECT" and 200 <= status < 300
        if tunnel or method == "HEAD" or status in (101, 204, 304):
            self._server.start_body(event, ABSENT, ABSENT, ABSENT, _HEAD)
        else:
            self._server.start_body(event, length, encoding, transfer, _UNTIL_CLOSE)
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
    return path + semicolon + (parameters and _VALUES.sub(b"=", parameters)) + mark + _VALUES.sub(b"=", query)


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
