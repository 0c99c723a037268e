"""A file as blocks of whole lines."""

import io
from collections.abc import Iterator

import chardet

from ml.errors import InputError, NotFlows
from ml.flows.readers import limits
from ml.flows.readers.archives import InputFile

# The first block is small, because it is read once to recognise the file and again with the rest.
FIRST_BLOCK = 2**18
BLOCK = 2**23
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]


def open_text(member: InputFile) -> tuple[str, io.TextIOWrapper]:
    """The file's first characters, and the rest. Every kind of line end becomes \\n."""
    found = chardet.detect(member.head, max_bytes=limits.MIB, include_encodings=_ENCODINGS, no_match_encoding="utf-8")
    text = io.TextIOWrapper(member.stream, found["encoding"] or "utf-8", errors="replace")
    block = text.read(FIRST_BLOCK)
    if sum(map(block[:4096].count, "\0\1\2\3\ufffd")) > max(2, len(block[:4096]) // 50):
        raise NotFlows(f"{member.name} is neither text nor a known binary format: choose a table, log or capture.")
    return block, text


def text_chunks(text: io.TextIOWrapper) -> Iterator[str]:
    """The rest of a file, cut anywhere."""
    return iter(lambda: text.read(BLOCK), "")


def text_blocks(name: str, block: str, text: io.TextIOWrapper) -> Iterator[str]:
    """A file that starts with `block`, cut between lines."""
    while block:
        block += text.readline(limits.LINE_CHARACTERS + 1)
        # A line end inside quotes belongs to the cell.
        if '"' in block and block.count('"') % 2:
            block += _until_quote_closes(text)
        _check_lines(name, block)
        yield block
        block = text.read(BLOCK)


def _until_quote_closes(text: io.TextIOWrapper) -> str:
    lines = []
    for _ in range(20):
        lines.append(text.readline(limits.LINE_CHARACTERS + 1))
        if lines[-1].count('"') % 2:
            break
    return "".join(lines)


def _check_lines(name: str, block: str) -> None:
    start = 0
    while len(block) - start > limits.LINE_CHARACTERS:
        start = block.rfind("\n", start, start + limits.LINE_CHARACTERS + 1) + 1
        if not start:
            raise InputError(
                f"{name} has a line longer than the limit of {limits.LINE_CHARACTERS:,} characters: "
                "export it with one record on each line."
            )
