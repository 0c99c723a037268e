"""How much input is accepted. `docs/formats.md` lists the same figures."""

from ml.errors import InputError

MIB, GIB = 2**20, 2**30

UPLOAD_BYTES = 64 * GIB
"""All the files of one dataset, as given."""
UNPACKED_BYTES = 256 * GIB
RATIO = 200
RATIO_FREE_BYTES = 64 * MIB
"""Below this unpacked size, any ratio is accepted."""
MEMBERS = 20_000
NESTING = 4
"""Layers of compression and archiving around one file."""
COLUMNS = 2_000
LINE_CHARACTERS = 2 * MIB
JSON_DEPTH = 64
CLASSES = 1_000
WORKBOOK_TEXT_BYTES = 64 * MIB
"""The parts of a workbook that cannot be streamed, such as its shared strings."""


def check_unpacked(name: str, unpacked: int, packed: int) -> None:
    if unpacked > UNPACKED_BYTES:
        raise InputError(f"{name} unpacks to more than the limit of {UNPACKED_BYTES // GIB} GiB: split it up.")
    if unpacked > max(RATIO_FREE_BYTES, RATIO * packed):
        raise InputError(
            f"{name} unpacks to more than the limit of {RATIO} times its size: if it really holds flows, "
            "give them as plain text."
        )


def check_members(name: str, count: int) -> None:
    if count > MEMBERS:
        raise InputError(f"{name} holds more than the limit of {MEMBERS:,} files: split it into several datasets.")


def check_columns(name: str, count: int) -> None:
    if count > COLUMNS:
        raise InputError(
            f"{name} has {count:,} columns, and the limit is {COLUMNS:,}: remove those that you do not need."
        )
