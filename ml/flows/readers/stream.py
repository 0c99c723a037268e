"""Tables and logs as one stream of flows."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from ml.errors import InputError, NeedsMapping, NoFlows, NotFlows
from ml.events.table import no_events
from ml.flows.dialects import title
from ml.flows.joining.duplicate_reports import ReporterFilter
from ml.flows.joining.partial_records import HINTS, KEY_COLUMNS, RecordSplitting
from ml.flows.readers.archives import InputFiles
from ml.flows.readers.constant_columns import ConstantColumns
from ml.flows.readers.contract import COARSE_LABEL, Columns, Reader
from ml.flows.readers.formats import TableFile, tables_in
from ml.flows.readers.label_groups import LabelGrouper
from ml.flows.readers.options import ReadOptions
from ml.flows.readers.raw_records import ColumnRequest, RawRecords
from ml.flows.readers.skip_counter import SkipCounter
from ml.flows.readers.sources import reader_for
from ml.flows.readers.timestamps import TimeParser
from ml.flows.receipt import Receipt
from ml.flows.table import COMMON, LABEL


class TableStream:
    """Looks at the start of every file to agree on one schema, then reads them in order.

    Partial records are joined into whole conversations. Those of a `live` source are instead stamped and keep their
    hints, since the rest of a conversation may come in a later batch.
    """

    def __init__(
        self, paths: Sequence[Path], options: ReadOptions, *, live: bool = False, files: InputFiles | None = None
    ) -> None:
        self.receipt = Receipt()
        self._options, self._live = options, live
        self._input_files = files or InputFiles(paths)
        self._time_parser = TimeParser(options)
        self._readers: dict[int, tuple[Reader, ColumnRequest]] = {}
        """By the table's position in the input."""
        self._types: dict[str, pa.DataType] = {}
        self._first_name = ""
        self._span: list[datetime] = []
        self._started = False
        self._labelled = False
        self.first_rows: list[int] | None = None
        """Set it to a list to be told which record each joined flow began with."""
        self._partial: RecordSplitting | None = None
        self._choose_readers()
        self._agree_on_joining()
        if self._time_parser.undecided:
            with closing(self._converted(Receipt())) as batches:
                next((batch for batch in batches if not self._time_parser.undecided), None)
        self._time_parser.settle(self.receipt.notes.append)

    @property
    def fraction_read(self) -> float:
        return self._input_files.fraction if self._started else 0.0

    def take_events(self) -> pa.Table:
        return no_events()

    def __iter__(self) -> Iterator[pa.Table]:
        self._started = True
        if "label" in self._types:
            self._types["group"] = pa.string()
        leading = [name for name in COMMON if name not in LABEL]
        names = dict.fromkeys([*leading, *(name for name in self._types if name not in LABEL), *LABEL])
        schema = pa.schema([(name, self._types[name]) for name in names if name in self._types])
        schema = self.receipt.coverage.stamped(schema)
        classes, constants = LabelGrouper(self._options, self.receipt), ConstantColumns()
        batches: Iterator[tuple[Columns, int]]
        if self._live and self._partial and not self._labelled:
            schema, batches = self._partial.stamped(schema), self._converted(self.receipt)
        else:
            schema = pa.schema([column for column in schema if column.name not in HINTS], schema.metadata)
            batches = self._joined(self._partial) if self._partial else self._converted(self.receipt)
        for columns, rows in batches:
            if "label" in columns:
                columns["label"], columns["group"] = classes.assign_groups(columns["label"], columns.get(COARSE_LABEL))
            if "time" in columns:
                self._widen_span(columns["time"])
            self.receipt.flows += rows
            constants.add(table := _as_table(columns, rows, schema))
            yield table
        classes.close()
        self.receipt.notes += constants.notes(self.receipt.spellings)
        if not self.receipt.flows:
            others = ", ".join(f"{reason}: {count:,}" for reason, count in self.receipt.skipped.items())
            raise NoFlows(
                f"{self._first_name} is in a known format but holds no flows{f' ({others})' if others else ''}: "
                "export it again with flow records in it.",
                dict(self.receipt.skipped),
            )

    def _agree_on_joining(self) -> None:
        """Labels belong to a dataset's rows as they were published, so labelled records are at most turned round."""
        readers = [reader for reader, _ in self._readers.values()]
        partial = next((reader.partial for reader in readers if reader.partial), None)
        if partial and set(KEY_COLUMNS) <= set(self._types) and (partial.one_way or not self._labelled):
            self._partial = partial
        if any(reader.partial != self._partial_for(reader) for reader in readers):
            self.receipt, self._readers, self._types = Receipt(), {}, {}
            self._choose_readers(agreed=True)

    def _partial_for(self, reader: Reader) -> RecordSplitting | None:
        return self._partial if reader.partial or reader.completes else None

    def _joined(self, partial: RecordSplitting) -> Iterator[tuple[Columns, int]]:
        # This loads Numba, which other sources do not need.
        from ml.flows.joining.files import FIRST_ROW, join_files, turn_round

        schema = pa.schema(self._types | ({COARSE_LABEL: pa.string()} if "label" in self._types else {}))
        records, reporters = 0, ReporterFilter()

        def tables() -> Iterator[pa.Table]:
            nonlocal records
            for columns, rows in self._converted(self.receipt, partial=True):
                records += rows
                yield reporters.first_reports(_as_table(columns, rows, schema))

        if not all(reader.partial for reader, _ in self._readers.values()):
            yield from self._converted(self.receipt, partial=False)
        flows: Iterator[pa.Table]
        if self._labelled:
            flows = (turn_round(table, replace(partial, sides=())) for table in tables())
        else:
            flows = join_files(tables(), partial, self.receipt.coverage.time_resolution)
        for table in flows:
            records -= table.num_rows
            if self.first_rows is not None and FIRST_ROW in table.schema.names:
                self.first_rows += table[FIRST_ROW].to_pylist()
            yield {name: table[name].combine_chunks() for name in schema.names}, table.num_rows
        self.receipt.joined = records

    def _choose_readers(self, *, agreed: bool = False) -> None:
        refusals: list[NotFlows] = []
        for place, table_file in enumerate(tables_in(self._input_files, self._options)):
            try:
                if isinstance(table_file, NotFlows):
                    raise table_file
                self._readers[place] = self._choose_reader(table_file, agreed)
            except NotFlows as refusal:
                if not isinstance(table_file, NotFlows) and table_file.required:
                    raise
                refusals.append(refusal)
        if not self._readers:
            refusals.append(NotFlows("The archive is empty: choose one that holds flows or packets."))
            raise next((refusal for refusal in refusals if isinstance(refusal, NeedsMapping)), refusals[0])
        if refusals:
            self.receipt.notes.append(f"Files or sheets passed over: {len(refusals):,}. {refusals[0]}")

    def _choose_reader(self, table_file: TableFile, agreed: bool) -> tuple[Reader, ColumnRequest]:
        request = ColumnRequest()
        sample = RawRecords(
            table_file.sample,
            table_file.decimal,
            table_file.sparse,
            self._time_parser,
            SkipCounter(table_file.name),
            request,
        )
        reader = reader_for(sample, self._options)
        if agreed:
            reader.partial = self._partial_for(reader)
        columns = reader.convert(sample)
        self._labelled |= "label" in columns and columns["label"].null_count < len(sample)
        receipt = self.receipt
        if not self._readers:
            receipt.format, receipt.dialect, self._first_name = reader.format, reader.dialect, table_file.name
        elif reader.dialect != receipt.dialect:
            raise InputError(
                f"{self._first_name} comes from {title(receipt.dialect)} and {table_file.name} from "
                f"{title(reader.dialect)}, whose columns mean different things: read them as separate datasets."
            )
        columns.pop(COARSE_LABEL, None)
        if self._readers and set(columns) - set(HINTS) != set(self._types) - set(HINTS):
            SkipCounter(table_file.name, receipt).note(
                "The files differ in their columns; what one lacks is empty in its flows."
            )
        self._types |= {name: values.type for name, values in columns.items()}
        receipt.coverage = receipt.coverage.shared_with(reader.coverage.limited_to(columns))
        receipt.spellings = reader.spellings | receipt.spellings
        return reader, request

    def _converted(self, receipt: Receipt, *, partial: bool | None = None) -> Generator[tuple[Columns, int]]:
        """Every table's records, or with `partial` those of the tables that are, or are not, to be joined."""
        for place, table_file in enumerate(tables_in(self._input_files, self._options)):
            if isinstance(table_file, NotFlows) or place not in self._readers:
                continue
            reader, request = self._readers[place]
            if partial not in (None, bool(reader.partial)):
                continue
            skips = SkipCounter(table_file.name, receipt)
            for table in table_file.batches(request, skips):
                records = RawRecords(table, table_file.decimal, table_file.sparse, self._time_parser, skips, request)
                records.skip_empty()
                columns = reader.convert(records)
                rows = len(records) - int(records.dropped.sum())
                skips.flows += rows
                skips.check()
                if rows < len(records):
                    kept = pa.array(~records.dropped)
                    columns = {name: values.filter(kept) for name, values in columns.items()}
                if rows:
                    yield columns, rows
            skips.close()

    def _widen_span(self, times: pa.Array) -> None:
        if times.null_count < len(times):
            seen = [*self._span, *pc.min_max(times).as_py().values()]
            self._span = [min(seen), max(seen)]
            self.receipt.first_time, self.receipt.last_time = (time.isoformat() for time in self._span)


def _as_table(columns: Columns, rows: int, schema: pa.Schema) -> pa.Table:
    arrays = [columns[each.name] if each.name in columns else pa.nulls(rows, each.type) for each in schema]
    return pa.Table.from_arrays(arrays, schema=schema)
