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


class Undelivered(Exception):
    """A destination did not take a message. The sentence is shown and logged, so it holds no secret."""
