"""What FTP and SMTP share: commands on lines, and replies that begin with a code of three digits."""

import re
from collections import deque
from typing import Any, ClassVar

from ml.events.parser import Event, ParsedFlow, Parser, text

_REPLY = re.compile(rb"([1-5]\d\d)([- \r\n])").match
_MOST_PIPELINED, _LONGEST_LINE = 128, 4096


class CommandParser(Parser):
    kind: ClassVar[str]
    commands: ClassVar[frozenset[str]]
    """Any other word is not stored, since it may be a password typed in the wrong place."""

    def __init__(self, flow: ParsedFlow) -> None:
        self.flow = flow
        self.account: str | None = None
        self.waiting: deque[Event] = deque(maxlen=_MOST_PIPELINED)
        self._banner: str | None = None
        self._continued: bytes | None = None
        """The code of a reply that has more lines to come."""

    def command(self, name: str, argument: bytes) -> dict[str, Any]:
        """The columns that a command's argument gives."""
        raise NotImplementedError

    def reply(self, event: Event, code: int) -> bool:
        """Note the reply to a command, and return whether it is the last."""
        raise NotImplementedError

    def read(self, data: bytes, from_client: bool, time: int) -> int:
        end = data.find(b"\n") + 1
        if not end:
            return len(data) if len(data) > _LONGEST_LINE else 0
        if from_client:
            self.client_line(data[:end].strip(), time)
        elif (reply := _REPLY(data)) and self._continued in (None, reply[1]):
            self._continued = reply[1] if reply[2] == b"-" else None
            self._server_line(int(reply[1]), data[4:end].strip())
        return end

    def gap(self, unread: bytes, from_client: bool, time: int) -> None:
        """Which command a later reply answers is no longer known."""
        self._continued = None
        while self.waiting:
            self.finish(self.waiting.popleft())

    def client_line(self, line: bytes, time: int) -> None:
        word, _, argument = line.partition(b" ")
        name = text(word.upper())
        if name in self.commands:
            columns = self.command(name, argument.strip())
            columns |= {"operation": name, "account": self.account, "server_software": self._banner}
            self.waiting.append(self.begin(self.kind, time, **columns))
        elif line:
            self.waiting.append({})

    def _server_line(self, code: int, words: bytes) -> None:
        securing = bool(self.waiting) and self.waiting[0].get("operation") == "STARTTLS"
        if code == 220 and not securing:
            self._banner = self._banner or text(words)
        elif self.waiting and not self._continued:
            event = self.waiting[0]
            event["status"] = str(code)
            if self.reply(event, code):
                self.finish(self.waiting.popleft())
