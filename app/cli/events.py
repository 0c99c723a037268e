"""The command that lists what was said in captures and logs."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from app.cli import flags, paths
from app.cli.terminal import print_line, progress_bar
from ml.flows.readers.options import ReadOptions

if TYPE_CHECKING:
    import pyarrow as pa


@click.command()
@paths.flow_files
@paths.table_output
@flags.flags_for(ReadOptions, "read")
def events(files: list[Path], out: Path, read: ReadOptions) -> None:
    """List DNS questions, TLS handshakes, HTTP requests and more."""
    import pyarrow.compute as pc

    from ml.flows.readers import read_flows
    from ml.flows.storage import write_table

    paths.refuse_overwriting([*files], [out])
    stream = read_flows(files, read, events=True)

    def take() -> "pa.Table":
        table = stream.take_events().sort_by("time")
        if out.suffix.lower() != ".csv":
            return table
        return table.set_column(
            table.schema.get_field_index("answers"), "answers", pc.binary_join(table["answers"], " ")
        )

    def tables() -> Iterator["pa.Table"]:
        with progress_bar("Reading") as progress:
            yield from (table for _ in progress.track(stream) if (table := take()).num_rows)
        yield take()

    count = write_table(tables(), out)
    kinds = ", ".join(f"{kind} {number:,}" for kind, number in (stream.receipt.events or {}).items())
    for line in (*stream.receipt.notes, f"Wrote {count:,} events to {out}{f' ({kinds})' if kinds else ''}."):
        print_line(line, err=True)
