"""Labels that people give to proposed flows, and the CSV files that carry them."""

import csv
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TextIO

import pyarrow as pa

from ml.adaptation.sampling import ROW, labelled_as, numbered
from ml.errors import InputError
from ml.flows.labels import clean_label, group_of
from ml.flows.table import CONNECTION, CORE, IDENTITY

LONGEST_LABEL = 100
_LOWEST_HEADER = 60
_SHOWN = (ROW, "label", *IDENTITY, *CORE, *CONNECTION)


def checked_label(text: str) -> str | None:
    """A label as it is stored, or None for a flow that was skipped."""
    label = clean_label(text)
    if label and (len(label) > LONGEST_LABEL or group_of(label) is None):
        raise InputError(
            f"The label {label[:LONGEST_LABEL]!r} does not say whether a flow is an attack; write benign, attack, or a "
            "short class name such as port scan or printer attack."
        )
    return label or None


def with_labels(flows: pa.Table, labels: Sequence[str | None]) -> pa.Table:
    groups = {label: group_of(label) for label in set(labels) if label}
    return labelled_as(flows, labels, [groups[label] if label else None for label in labels])


def relabelled(batches: Iterable[pa.Table], labels: Mapping[int, str | None]) -> Iterator[pa.Table]:
    """Numbered batches that have only these labels, given by row."""
    flows = 0
    for batch in numbered(batches):
        yield with_labels(batch, [labels.get(row) for row in batch[ROW].to_pylist()])
        flows += batch.num_rows
    if labels and max(labels) >= flows:
        raise InputError(
            f"A label is for row {max(labels):,}, but there are {flows:,} flows; give the same files as before."
        )


def label_sheet(flows: pa.Table) -> pa.Table:
    """The columns that a person needs to label flows, with `label` second."""
    return flows.select([name for name in _SHOWN if name in flows.column_names])


def read_labels(paths: Iterable[Path]) -> dict[int, str | None]:
    """Each proposed row's label, or None where it was left empty. A later file's label replaces an earlier one's."""
    labels: dict[int, str | None] = {}
    for path in paths:
        try:
            for row, label in _lines(path):
                labels[row] = label or labels.get(row)
        except (csv.Error, InputError) as error:
            raise InputError(f"{path.name}: {error}") from error
    return labels


def _lines(path: Path) -> Iterator[tuple[int, str | None]]:
    with path.open(newline="", encoding="utf-8-sig", errors="replace") as file:
        above, delimiter, names = _header(file)
        lines = csv.DictReader(file, names, delimiter=delimiter, restval="")
        for line in lines:
            row, label = line[ROW].strip().removesuffix(".0"), checked_label(line["label"])
            if row.isdecimal() and len(row) < 19:
                yield int(row), label
            elif row or label:
                number = above + lines.line_num
                raise InputError(f"Line {number:,} needs a flow's number under row, and has {row[:20]!r}.")


def _header(file: TextIO) -> tuple[int, str, list[str]]:
    """Read through the header, which a title may stand above, and return its line number, separator and names."""
    for number in range(1, _LOWEST_HEADER + 1):
        line = file.readline(10_000).lower()
        for delimiter in ",;\t|":
            names = [name.strip() for name in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
            if {ROW, "label"} <= set(names):
                return number, delimiter, names
    raise InputError("Labels need the columns row and label, as `flowglass adapt propose` writes them.")
