"""DNS messages as events, each question with its answer. mDNS, LLMNR and NBNS share the format."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ml.events.dns import STATUSES, TYPES
from ml.events.table import MOST_ANSWERS, SCHEMA
from ml.flows.capture.meter.arrow_arrays import numbers
from ml.flows.capture.payloads import dns_wire, rows
from ml.flows.capture.payloads.dns_wire import HEADER, LONGEST_NAME, NB, NBSTAT
from ml.flows.capture.records import KEY, layout
from ml.runtime.byte_buffers import mix, u8, u16
from ml.runtime.jit import Record, int64, kernel, step

MESSAGE = layout(key=KEY, serial="i8", time="i8", clock="i8", start="i8", end="i8", size="i8", from_client="?")
"""Where a message lies in a buffer. `serial` is its flow's, and `size` its length on the wire."""

_DETAILS = (None, "mdns", "llmnr", "nbns", "second answer")
_PLAIN, _MDNS, _LLMNR, _NBNS, _SECOND_ANSWER = range(len(_DETAILS))
# NetBIOS gives other meanings to some of the 16-bit types, so its operations are numbered above them.
_NETBIOS = 1 << 16
_REGISTRATION, _RELEASE = _NETBIOS, _NETBIOS + 1
_OPERATIONS = TYPES | {_NETBIOS + NB: "NB", _NETBIOS + NBSTAT: "NBSTAT"}
_OPERATIONS |= {_REGISTRATION: "registration", _RELEASE: "release"}
_WAITING, _TIMED_OUT, _ANSWERED = range(3)
_ROWS, _TEXT_BYTES = 1 << 13, 1 << 19
_LONGEST_SEARCH = 64

_ROW = layout(
    key=KEY, time="i8", type="i4", status="i4", request="i4", response="i4", detail="u1", swapped="?", late="?"
)
_QUESTION = layout(row=_ROW, exchange="i8", hash="i8", clock="i8", previous="i8", name_size="i8", state="u1")
_STATE = layout(asked="i8", oldest="i8", rows="i8", answers="i8", wait="i8")


class _PendingQuestions(NamedTuple):
    state: np.ndarray
    questions: np.ndarray
    """A ring of the latest questions. They are numbered from 1, and those before `oldest` wait no longer."""
    question_names: np.ndarray
    buckets: np.ndarray
    """The number of the latest question with each hash of flow and identifier. Each links to the one before it."""
    rows: np.ndarray
    names: np.ndarray
    name_offsets: np.ndarray
    answers: np.ndarray
    answer_offsets: np.ndarray
    list_offsets: np.ndarray


class DnsReader:
    """Messages in, in the order of their clocks, and events out. `capacity` questions may wait, a power of two."""

    def __init__(self, answer_wait: int, capacity: int) -> None:
        self._table = _PendingQuestions(
            state=np.array([(1, 1, 0, 0, answer_wait)], _STATE),
            questions=np.zeros(capacity, _QUESTION),
            question_names=np.zeros(capacity * LONGEST_NAME, np.uint8),
            buckets=np.zeros(2 * capacity, np.int64),
            rows=np.zeros(_ROWS, _ROW),
            names=np.zeros(_TEXT_BYTES, np.uint8),
            name_offsets=np.zeros(_ROWS + 1, np.int32),
            answers=np.zeros(_TEXT_BYTES, np.uint8),
            answer_offsets=np.zeros(_TEXT_BYTES + 1, np.int32),
            list_offsets=np.zeros(_ROWS + 1, np.int32),
        )
        self._state = self._table.state[0]
        self._tables: list[pa.Table] = []

    @property
    def ready(self) -> int:
        return int(self._state["rows"]) + sum(map(len, self._tables))

    def read(self, messages: np.ndarray, payloads: bytes | memoryview, clock: int) -> None:
        """Read the messages, then report the questions that have waited too long by this clock."""
        index, data = 0, np.frombuffer(payloads, np.uint8)
        while (index := _read(self._table, messages, data, index, clock)) >= 0:
            self._convert()

    def take(self) -> list[pa.Table]:
        if self._state["rows"]:
            self._convert()
        tables, self._tables = self._tables, []
        return tables

    def _convert(self) -> None:
        table, count, answers = self._table, int(self._state["rows"]), int(self._state["answers"])
        found, answered = table.rows[:count].copy(), table.rows["status"][:count] >= 0
        self._state["rows"] = self._state["answers"] = 0
        types, which = np.unique(found["type"], return_inverse=True)
        items = rows.domain_names(table.answers, table.answer_offsets[: answers + 1])
        columns = {
            "time": numbers(found["time"], np.int64).view(SCHEMA.field("time").type),
            "kind": rows.chosen(["dns"], np.zeros(count, np.int8)),
            "name": rows.domain_names(table.names, table.name_offsets[: count + 1]),
            "operation": rows.chosen([_OPERATIONS.get(code, f"TYPE{code}") for code in types.tolist()], which),
            "status": rows.chosen([None, *STATUSES], found["status"] + 1),
            "answers": rows.lists(items, table.list_offsets[: count + 1].copy(), answered),
            "request_bytes": numbers(found["request"], np.int64, found["request"] >= 0),
            "response_bytes": numbers(found["response"], np.int64, answered),
            "detail": rows.chosen(list(_DETAILS), found["detail"]),
            "late": rows.marks(found["late"]),
        }
        self._tables.append(rows.event_table(np.ascontiguousarray(found["key"]), found["swapped"], columns))


