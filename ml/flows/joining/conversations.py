"""Which records of a table belong to one conversation, and which of its ends is the client."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ml.flows.hash_keys import key_of
from ml.flows.joining.partial_records import BEGINS, CONNECTION_ID, EITHER_FLAGS, ENDS, FROM_CLIENT, RecordSplitting
from ml.flows.records import EPHEMERAL, numbers
from ml.flows.table import ACK, FIN, ICMP, ICMPV6, RST, SYN, TCP, UDP
from ml.runtime.kernels import kernel

OPEN_TCP_SECONDS = 300.0
"""The longest pause in a TCP connection that has not been seen to close. The meter allows the same."""
PROMISED_SECONDS = 86_400.0
"""The longest wait for a record that the source says will follow."""
_WELL_KNOWN = 1024
_RETRY_SECONDS = 0.5
_SHORT_EXCHANGE = 10
"""With more packets than this and no handshake, the first record may well begin in the middle of the conversation."""
_REQUEST_OF_REPLY = {ICMP: {0: 8, 14: 13, 16: 15, 18: 17}, ICMPV6: {129: 128}}


class Conversations:
    """Arrays named for records are in `order`, which keeps each conversation together, earliest record first.

    With `apart`, every record is a conversation of its own.
    """

    def __init__(self, table: pa.Table, partial: RecordSplitting, resolution: float, *, apart: bool = False) -> None:
        self._table = table
        keys, backward, named = _keys(table)
        start = numbers(table, "time", np.nan, "f8") / 1e6
        self.order = np.arange(len(keys)) if apart else np.lexsort((start, keys))
        self.start, self._backward = start[self.order], backward[self.order]
        self.end = self.start + self.column("duration", 0).clip(0, 1e8)
        self._protocol = self.column("protocol", -1, "i4")
        self._flags = [self.column(f"{side}_flags", 0, "i4") for side in ("src", "dst")]
        self._ends = self.column(ENDS, -1, "i1")
        flags = self._flags[0] | self._flags[1] | self.column(EITHER_FLAGS, 0, "i4")
        self._closes = (self._ends == 1) | (self._ends < 0) & (flags & (FIN | RST) != 0)

        same_key = np.append(False, np.diff(keys[self.order]) == 0) & ~np.isnan(self.start) & (not apart)
        self._pause = np.where(self._protocol == TCP, max(OPEN_TCP_SECONDS, partial.idle), partial.idle)
        self._pause[self._ends == 0] = PROMISED_SECONDS
        begins = self.column(BEGINS, -1, "i1")
        opens = np.where(begins < 0, flags & SYN != 0, begins == 1)
        senders = np.where(self._sent("dst") | (not partial.one_way), 3, 1 + self._backward).astype(np.int8)
        is_first = _first_records(
            same_key, named[self.order], self.start, self.end, senders, begins, opens, self._closes, self._pause,
            partial.idle, resolution,
        )  # fmt: skip
        self.firsts = np.flatnonzero(is_first)
        self.number = np.cumsum(is_first) - 1
        """Each record's conversation."""
        self.sizes = np.diff(self.firsts, append=len(keys))
        self.turned = self._from_server(partial, resolution)
        """The records whose `src` is the server."""

    def column(self, name: str, missing: float, kind: str = "f8") -> np.ndarray:
        return numbers(self._table, name, missing, kind)[self.order]

    def each(self, combine: np.ufunc, values: np.ndarray) -> np.ndarray:
        """One value for each conversation, from those of its records."""
        return combine.reduceat(values, self.firsts)

    @property
    def is_icmp(self) -> np.ndarray:
        return (self._protocol == ICMP) | (self._protocol == ICMPV6)

    @property
    def declared_over(self) -> np.ndarray:
        """The conversations whose last record has come, by the source's own word."""
        return self.each(np.logical_or, self._ends == 1)

    @property
    def closed(self) -> np.ndarray:
        return self.each(np.logical_or, self._closes)

    @property
    def longest_pause(self) -> np.ndarray:
        """How long after its last record each open conversation may go on."""
        return self._pause[self.firsts + self.sizes - 1]

    def _sent(self, side: str) -> np.ndarray:
        return (self.column(f"{side}_packets", 0) > 0) | (self.column(f"{side}_bytes", 0) > 0)

    def _from_server(self, partial: RecordSplitting, resolution: float) -> np.ndarray:
        """Each kind of evidence votes +1 for the first record's `src` as the client, or -1. The strongest decides."""
        first = self.firsts
        along = np.where(self._backward == self._backward[first][self.number], 1, -1)

        def vote(for_src: np.ndarray) -> np.ndarray:
            return np.sign(self.each(np.add, for_src * along))

        def by_side(combine: np.ufunc, of_src: np.ndarray, of_dst: np.ndarray) -> list[np.ndarray]:
            return [self.each(combine, np.where(along == way, of_src, of_dst)) for way in (1, -1)]

        unstated = FROM_CLIENT in self._table.schema.names or partial.one_way
        stated = self.column(FROM_CLIENT, -1 if unstated else 1, "i1")
        declared = vote((stated == 1).astype(int) - (stated == 0))
        # Only a client sends a SYN before it has acknowledged anything.
        asks = [flags & (SYN | ACK) == SYN for flags in self._flags]
        handshake = vote(asks[0].astype(int) - asks[1])

        ports = [self.column(f"{side}_port", -1, "i4")[first] for side in ("src", "dst")]
        has_ports = np.isin(self._protocol[first], (TCP, UDP))
        ranks = [np.digitize(port, (_WELL_KNOWN, EPHEMERAL)) for port in ports]
        by_port = np.sign(ranks[0] - ranks[1]) * has_ports

        replied = np.where(self._sent("dst"), self.start, np.inf)
        began = by_side(np.minimum, self.start, replied)
        both_sent = np.isfinite(began[1])
        packets = self.each(np.add, self.column("src_packets", 0) + self.column("dst_packets", 0))
        flags = by_side(np.bitwise_or, *self._flags)
        short = (packets <= _SHORT_EXCHANGE) & (flags[0] | flags[1] == 0)
        from_start = (flags[0] & flags[1] & SYN != 0) | short
        lead = began[1] - began[0]
        # Where the client's first packet was missed, the server seems to lead until that packet is sent again.
        doubtful = (ranks[1] - ranks[0] == 2) & (lead >= _RETRY_SECONDS)
        sent_first = both_sent & from_start & (lead >= 0.99 * resolution) & ~doubtful
        # A server answers with something, so an empty datagram is a probe.
        empty = self.each(np.logical_and, self.column("src_bytes", -1) == 0)
        probe = (self._protocol[first] == UDP) & empty & ~both_sent
        answers = _is_icmp_reply(self._protocol, self.column("src_port", -1, "i4"))
        asked = -1 * (answers[first] & both_sent & self.each(np.logical_or, along < 0))

        votes = [declared, handshake, asked, sent_first | probe, by_port]
        decided = np.select([each != 0 for each in votes], [each.astype(int) for each in votes], 1)
        return decided[self.number] != along


