"""Joins the records of files, which may come in any order and need not fit in memory."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from tempfile import TemporaryFile
from typing import IO

import numpy as np
import pyarrow as pa

from ml.flows.hash_keys import key_of
from ml.flows.joining.conversations import Conversations, codes
from ml.flows.joining.merging import merge
from ml.flows.joining.partial_records import RecordSplitting
from ml.flows.records import numbers
from ml.flows.table import TCP, UDP

BLOCK = 131_072
"""Records held in memory at a time. Larger inputs are divided on disk, by conversation."""
_PARTS = 256
_MOST_BLOCKS = 8
"""A part that is larger than this many blocks is joined in pieces, and conversations end where the pieces do."""
_BATCH = 65_536
FIRST_ROW = "join_row"
"""The column that gives the position, among all the records, of a conversation's first one in the input."""


def join_files(batches: Iterable[pa.Table], partial: RecordSplitting, resolution: float) -> Iterator[pa.Table]:
    """Whole conversations, in the order in which the input first mentions them."""

    def joined(table: pa.Table) -> pa.Table:
        found = Conversations(table, partial, resolution)
        first_rows = found.each(np.minimum, found.column(FIRST_ROW, 0, "i8"))
        return merge(table, found, partial).drop_columns(FIRST_ROW).append_column(FIRST_ROW, pa.array(first_rows))

    def in_order(table: pa.Table) -> Iterator[pa.Table]:
        table = table.sort_by(FIRST_ROW)
        return (table.slice(at, _BATCH) for at in range(0, table.num_rows, _BATCH))

    blocks = _in_blocks(_numbered(batches), BLOCK)
    opening = list(islice(blocks, 2))
    if len(opening) < 2:
        yield from (batch for block in opening for batch in in_order(joined(block)))
        return
    with TemporaryFile() as records_file, TemporaryFile() as flows_file:
        records, flows = _Partitions(records_file), _Partitions(flows_file)
        for block in chain(opening, blocks):
            records.add(block, _part_of(block))
        opening.clear()
        for part in records:
            for table in map(joined, _in_blocks(part, _MOST_BLOCKS * BLOCK)):
                flows.add(table, table[FIRST_ROW].to_numpy() // BLOCK)
        for part in flows:
            yield from in_order(pa.concat_tables(part))


def turn_round(table: pa.Table, partial: RecordSplitting) -> pa.Table:
    """The same records, unjoined, with the client as `src` in those that a server sent."""
    return merge(table, Conversations(table, partial, 0.0, apart=True), partial)


class _Partitions:
    """Rows divided among numbered parts in one file. Each part keeps the order in which its rows came."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._pieces: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)

    def add(self, table: pa.Table, parts: np.ndarray) -> None:
        order = np.argsort(parts, kind="stable")
        batch, self._schema = table.take(order).combine_chunks().to_batches()[0], table.schema
        for part, first, count in zip(*np.unique(parts[order], return_index=True, return_counts=True), strict=True):
            self._pieces[part].append((self._file.tell(), self._file.write(batch.slice(first, count).serialize())))

    def __iter__(self) -> Iterator[Iterator[pa.Table]]:
        return (map(self._load, self._pieces[part]) for part in sorted(self._pieces))

    def _load(self, piece: tuple[int, int]) -> pa.Table:
        self._file.seek(piece[0])
        return pa.Table.from_batches([pa.ipc.read_record_batch(pa.py_buffer(self._file.read(piece[1])), self._schema)])


def _numbered(batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    row = 0
    for batch in batches:
        yield batch.append_column(FIRST_ROW, pa.array(np.arange(row, row + batch.num_rows)))
        row += batch.num_rows


def _in_blocks(batches: Iterable[pa.Table], size: int) -> Iterator[pa.Table]:
    waiting: list[pa.Table] = []
    rows = 0
    for batch in batches:
        waiting.append(batch)
        rows += batch.num_rows
        while rows >= size:
            table = pa.concat_tables(waiting)
            yield table.slice(0, size).combine_chunks()
            waiting, rows = [table.slice(size)], rows - size
    if rows:
        yield pa.concat_tables(waiting).combine_chunks()


def _part_of(table: pa.Table) -> np.ndarray:
    """The same for every record of a conversation, in whichever block it comes."""
    hosts, addresses = codes(table["src_ip"], table["dst_ip"])
    checksums = np.array([*(zlib.crc32(address.encode()) for address in addresses.to_pylist()), 0])
    ports = numbers(table, "src_port", 0, "i8") + numbers(table, "dst_port", 0, "i8")
    has_ports = np.isin(numbers(table, "protocol", -1, "i4"), (TCP, UDP))
    return (key_of(checksums[hosts].sum(axis=0), ports * has_ports) % np.uint64(_PARTS)).astype(np.uint8)
