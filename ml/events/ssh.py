"""The banners with which SSH's two sides begin (RFC 4253). All that says who logs in is encrypted."""

import re

from ml.events.parser import Event, Parser, text

_BANNER = re.compile(rb"SSH-[12]\.\d{1,2}-")
_MOST_LINES = 32


class SshParser(Parser):
    opening = _BANNER.pattern
    _event: Event | None = None
    _lines = 0

    @staticmethod
    def recognises(client: bytes, server: bytes) -> bool:
        return bool(_BANNER.match(client) or _BANNER.match(server))

    def read(self, data: bytes, from_client: bool, time: int) -> int:
        event = self._event = self._event or self.begin("ssh", time)
        column = "client_software" if from_client else "server_software"
        end = len(data) if column in event else data.find(b"\n") + 1
        if end and column not in event and _BANNER.match(data):
            event[column] = text(data[:end].rstrip())
        self._lines += bool(end)
        if ("client_software" in event and "server_software" in event) or self._lines > _MOST_LINES:
            self.flow.stop()
        return end
