"""What passes between the outbox and a kind of destination."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True)
class Message:
    id: str
    """The same on every retry."""
    severity: str
    text: str
    time: datetime
    """When the reported change happened."""
    title: str = ""
    """Only a message for people has one."""
    resolves: bool = False
    """Whether it only ends the page that was sent with this id."""


class Undelivered(Exception):
    """A destination did not take a message. The sentence is shown and logged, so it holds no secret."""


class MessageRefused(Undelivered):
    """The receiver will never take this message, though it may take the next."""


class SenderRefused(Undelivered):
    """The receiver does not accept the address or credential, so no message will arrive until someone acts."""
