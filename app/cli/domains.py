"""The command that scores domain names."""

import codecs
import io
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import click

from app.cli import paths
from app.cli.terminal import print_line
from ml.errors import InputError


@click.command()
@click.argument("file", type=paths.existing_file)
@paths.table_output
def domains(file: Path, out: Path) -> None:
    """Score how likely domain names are to be generated.

    FILE has one name a line. Blank lines are skipped, and a line that is no domain name scores 0.
    """
    import pyarrow as pa

    from ml.detection.generated_names.scoring import name_scores
    from ml.flows.storage import write_table

    paths.refuse_overwriting([file], [out])

    def tables() -> Iterator[pa.Table]:
        with file.open("rb") as raw:
            wide = raw.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            lines = io.TextIOWrapper(raw, "utf-16" if wide else "utf-8-sig", errors="replace")
            names = filter(None, map(str.strip, lines))
            if not (batch := list(islice(names, 50_000))):
                raise InputError(f"{file} holds no names.")
            while batch:
                yield pa.table({"name": batch, "score": name_scores(batch)})
                batch = list(islice(names, 50_000))

    print_line(f"Wrote the scores of {write_table(tables(), out):,} names to {out}.", err=True)
