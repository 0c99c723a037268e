"""The flow tuples in Azure's JSON.

A file is one document, often on one line of any length. Each tuple is a string that holds all its fields, so the
strings are picked out without parsing the document.
"""

import re
from collections.abc import Iterator
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from ml.flows.readers.numbers import Decimal
from ml.flows.readers.raw_records import ColumnRequest
from ml.flows.readers.skip_counter import SkipCounter, quoted
from ml.flows.readers.sources.azure import FIELDS, RESOURCE

_AZURE = re.compile(r'(?<!\\)"(?:flowTuples"\s*:|NetworkSecurityGroupFlowEvent"|FlowLogFlowEvent")')
_TUPLE = r"^\d{9,13},[\da-fA-F.:]*(?:,|$)"
_RESOURCE = r"(?i)^/subscriptions/.*/networksecuritygroups/[^/]*$"
_WIDTHS = pa.array([8, len(FIELDS)], pa.int32())
_LONGEST_STRING = 1_000


def has_flow_tuples(head: str) -> bool:
    # Elastic keeps the category's name in documents that it has made of the tuples.
    return bool(_AZURE.search(head)) and '"@timestamp"' not in head and bool(re.search('"flows"\\s*:', head))


class FlowTuples:
    """One row for each tuple, with the network security group that logged it."""

    sparse = False
    decimal: Decimal = "."

    def __init__(self, name: str, required: bool, head: str, chunks: Iterator[str]) -> None:
        self.name, self.required = name, required
        self._head, self._chunks = head, chunks
        self.sample = next(_tables(iter([head]), SkipCounter(name)))

    def batches(self, request: ColumnRequest, skips: SkipCounter) -> Iterator[pa.Table]:
        return _tables(chain([self._head], self._chunks), skips)


def _tables(chunks: Iterator[str], skips: SkipCounter) -> Iterator[pa.Table]:
    rest, resource = "", ""
    for chunk in chunks:
        text, _, rest = (rest + chunk).rpartition('"')
        rest = rest[:_LONGEST_STRING]
        strings = pc.split_pattern(pa.array([text]), '"').flatten()
        resources = pc.if_else(pc.match_substring_regex(strings, _RESOURCE), strings, None)
        resources = pc.fill_null_forward(resources).fill_null(resource)
        resource = resources[-1].as_py()
        is_tuple = pc.match_substring_regex(strings, _TUPLE)
        tuples = strings.filter(is_tuple)
        cells = pc.split_pattern(tuples, ",")
        whole = pc.is_in(pc.list_value_length(cells), _WIDTHS)
        if whole.false_count:
            example = f"the tuple {quoted(tuples.filter(pc.invert(whole))[0].as_py())} has neither 8 nor 13 fields"
            skips.damage("cut-off or ragged row", whole.false_count, example)
        cells = pc.list_slice(cells.filter(whole), 0, len(FIELDS), return_fixed_size_list=True)
        columns = {name: pc.list_element(cells, place) for place, name in enumerate(FIELDS)}
        yield pa.table(columns | {RESOURCE: resources.filter(is_tuple).filter(whole)})
    if re.match(r"\d{9}", rest):
        skips.damage("cut-off or ragged row", 1, f"the file ends inside the tuple {quoted(rest)}")
