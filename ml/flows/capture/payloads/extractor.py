"""The stage that files and interfaces share: segments in, rows of the event table out."""

import struct
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from ml.events.table import no_events
from ml.flows.capture.payloads.dns_messages import MESSAGE, DnsReader
from ml.flows.capture.payloads.flow_reader import NOTHING, FlowReader, SharedState
from ml.flows.capture.payloads.rows import event_rows
from ml.flows.capture.payloads.selection import ENDED, FROM_CLIENT, OPENED, OPENING, SEGMENT_FIELDS, Segments, Selector
from ml.flows.capture.records import KEY, SECOND
from ml.flows.table import ARP, ICMP, ICMPV6, TCP, UDP

ANSWER_WAIT = 120 * SECOND
"""How long a request's event waits for its answer, unless the caller is in more of a hurry."""
MAX_READERS = 1 << 15
MAX_HELD_BYTES = 64 << 20
MAX_WAITING = 1 << 16
_RECOGNITION_WAIT = 60 * SECOND
_KEY_BYTES = KEY.itemsize
_NO_MESSAGES = np.zeros(0, MESSAGE)
_ROW = struct.Struct(f"{SEGMENT_FIELDS}q")
_TRANSPORTS = {TCP: "tcp", UDP: "udp", ICMP: "icmp", ICMPV6: "icmp", ARP: "arp"}


