"""NetBIOS datagrams (RFC 1002), in which a Windows host gives its own name."""

import re

from ml.events.parser import Parser, host_name

_DATAGRAM = re.compile(rb"[\x10-\x12][\0-\x0f].{12}\x20[A-P]{32}", re.DOTALL)


class NetbiosParser(Parser):
    transports = ("udp",)
    opening = _DATAGRAM.pattern

    @staticmethod
    def recognises(client: bytes, server: bytes) -> bool:
        return _DATAGRAM.match(client or server) is not None

    def read(self, data: bytes, from_client: bool, time: int) -> int:
        # Each half of a byte is one letter.
        name = bytes((high - 65) << 4 | (low - 65) for high, low in zip(data[15:45:2], data[16:45:2], strict=True))
        sender = host_name(name.rstrip(b" \0")) if from_client else ""
        self.emit("service", time, operation="netbios", name=sender or None)
        self.flow.stop()
        return 0
