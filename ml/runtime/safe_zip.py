"""Reads zip members in bounded memory. `zipfile` decompresses first, and only then truncates to the stated size."""

import copy
import io
import zipfile
from typing import IO, Any

STREAMABLE = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
"""The methods that `zipfile` can be made to unpack a little at a time."""


def read_whole(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    """The content of a member compressed by a `STREAMABLE` method. It must have its stated size."""
    longer = copy.copy(member)
    longer.file_size += 1
    with archive.open(longer) as file:
        content = file.read(longer.file_size)
    if len(content) != member.file_size:
        raise zipfile.BadZipFile("a member is not of its stated size")
    return content


def open_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    """A stream whose every read takes bounded memory. A bzip2 member comes still packed, for `bz2` to stream."""
    if member.compress_type == zipfile.ZIP_BZIP2:
        packed = copy.copy(member)
        packed.compress_type, packed.file_size = zipfile.ZIP_STORED, member.compress_size
        # The CRC is of the decompressed bytes, which bzip2 checks itself.
        del packed.CRC
        return archive.open(packed)
    stream = archive.open(member)
    return stream if member.compress_type in STREAMABLE else io.BufferedReader(_SmallReads(stream))


class _SmallReads(io.RawIOBase):
    """Limits each read to 4 KiB. `zipfile` decompresses that many compressed bytes, at most about 30 MB with LZMA."""

    def __init__(self, source: IO[bytes]) -> None:
        self._source = source

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._source.read(min(len(buffer), 4096))
        buffer[: len(data)] = data
        return len(data)
