"""What each source's own columns mean. One name means different things in different tools, so each is a dialect."""

from collections.abc import Iterable
from functools import cache
from importlib import import_module

import pyarrow as pa

from ml.flows.table import COMMON, Column, dialect_of, native, plain_name

# Dialect: its name for people, and the module whose COLUMNS holds it.
_DIALECTS = {
    "flowglass": ("the Flowglass meter", "flowglass"),
    "cicids2017": ("CICIDS2017 as published", "cicids2017"),
    "cicids2018": ("CSE-CIC-IDS2018 as published", "cicflowmeter"),
    "cic-corrected": ("the corrected CICFlowMeter", "cicflowmeter"),
    "cic-java": ("CICFlowMeter 4", "cicflowmeter"),
    "cic-python": ("Python cicflowmeter in seconds", "cicflowmeter"),
    "cic-python-us": ("Python cicflowmeter in microseconds", "cicflowmeter"),
    "unsw-nb15": ("UNSW-NB15", "unsw"),
    "netflow": ("the NetFlow datasets (NF-*)", "netflow"),
    "nfdump": ("nfdump", "nfdump"),
    "zeek": ("Zeek", "zeek"),
    "suricata": ("Suricata", "suricata"),
    "argus": ("Argus", "argus"),
    "ciciot2023": ("CICIoT2023", "ciciot2023"),
    "ciciot2023-first": ("the first release of CICIoT2023", "ciciot2023"),
    "h23q": ("H23Q", "h23q"),
    "table": ("a mapped table", None),
}
DIALECTS = tuple(_DIALECTS)
CATEGORY = "category"


def title(dialect: str) -> str:
    """A dialect's name for people."""
    return _DIALECTS[dialect][0] if dialect in _DIALECTS else dialect


@cache
def columns_of(dialect: str) -> dict[str, Column]:
    """The columns that a dialect defines, by full name."""
    module = _DIALECTS[dialect][1] if dialect in _DIALECTS else None
    defined = import_module(f"{__name__}.{module}").COLUMNS if module else {}
    return {name: column for name, column in defined.items() if dialect_of(name) == dialect}


def describe(column: str) -> Column:
    """The unit and meaning of any column of the flow table."""
    from ml.flows.dialects.harmonized import DERIVED

    dialect = dialect_of(column)
    known = columns_of(dialect) if dialect else COMMON | DERIVED
    if not dialect and column not in known:
        # Last, because it loads Numba.
        from ml.flows.context import CONTEXT

        known = CONTEXT
    return known.get(column) or Column(column, pa.float64(), "", f"The source's own {plain_name(column)} column")


def define(dialect: str, rows: Iterable[tuple[str, str, str]]) -> dict[str, Column]:
    """A dialect's columns from rows of name, unit and meaning. The unit CATEGORY makes a column of text."""
    columns = (
        Column(native(dialect, name), *((pa.string(), "") if unit == CATEGORY else (pa.float64(), unit)), meaning)
        for name, unit, meaning in rows
    )
    return {column.name: column for column in columns}
