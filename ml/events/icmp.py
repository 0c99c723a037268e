"""ICMP and ICMPv6 echoes: whether their data is a ping's, or carries something. The data itself is not kept."""

from ml.events.parser import Event, ParsedFlow, Parser

MOST_A_MINUTE = 120
_MINUTE = 60_000_000
_REQUESTS, _REPLIES = (b"\x08", b"\x80"), (b"\x00", b"\x81")
_HEADER = 8
_COUNTING = (bytes(range(256)), b"abcdefghijklmnopqrstuvw", b"ABCDEFGHIJKLMNOPQRSTUVW")


class IcmpParser(Parser):
    transports = ("icmp",)

    def __init__(self, flow: ParsedFlow) -> None:
        self.flow = flow
        self._requests: dict[bytes, tuple[Event, int]] = {}
        """By identifier and sequence number, with a hash of the data."""
        self._previous = self._minute_began = self._rows = 0
        self._paused = False

    @staticmethod
    def recognises(client: bytes, server: bytes) -> bool:
        return (client or server)[:1] in _REQUESTS + _REPLIES

    def read(self, data: bytes, from_client: bool, time: int) -> int:
        is_request, number, content = data[:1] in _REQUESTS, data[4:_HEADER], data[_HEADER:]
        size = max(self.flow.size - _HEADER, 0)
        if not is_request and (request := self._requests.pop(number, None)):
            event, sent = request
            echoed = sent == hash(content) and size == event["request_bytes"]
            self.finish(event, status="echoed" if echoed else "different", response_bytes=size)
            return 0
        if abs(time - self._minute_began) >= _MINUTE:
            self._minute_began, self._rows = time, 0
        if self._rows >= MOST_A_MINUTE:
            self._paused = True
            self.flow.pause(self._minute_began + _MINUTE - time)
            return 0
        # The request of a reply that comes just after a pause was probably passed over.
        if self._paused and not is_request:
            self._paused = False
            return 0
        self._rows, self._paused = self._rows + 1, False
        # Pings begin with a time of 8 or 16 bytes, where they have room for it.
        rest = content[16 if size >= 24 else 8 if size >= 16 else 0 :]
        repeated, self._previous = hash(rest) == self._previous or _is_pattern(rest), hash(rest)
        columns = {"detail": "repeated" if repeated else "varied", "from_server": from_client != is_request}
        if not is_request:
            self.emit("icmp", time, operation="echo reply", response_bytes=size, **columns)
            return 0
        event = self.begin("icmp", time, operation="echo request", request_bytes=size, **columns)
        self._requests[number] = (event, hash(content))
        if len(self._requests) > MOST_A_MINUTE:
            del self._requests[next(iter(self._requests))]
        return 0


def _is_pattern(data: bytes) -> bool:
    """Whether data is one short sequence over and over, or counts up."""
    if any(data[period:] == data[:-period] for period in (1, 2, 4) if len(data) > 2 * period) or not data:
        return True
    return any(data in cycle * (len(data) // len(cycle) + 2) for cycle in _COUNTING)
