"""Parses numbers as tools, spreadsheets and people write them."""

import re
import unicodedata
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from ml.errors import InputError
from ml.flows.readers.skip_counter import printable

Decimal = Literal[".", ","] | None
"""A file's decimal mark, or None if it is ambiguous."""

MISSING = ["", "-", "?", "NaN", "nan", "NA", "N/A", "n/a", "null", "NULL", "None", "(empty)"]
MISSING += ["#N/A", "#DIV/0!", "#NUM!"]
_WORDS = {word.lower(): float("nan") for word in (*MISSING, "inf", "-inf", "infinity", "-infinity", "∞", "-∞")}
_WORDS |= {"true": 1.0, "false": 0.0}
_PLAIN = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_EITHER_WAY = r"^-?[1-9]\d{0,2}[.,]\d{3}$"
_GROUPED = {".": r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?", ",": r"[1-9]\d{0,2}(\.\d{3})+(,\d+)?"}
_SPACED = r"[1-9]\d{0,2}([ '’]\d{3})+([.,]\d+)?"


def decimal_mark(sample: pa.Table, separator: str) -> Decimal:
    """The decimal mark that a table's text cells show."""
    cells = pa.chunked_array([chunk for column in sample.columns for chunk in column.chunks], pa.string())
    cells = pc.utf8_trim_whitespace(pc.unique(cells))
    unclear = pc.match_substring_regex(cells, _EITHER_WAY)
    clear = cells.filter(pc.invert(unclear))
    point, comma = (
        pc.any(pc.match_substring_regex(clear, rf"^-?(\d+|\d{{1,3}}([ \xa0{other}]\d{{3}})+)[{mark}]\d+$")).as_py()
        for mark, other in (".,", ",.")
    )
    if point or comma:
        return None if point and comma else "." if point else ","
    # Kibana writes its numbers and its dates, such as Mar 2, 2026 @ 10:00:05.000, for the same language.
    if pc.any(pc.match_substring_regex(cells, r"^[A-Z][a-z]{2} \d\d?, \d{4} @ ")).as_py():
        return "."
    return None if separator == ";" or pc.any(pc.match_substring(cells.filter(unclear), ",")).as_py() else "."


def parse_numbers(cells: pa.Array, decimal: Decimal, where: str) -> tuple[pa.Array, pa.Array | None]:
    """Text as float64, and a mask of the cells that are neither a number nor missing, if there are any."""
    if decimal == ".":
        try:
            return cells.cast(pa.float64()), None
        except pa.ArrowInvalid:
            pass
    encoded = cells.dictionary_encode()
    written = pc.utf8_trim_whitespace(encoded.dictionary)
    text = pc.replace_substring(written, ",", ".") if decimal == "," else written
    plain = pc.match_substring_regex(text, _PLAIN)
    if decimal != ".":
        unclear = (
            pc.match_substring_regex(written, _EITHER_WAY) if decimal is None else pc.match_substring(written, ".")
        )
        plain = pc.and_not(plain, unclear)
    values = pc.if_else(plain, text, None).cast(pa.float64())
    odd = pc.invert(plain)
    others = pa.array([_number(cell, decimal, where) for cell in written.filter(odd).to_pylist()], pa.float64())
    values = pc.replace_with_mask(values, odd, others).take(encoded.indices)
    return values, pc.and_(values.is_null(), cells.is_valid()) if others.null_count else None


def finite(values: pa.Array) -> pa.Array:
    """The values with null for infinity and NaN."""
    usable = pc.is_finite(values)
    return pc.if_else(usable, values, None) if usable.false_count else values


def _number(cell: str, decimal: Decimal, where: str) -> float | None:
    text = unicodedata.normalize("NFKC", cell).replace("−", "-").strip(" \0").lower()
    if text in _WORDS:
        return _WORDS[text]
    if re.fullmatch(r"0x[0-9a-f]{1,16}", text):
        return float(int(text, 16))
    negative = re.fullmatch(r"-(.+)|(.+)-|\((.+)\)", text)
    if negative:
        text = "".join(negative.groups(""))
    if decimal is None and re.match(_EITHER_WAY, text):
        raise InputError(
            f"{printable(f'{where} holds {cell}')}, and the file does not show whether that mark is a decimal one or "
            "separates thousands: state the decimal mark (--decimal point or comma)."
        )
    marks = [mark for mark, grouped in _GROUPED.items() if re.fullmatch(grouped, text)]
    if marks and (marks[0] == decimal or not re.match(_EITHER_WAY, text)):
        text = text.replace("," if marks[0] == "." else ".", "")
    elif re.fullmatch(_SPACED, text):
        text = re.sub(r"[ '’]", "", text)
    text = text.replace(",", ".")
    if not re.match(_PLAIN, text):
        return None
    return -float(text) if negative else float(text)
