"""Finding packet captures among the input, and handing them to the meter."""

import shutil
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ml.errors import InputError
from ml.flows.readers.archives import InputFile, InputFiles
from ml.flows.receipt import EventStream


def is_packets(member: InputFile) -> bool:
    # Every capture header has a zero byte, so text files never load the meter.
    if b"\0" not in member.head[:24] or member.head.startswith((b"PAR1", b"PK", b"\xff\xfe", b"\xfe\xff")):
        return False
    from ml.flows.capture import is_capture

    return is_capture(member.head)


def holds_captures(paths: Sequence[Path]) -> bool:
    """Whether the input is packet captures. This first pass also refuses too many files before any is parsed."""
    captures, others = [], []
    for member in InputFiles(paths):
        if is_packets(member):
            captures.append(member.name)
        elif member.named:
            others.append(member.name)
    if captures and others:
        raise InputError(
            f"{captures[0]} is a packet capture and {others[0]} is not: read captures and tables as separate datasets."
        )
    return bool(captures)


def open_captures(paths: Sequence[Path], **options: Any) -> EventStream:
    """Meter every capture in the input, with the options of `CaptureStream`.

    Packed ones are unpacked to a folder that lasts as long as the stream.
    """
    from ml.flows.capture.file_stream import CaptureStream

    scratch = tempfile.TemporaryDirectory(prefix="flowglass-")
    files: list[Path] = []
    passed: list[str] = []
    try:
        for member in InputFiles(paths):
            if is_packets(member):
                files.append(member.path or _unpack(member, Path(scratch.name, str(len(files)))))
            else:
                passed.append(member.name)
        stream = CaptureStream(files, **options)
    except BaseException:
        scratch.cleanup()
        raise
    weakref.finalize(stream, scratch.cleanup)
    if passed:
        stream.receipt.notes.append(
            f"Only the captures were read, and not {len(passed):,} other files such as {passed[0]}."
        )
    return stream


def _unpack(member: InputFile, folder: Path) -> Path:
    folder.mkdir()
    # A file system limits a name's bytes, not its letters.
    name = member.name.encode(errors="replace")[-100:].decode(errors="ignore")
    path = folder / name.replace("/", "_").replace("\\", "_")
    with path.open("wb") as file:
        shutil.copyfileobj(member.stream, file)
    return path
