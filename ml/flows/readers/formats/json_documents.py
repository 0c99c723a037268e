"""Rewrites JSON that is not one record on each line: arrays, indented objects and Elasticsearch's search results."""

import json
import re
from collections.abc import Iterator

from ml.errors import InputError
from ml.flows.readers import limits

_RESULTS = re.compile(r'\s*\{(?=\s*"(?:took|_scroll_id|pit_id|id|hits|rawResponse)").{0,4096}?"hits"\s*:\s*\[', re.S)
_INDENTED = re.compile(r"\s*(?:\[\s*)?\{ *\n")
_ARRAY_ON_ONE_LINE = re.compile(r"\s*\[\s*\{[^\n]*?\} *, *\{")
_HITS = re.compile(r'"hits"\s*:\s*\[')
_BETWEEN_HITS, _BETWEEN_RECORDS = re.compile(r"[\s,]*"), re.compile(r"[][\s,]*")


def is_document(head: str) -> bool:
    return any(pattern.match(head) for pattern in (_RESULTS, _INDENTED, _ARRAY_ON_ONE_LINE))


def as_json_lines(name: str, chunks: Iterator[str]) -> Iterator[str]:
    """Blocks with one record on each line. Only the record that a chunk cuts through is held back."""
    decoder, text, results, inside = json.JSONDecoder(), "", None, False
    for chunk in chunks:
        text, at, lines = text + chunk, 0, []
        results = bool(_RESULTS.match(text)) if results is None else results
        while at < len(text):
            if results and not inside:
                # One file may hold several pages of results.
                if not (hits := _HITS.search(text, at)):
                    at = max(at, len(text) - 100)
                    break
                at, inside = hits.end(), True
            if gap := (_BETWEEN_HITS if results else _BETWEEN_RECORDS).match(text, at):
                at = gap.end()
            if text.startswith("]", at):
                inside = False
                continue
            try:
                end = decoder.raw_decode(text, at)[1]
            except (ValueError, RecursionError):
                break
            lines.append(text[at:end].replace("\n", " "))
            at = end
        text = text[at:]
        if len(text) > limits.LINE_CHARACTERS:
            raise _broken(name)
        if lines:
            yield "\n".join([*lines, ""])
    if text.strip() and (inside or not results):
        # A last record that is cut off is counted as unreadable. Whole ones behind a broken one must not be lost.
        try:
            decoder.raw_decode(text)
        except json.JSONDecodeError as error:
            if "\n" in text[error.pos :].strip() or "{" in text[error.pos :]:
                raise _broken(name) from None
        except (ValueError, RecursionError):
            raise _broken(name) from None
        yield text.replace("\n", " ") + "\n"


def _broken(name: str) -> InputError:
    return InputError(
        f"{name} holds JSON that is broken, nested too deeply or longer than the limit of "
        f"{limits.LINE_CHARACTERS:,} characters for a record: export it again, with one record on each line."
    )
