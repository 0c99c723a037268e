"""What passes between the outbox and a kind of destination."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True)
class Message:
    id: str
    """The same each time that it is tried."""
    severity: str
    text: str
    time: datetime
    """Of the change that it tells of."""


class Undelivered(Exception):
    """A destination did not take a message. The sentence is shown and logged, so it holds no secret."""