@kernel
def _read(table: _PendingQuestions, messages: np.ndarray, data: np.ndarray, index: int, clock: int) -> int:
    """Return -1 when done, or the index to go on from once the rows have been taken."""
    state, capacity = table.state[0], len(table.questions)
    while _has_room(table):
        now = messages[index].clock if index < len(messages) else clock
        oldest = table.questions[state.oldest % capacity]
        is_due = state.oldest < state.asked and oldest.clock + state.wait <= now
        if is_due or state.asked - state.oldest == capacity:
            if oldest.state == _WAITING:
                oldest.state = _TIMED_OUT
                _recall(table, state.oldest % capacity)
                _add_row(table)
            state.oldest += 1
        elif index == len(messages):
            return -1
        else:
            _message(table, messages[index], data)
            index += 1
    return index


@step
def _has_room(table: _PendingQuestions) -> bool:
    """For all that one message may add."""
    state, most = table.state[0], MOST_ANSWERS + 1
    used = max(table.name_offsets[state.rows], table.answer_offsets[state.answers])
    return state.rows + most <= len(table.rows) and used + most * (LONGEST_NAME + 1) <= len(table.names)


@step
def _message(table: _PendingQuestions, message: Record, data: np.ndarray) -> None:
    """The next row is drafted in its place, and counts only once `_add_row` is called."""
    state, start, end = table.state[0], message.start, message.end
    if end - start < HEADER:
        return
    flags, questions = u16(data, start + 2), u16(data, start + 4)
    is_response, is_named = flags & 0x8000 != 0, dns_wire.is_dns(data, start, end)
    exchange, service, at = message.serial << 16 | u16(data, start), _service(message.key), start + HEADER
    for number in range(1 if is_response else min(questions, MOST_ANSWERS) * is_named):
        row, first = table.rows[state.rows], int64(table.name_offsets[state.rows])
        row.key, row.time, row.detail, row.late = message.key, message.time, service, False
        row.status = row.request = row.response = -1
        # Either end may ask, as between two name servers. In mDNS the sender answers to the whole group.
        row.swapped = message.from_client == is_response and service != _MDNS
        digest = 0
        if is_named:
            at, last = dns_wire.copy_name(data, start, end, at, table.names, first)
            if at < 0 or at + 4 > end:
                return
            row.type, at = u16(data, at), at + 4
            digest = _hash(table.names, first, last, int64(row.type))
            if service == _NBNS and row.type in (NB, NBSTAT):
                last, opcode = dns_wire.decode_netbios_name(table.names, first, last), flags >> 11 & 15
                row.type = _NETBIOS + row.type if opcode == 0 else _RELEASE if opcode == 6 else _REGISTRATION
            table.name_offsets[state.rows + 1] = last
        if not is_response:
            row.request = message.size
            if number or service == _MDNS:
                _add_row(table)
            else:
                _remember(table, exchange, digest, message.clock)
        # A server that refuses a question need not repeat it.
        elif (is_named or questions == 0) and (_pair(table, exchange, digest) or is_named):
            row.status, row.response = flags & 15, message.size
            answers = (table.answers, table.answer_offsets, state.answers)
            state.answers = dns_wire.copy_answers(data, start, end, service == _NBNS, *answers)
            _add_row(table)


@step
def _service(key: Record) -> int:
    for port in (key.dst_port, key.src_port):
        if port in (53, 5353, 5355, 137):
            return _MDNS if port == 5353 else _LLMNR if port == 5355 else _NBNS if port == 137 else _PLAIN
    return _PLAIN


@step
def _hash(text: np.ndarray, first: int, last: int, kind: int) -> int:
    """Never 0, which stands for any question."""
    digest = mix(1, kind)
    for place in range(first, last):
        digest = mix(digest, u8(text, place))
    return digest | 1


@step
def _add_row(table: _PendingQuestions) -> None:
    state = table.state[0]
    state.rows += 1
    table.list_offsets[state.rows] = state.answers


@step
def _remember(table: _PendingQuestions, exchange: int, digest: int, clock: int) -> None:
    """Put the drafted row in the ring."""
    state = table.state[0]
    place, bucket = state.asked % len(table.questions), mix(1, exchange) & (len(table.buckets) - 1)
    question, first = table.questions[place], table.name_offsets[state.rows]
    question.row, question.name_size = table.rows[state.rows], table.name_offsets[state.rows + 1] - first
    question.exchange, question.hash, question.clock, question.state = exchange, digest, clock, _WAITING
    for letter in range(question.name_size):
        table.question_names[place * LONGEST_NAME + letter] = table.names[first + letter]
    question.previous, table.buckets[bucket] = table.buckets[bucket], state.asked
    state.asked += 1


@step
def _recall(table: _PendingQuestions, place: int) -> None:
    """Make a question in the ring the drafted row."""
    state, question = table.state[0], table.questions[place]
    table.rows[state.rows], first = question.row, table.name_offsets[state.rows]
    for letter in range(question.name_size):
        table.names[first + letter] = table.question_names[place * LONGEST_NAME + letter]
    table.name_offsets[state.rows + 1] = first + question.name_size


@step
def _pair(table: _PendingQuestions, exchange: int, digest: int) -> bool:
    """Make the latest unanswered question that a response fits the drafted row, and say whether there was one."""
    state, capacity = table.state[0], len(table.questions)
    number, row = table.buckets[mix(1, exchange) & (len(table.buckets) - 1)], table.rows[state.rows]
    for _ in range(_LONGEST_SEARCH):
        if number < max(state.asked - capacity, 1):
            break
        question = table.questions[number % capacity]
        if question.exchange == exchange and digest in (0, question.hash):
            if question.state != _ANSWERED:
                _recall(table, number % capacity)
                row.late, question.state = question.state == _TIMED_OUT, _ANSWERED
                return True
            row.detail = row.detail or _SECOND_ANSWER
        number = question.previous
    return False
