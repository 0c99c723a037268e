"""SMTP (RFC 5321): commands with their replies. Neither a password nor a message is kept."""

import re
from base64 import b64decode
from typing import Any

from ml.events.command_reply import CommandParser
from ml.events.parser import Event, host_name, text
from ml.events.table import FAILURE, SUCCESS

_OPENING = re.compile(rb"(?i:(?:EHLO|HELO|LHLO)[ \r]|MAIL FROM:|RCPT TO:)")
_ADDRESS = re.compile(rb"[A-Za-z ]*+: *+<?([^<>\s]*)").match
_END_OF_MESSAGE = b"\n.\r\n"


class SmtpParser(CommandParser):
    opening = _OPENING.pattern
    kind = "smtp"
    commands = frozenset(
        ("EHLO", "HELO", "LHLO", "MAIL", "RCPT", "DATA", "BDAT", "AUTH", "STARTTLS", "VRFY", "EXPN", "RSET", "QUIT")
    )
    _message: Event | None = None
    """The DATA command whose message is being sent."""
    _login: Event | None = None
    _mechanism = b""
    """Set while the next line of a login would hold the account."""
    _chunk = 0

    @staticmethod
    def recognises(client: bytes, server: bytes) -> bool:
        return _OPENING.match(client) is not None

    def read(self, data: bytes, from_client: bool, time: int) -> int:
        if from_client and self._message is not None:
            end = 3 if data[:3] == b".\r\n" and not self._message["request_bytes"] else 0
            end = end or (at + 4 if (at := data.find(_END_OF_MESSAGE)) >= 0 else 0)
            # The last bytes are left unread, since the end's mark may span two segments.
            used = end or max(0, len(data) - 3)
            self._message["request_bytes"] += used
            self._message = None if end else self._message
            return used
        used, self._chunk = super().read(data, from_client, time) + self._chunk, 0
        return used

    def gap(self, unread: bytes, from_client: bool, time: int) -> None:
        if not (from_client and self._message is not None):
            self._login = None
            super().gap(unread, from_client, time)

    def client_line(self, line: bytes, time: int) -> None:
        # The answers in a login are Base64, so a line with a space is the next command, whose reply was missed.
        if b" " in line:
            self._login = None
        if self._login is not None:
            self._login["account"] = self._account_in(line)
            return
        super().client_line(line, time)
        if line[:5].upper() == b"AUTH ":
            self._login = self.waiting[-1]
        elif line.upper() == b"DATA":
            self._message = self.waiting[-1]

    def command(self, name: str, argument: bytes) -> dict[str, Any]:
        first, _, rest = argument.partition(b" ")
        if name in ("MAIL", "RCPT") and (address := _ADDRESS(argument)):
            return {"resource": text(address[1])}
        if name == "AUTH":
            self.account, self._mechanism = None, first.upper()
            self._account_in(rest)
        elif name == "BDAT" and first.isdigit():
            self._chunk = int(first[:12])
            return {"request_bytes": self._chunk}
        elif name == "DATA":
            return {"request_bytes": 0}
        return {"name": host_name(first)} if name in ("EHLO", "HELO", "LHLO") else {}

    def reply(self, event: Event, code: int) -> bool:
        if code in (334, 354):
            return False
        if event is self._message:
            self._message = None
        elif event is self._login:
            self._login = None
            event["outcome"] = SUCCESS if code == 235 else FAILURE if code in (454, 534, 535) else None
        elif event.get("operation") == "STARTTLS" and code == 220:
            self.flow.hand_over()
        return True

    def _account_in(self, line: bytes) -> str | None:
        """Only a login's first answer is decoded, and only for mechanisms in which the account's place is known."""
        if line:
            mechanism, self._mechanism = self._mechanism, b""
            try:
                answer = b64decode(line) if mechanism else b""
            except ValueError:
                answer = b""
            if mechanism == b"LOGIN":
                self.account = text(answer) or None
            elif mechanism == b"PLAIN" and answer.count(b"\0") == 2:
                self.account = text(answer.split(b"\0")[1])
            elif mechanism == b"CRAM-MD5":
                self.account = text(answer.rpartition(b" ")[0]) or None
        return self.account
