"""Formats figures as Markdown tables, and puts each under its marker in a page of the manual."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean

from ml.runtime.atomic_files import atomic_write

Rows = Iterable[Sequence[object]]
"""A table, with its header first."""
DOCS = Path(__file__).parents[2] / "docs"
MARKED_TABLE = re.compile(r"^<!-- make results: ([\w-]+) -->\n(?:\|.*\n)*", re.MULTILINE)


def percent(share: float, digits: int = 1) -> str:
    return f"{share:.{digits}%}"


def mean_and_range(shares: Iterable[float], digits: int = 1) -> str:
    shares = list(shares)
    low, high = (f"{100 * end:.{digits}f}" for end in (min(shares), max(shares)))
    return percent(fmean(shares), digits) + f" ({low} to {high})" * (low != high)


def table(rows: Rows) -> str:
    header, *body = rows
    lines = [f"| {' | '.join(map(str, row))} |\n" for row in (header, *body)]
    return "".join([lines[0], "|---" * len(header) + "|\n", *lines[1:]])


def replace_table(page: Path, name: str, text: str) -> None:
    def replaced(found: re.Match[str]) -> str:
        return f"<!-- make results: {name} -->\n{text}" if found[1] == name else found[0]

    with atomic_write(page) as scratch:
        scratch.write_text(MARKED_TABLE.sub(replaced, page.read_text()))
