"""The command that meters captures."""

from pathlib import Path
from typing import Literal

import click

from app.cli import paths
from app.cli.terminal import print_line, progress_bar
from ml.errors import InputError


@click.command()
@click.argument("captures", metavar="CAPTURE...", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@paths.table_output
@click.option(
    "--profile",
    type=click.Choice(["standard", "cicids2017"]),
    default="standard",
    show_default=True,
    help="cicids2017 cuts and names flows as that dataset does, faults included.",
)
def flows(captures: list[Path], out: Path, profile: Literal["standard", "cicids2017"]) -> None:
    """Turn packets into a table of flows."""
    from ml.flows.capture import published
    from ml.flows.readers.captures import holds_captures, open_captures
    from ml.flows.storage import write_table

    paths.refuse_overwriting([*captures], [out])
    if not holds_captures(captures):
        raise InputError(f"{captures[0].name} should be a pcap or pcapng capture, but does not begin like one.")
    stream = open_captures(captures, profile=profile)
    with progress_bar("Metering") as progress:
        batches = progress.track(stream)
        write_table(batches if profile == "standard" else map(published, batches), out)
    for line in (*stream.receipt.notes, f"Wrote {stream.receipt.flows:,} flows to {out}."):
        print_line(line, err=True)