class EventExtractor:
    """Reads what `selector` selects. One thread may select while another reads.

    Every limit and deadline follows the packets' own times and order, so the batches' sizes change no result.
    """

    def __init__(self, answer_wait: int = ANSWER_WAIT) -> None:
        self.selector = Selector()
        self.counts: Counter[str] = Counter()
        """The events that were taken, by kind."""
        self._answer_wait = answer_wait
        self._state = SharedState(self.selector.wanted.reshape(-1).data)
        self._readers: OrderedDict[int, FlowReader] = OrderedDict()
        """By slot, the longest silent first."""
        self._unrecognised: deque[tuple[int, FlowReader]] = deque()
        self._next_due = 0
        # Messages from TCP are read after a batch's datagrams, and each reader needs its clock to run forward.
        self._udp_dns, self._tcp_dns = DnsReader(answer_wait, MAX_WAITING), DnsReader(answer_wait, MAX_WAITING // 16)

    @property
    def ready(self) -> int:
        """How many events `take` would return."""
        return len(self._state.events) + self._udp_dns.ready + self._tcp_dns.ready

    def read(self, segments: Segments) -> None:
        state, readers, payloads = self._state, self._readers, segments.payloads
        wanted, requests = state.wanted, state.requests
        packed, unpack, row_bytes = segments.rows.data, _ROW.unpack_from, _ROW.size
        for number in _still_wanted(segments.rows, wanted):
            row = unpack(packed, number * row_bytes)
            slot, serial, flags, time, clock, start, end, size, position, acknowledged, _, _, _, _, _ = row
            from_client = flags & FROM_CLIENT == FROM_CLIENT
            if clock >= self._next_due or len(requests) > MAX_WAITING:
                self._expire(clock)
            state.clock, reader = clock, readers.get(slot)
            # A flow that nothing has recognised so far begins again at a request or a hello.
            if reader and (reader.serial != serial or reader.closed or (flags & OPENING and not reader.parser)):
                self._drop(slot)
                reader = None
            segment = (position, payloads[start:end].tobytes(), size, from_client, time, acknowledged)
            if reader is None:
                stopped = wanted[3 * slot] == serial and wanted[3 * slot + 1] == NOTHING
                if size == 0 or (stopped and not flags & OPENING):
                    continue
                reader = readers[slot] = self._new_reader(row, segments.keys, number)
                reader.take(segment)
                if reader.parser is None and not reader.closed:
                    self._await_recognition(reader)
            elif size:
                readers.move_to_end(slot)
                reader.take(segment)
            if reader.closed or flags & ENDED:
                self._drop(slot)
            while len(readers) > MAX_READERS or state.held_bytes > MAX_HELD_BYTES:
                self._evict()
        self.selector.mark_read(segments)
        self._udp_dns.read(segments.dns, payloads, 0)
        self.advance(segments.clock)

    def advance(self, clock: int) -> None:
        """Report the requests that have waited too long by this clock, and the flows that nothing recognised."""
        self._expire(clock)
        state = self._state
        self._udp_dns.read(_NO_MESSAGES, b"", clock)
        self._tcp_dns.read(np.array(state.dns_messages, MESSAGE), bytes(state.dns_payloads), clock)
        state.dns_messages, state.dns_payloads = [], bytearray()

    def _expire(self, clock: int) -> None:
        requests, unrecognised = self._state.requests, self._unrecognised
        while requests and (requests[0][0] + self._answer_wait <= clock or len(requests) > MAX_WAITING):
            _, reader, event = requests.popleft()
            reader.time_out(event)
        while unrecognised and unrecognised[0][0] + _RECOGNITION_WAIT <= clock:
            _give_up(unrecognised.popleft()[1])
        self._next_due = min(
            (requests[0][0] if requests else self._state.clock) + self._answer_wait,
            (unrecognised[0][0] if unrecognised else self._state.clock) + _RECOGNITION_WAIT,
        )

    def finish(self) -> None:
        """End every flow."""
        for slot in list(self._readers):
            self._drop(slot)
        self.advance(NOTHING)

    def take(self) -> pa.Table:
        """The events found since the last call, in no particular order."""
        events, self._state.events = self._state.events, []
        kinds = defaultdict(list)
        for event in events:
            kinds[event["kind"]].append(event)
        dns = self._udp_dns.take() + self._tcp_dns.take()
        self.counts += Counter({"dns": sum(map(len, dns))} | {kind: len(group) for kind, group in kinds.items()})
        # Each kind is converted by itself, because it fills few of the columns.
        return pa.concat_tables([no_events(), *dns, *map(event_rows, kinds.values())])

    def _new_reader(self, row: tuple[int, ...], keys: bytes, number: int) -> FlowReader:
        slot, serial, flags, _, _, _, _, _, _, _, client_sent, server_sent, protocol, client_port, server_port = row
        key = keys[number * _KEY_BYTES : (number + 1) * _KEY_BYTES]
        reader = FlowReader(self._state, slot, serial, key, _TRANSPORTS[protocol], (client_port, server_port))
        if client_sent or server_sent:
            # An earlier reader was evicted, or stopped before this request or hello. It gave the flow an event.
            reader.reported, self._state.wanted[3 * slot] = True, 0
        if protocol == TCP:
            reader.start_stream(server_sent, client_sent, bool(flags & OPENED))
        return reader

    def _await_recognition(self, reader: FlowReader) -> None:
        self._unrecognised.append((self._state.clock, reader))
        if len(self._unrecognised) > MAX_READERS:
            _give_up(self._unrecognised.popleft()[1])

    def _evict(self) -> None:
        slot, reader = next(iter(self._readers.items()))
        # A datagram can be read without those before it, so its flow gets a new reader when it speaks again.
        resumes = reader.transport != "tcp" and reader.parser is not None
        self._drop(slot)
        if resumes:
            self._state.wanted[3 * slot] = 0

    def _drop(self, slot: int) -> None:
        reader = self._readers.pop(slot)
        if not reader.closed:
            reader.end()


def _still_wanted(rows: np.ndarray, wanted: memoryview) -> Iterator[int]:
    """The numbers of the rows to read. Most are not, because a row before them in the batch ended the need."""
    slot, serial, flags, _, _, _, _, size, position = rows.T[:9]
    ends = np.where(flags < OPENING, position + size, NOTHING + 1)
    columns = (3 * slot, serial, 3 * slot + 1 + (flags & FROM_CLIENT), ends)
    for number, flow, own_serial, side, end in zip(range(len(rows)), *(each.data for each in columns), strict=True):
        if end > wanted[side] or wanted[flow] != own_serial:
            yield number


def _give_up(reader: FlowReader) -> None:
    if reader.parser is None and not reader.reported:
        reader.stop()