def _is_icmp_reply(protocol: np.ndarray, kind: np.ndarray) -> np.ndarray:
    return np.logical_or.reduce(
        [(protocol == icmp) & np.isin(kind, list(of)) for icmp, of in _REQUEST_OF_REPLY.items()]
    )


def codes(*columns: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """A row of numbers for each column of text, -1 where it is null, and the texts that they stand for."""
    encoded = pa.concat_arrays([column.combine_chunks() for column in columns]).dictionary_encode()
    return encoded.indices.fill_null(-1).to_numpy().reshape(len(columns), -1), encoded.dictionary


def _keys(table: pa.Table) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A key that both directions share, which of the two a record goes in, and whether it names its connection."""
    (src, dst), _ = codes(table["src_ip"], table["dst_ip"])
    protocol, src_port, dst_port = (numbers(table, name, -1, "i8") for name in ("protocol", "src_port", "dst_port"))
    # An ICMP record has its type and code as ports. A request and its reply get the request's type at the asking end.
    kind = src_port
    for icmp, requests in _REQUEST_OF_REPLY.items():
        for reply, request in requests.items():
            asks, answers = ((protocol == icmp) & (kind == each) for each in (request, reply))
            if asks.any() or answers.any():
                src_port = np.where(answers, -2, src_port)
                dst_port = np.select([asks, answers], [-2, request], dst_port)
    ends = [host.astype(np.int64) << 20 | port + 2 for host, port in ((src, src_port), (dst, dst_port))]
    names = (
        codes(pc.cast(table[CONNECTION_ID], pa.string()))[0][0] if CONNECTION_ID in table.schema.names else src * 0 - 1
    )
    unplaced = (src < 0) | (dst < 0) | np.isin(protocol, (TCP, UDP)) & ((src_port < 0) | (dst_port < 0))
    alone = np.where(unplaced, np.arange(len(src)), -1)
    return key_of(np.minimum(*ends), np.maximum(*ends), protocol, names, alone), ends[0] > ends[1], names >= 0


@kernel
def _first_records(
    same_key: np.ndarray,
    named: np.ndarray,
    start: np.ndarray,
    end: np.ndarray,
    senders: np.ndarray,
    begins: np.ndarray,
    opens: np.ndarray,
    closes: np.ndarray,
    pause: np.ndarray,
    idle: float,
    resolution: float,
) -> np.ndarray:
    """Which records begin a conversation. They come sorted by key and time. `senders` has a bit for each direction."""
    first = np.ones(len(start), np.bool_)
    began = last = closed_at = allowed = 0.0
    heard, continued = 0, False
    for at in range(len(start)):
        if same_key[at]:
            closed = start[at] > closed_at - resolution
            # The other direction's opening record is no new connection, and neither is a SYN that is sent again.
            again = opens[at] and heard & senders[at] != 0
            reopened = again and (closed or (begins[at] == 1 and continued and start[at] > began + resolution))
            paused = start[at] - last > resolution + (idle if closed or again else allowed)
            first[at] = not named[at] and (reopened or paused)
        if first[at]:
            began, last, closed_at, heard, continued = start[at], end[at], np.inf, 0, False
        last, allowed = max(last, end[at]), pause[at]
        heard |= senders[at]
        continued |= begins[at] == 0
        if closes[at]:
            closed_at = min(closed_at, end[at])
    return first
