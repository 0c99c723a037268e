"""Files of any supported format, as batches of the flow table.

`archives` unpacks what was given, `formats` turns each file into named columns, and the reader in `sources` that
recognises those names maps them to the flow table.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ml.flows.readers.options import ReadOptions

if TYPE_CHECKING:
    from ml.flows.receipt import EventStream

__all__ = ["ReadOptions", "names_of", "read_flows"]


def read_flows(
    paths: Sequence[Path],
    options: ReadOptions | None = None,
    *,
    pieces: bool = False,
    checkpoints: bool = False,
    events: bool = False,
) -> EventStream:
    """Open files, folders or archives as one stream of flows, choosing the format by content.

    With `events`, the stream's `take_events` gives what was said in the flows, and a batch may be empty.
    `pieces` and `checkpoints` go to the meter, and so apply to packet captures only. InputError is raised here for
    what the start of each file shows, and while iterating for anything further in.
    """
    # Importing `options` runs this module, and must not load Arrow.
    from ml.flows.readers.captures import holds_captures, open_captures
    from ml.flows.receipt import SYNTHETIC_FILES

    paths = [Path(path) for path in paths]
    if holds_captures(paths):
        stream = open_captures(paths, pieces=pieces, checkpoints=checkpoints, events=events)
    elif events:
        from ml.flows.readers.log_events.stream import LogStream

        stream = LogStream(paths, options or ReadOptions())
    else:
        from ml.flows.readers.stream import TableStream

        stream = TableStream(paths, options or ReadOptions())
    stream.receipt.synthetic = all(path.name in SYNTHETIC_FILES for path in paths)
    return stream


def names_of(paths: Sequence[Path]) -> str:
    return ", ".join(path.name for path in paths)
