"""What each source's own columns mean. One name means different things in different tools, so each is a dialect.

A dialect's `COLUMNS` are defined in its reader's module, under `ml.flows.readers.sources`. Those that the flow meter or
other dialects share are defined in this package.
"""

from collections.abc import Iterable
from functools import cache
from importlib import import_module
from typing import NamedTuple

import pyarrow as pa

from ml.flows.table import COMMON, Column, dialect_of, native, plain_name


class Dialect(NamedTuple):
    title: str
    """Its name for people."""
    reader: str | None
    """The module and class, under `ml.flows.readers.sources`, that recognises its files."""
    shared: str | None = None
    """The module of this package that has its columns, if the reader's does not."""


DIALECTS = {
    "cicids2017": Dialect("CICIDS2017 as published", "cicflowmeter:CicFlowMeter", "cicids2017"),
    "cicids2018": Dialect("CSE-CIC-IDS2018 as published", "cicflowmeter:CicFlowMeter", "cicflowmeter"),
    "cic-corrected": Dialect("the corrected CICFlowMeter", "cicflowmeter:CicFlowMeter", "cicflowmeter"),
    "cic-java": Dialect("CICFlowMeter 4", "cicflowmeter:CicFlowMeter", "cicflowmeter"),
    "cic-python": Dialect("Python cicflowmeter in seconds", "cicflowmeter:CicFlowMeter", "cicflowmeter"),
    "cic-python-us": Dialect("Python cicflowmeter in microseconds", "cicflowmeter:CicFlowMeter", "cicflowmeter"),
    "unsw-nb15": Dialect("UNSW-NB15", "unsw:Unsw"),
    "netflow": Dialect("the NetFlow datasets (NF-*)", "netflow:NetFlow"),
    "nfdump": Dialect("nfdump", "nfdump:Nfdump"),
    "zeek": Dialect("Zeek", "zeek:Zeek"),
    "suricata": Dialect("Suricata", "suricata:Suricata"),
    "argus": Dialect("Argus", "argus:Argus"),
    "aws-vpc": Dialect("AWS VPC flow logs", "aws:AwsVpc"),
    "azure": Dialect("Azure flow logs", "azure:Azure"),
    "gcp-vpc": Dialect("Google Cloud VPC flow logs", "gcp:GcpVpc"),
    "fortigate": Dialect("FortiGate", "fortigate:FortiGate"),
    "panos": Dialect("Palo Alto", "panos:PanOs"),
    "ecs": Dialect("Elastic", "ecs:Ecs"),
    "ciciot2023": Dialect("CICIoT2023", "ciciot2023:CicIot2023"),
    "ciciot2023-first": Dialect("the first release of CICIoT2023", "ciciot2023:CicIot2023"),
    "h23q": Dialect("H23Q", "h23q:H23q"),
    "flowglass": Dialect("the Flowglass meter", "flowglass:Flowglass", "flowglass"),
    "table": Dialect("a mapped table", None),
}
"""The registry of sources. Their readers are tried in this order."""
SOURCES = "ml.flows.readers.sources"
CATEGORY = "category"


def title(dialect: str) -> str:
    """A dialect's name for people."""
    return DIALECTS[dialect].title if dialect in DIALECTS else dialect


@cache
def columns_of(dialect: str) -> dict[str, Column]:
    """The columns that a dialect defines, by full name."""
    listed = DIALECTS.get(dialect)
    if not (listed and listed.reader):
        return {}
    module = f"{__name__}.{listed.shared}" if listed.shared else f"{SOURCES}.{listed.reader.partition(':')[0]}"
    return {name: column for name, column in import_module(module).COLUMNS.items() if dialect_of(name) == dialect}


def describe(column: str) -> Column:
    """The unit and meaning of any column of the flow table."""
    from ml.flows.dialects.derived_features import DERIVED
    from ml.flows.dialects.habit_features import HABITS

    dialect = dialect_of(column)
    known = columns_of(dialect) if dialect else COMMON | DERIVED | HABITS
    if not dialect and column not in known:
        # Last, because it loads Numba.
        from ml.flows.host_context import CONTEXT

        known = CONTEXT
    return known.get(column) or Column(column, pa.float64(), "", f"The source's own {plain_name(column)} column")


def define(dialect: str, rows: Iterable[tuple[str, str, str]]) -> dict[str, Column]:
    """A dialect's columns from rows of name, unit and meaning. The unit CATEGORY makes a column of text."""
    columns = (
        Column(native(dialect, name), *((pa.string(), "") if unit == CATEGORY else (pa.float64(), unit)), meaning)
        for name, unit, meaning in rows
    )
    return {column.name: column for column in columns}
