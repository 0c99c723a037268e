"""The record in which the selector passes on a payload."""

from ml.flows.capture.records import KEY, layout

SLOTS = 1 << 17
"""How many flows the selector follows."""

FROM_CLIENT, OPENED, OPENING, ENDED = 1, 2, 4, 8
"""A segment's flags. OPENED: the flow's SYN was seen. OPENING: it looks like an HTTP request or a TLS hello."""

SEGMENT = layout(
    key=KEY,
    slot="i8",
    serial="i8",
    flags="i8",
    time="i8",
    clock="i8",  # It counts microseconds and never runs backward.
    start="i8",
    end="i8",
    size="i8",  # On the wire.
    position="i8",  # A TCP segment's offset in its side's stream, and a datagram's clock.
    acknowledged="i8",  # Of the peer's stream.
    client_sent="i8",  # Before it.
    server_sent="i8",
)
