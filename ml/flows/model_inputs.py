"""The columns that a model may learn from, and how a batch supplies them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache, partial, reduce
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from ml.errors import InputError
from ml.flows.dialects import DIALECTS, cicflowmeter, cicids2017, describe, title
from ml.flows.dialects.derived_features import FORMULAS
from ml.flows.labels import is_label_like
from ml.flows.table import CORE, dialect_of, native, plain_name

Supplier = Callable[[pa.Table], pa.ChunkedArray]

_SERVICE = ("dst_port", "protocol")
_HARMONIZED = (*CORE, *FORMULAS, *_SERVICE)
# Common columns that a dialect does not repeat among its own.
_ALSO_NATIVE = {"flowglass": _HARMONIZED, "table": (*CORE, *_SERVICE), "argus": ("dst_port",), "nfdump": ("dst_port",)}
# Pairs of dialects whose columns of one name measure the same thing, perhaps in another unit of time.
_EQUIVALENT_DIALECTS = [
    (cicids2017.DIALECT, cicflowmeter.IDS2018),
    (cicflowmeter.PYTHON, cicflowmeter.PYTHON_MICROSECONDS),
]
_EQUIVALENT = dict(_EQUIVALENT_DIALECTS) | {second: first for first, second in _EQUIVALENT_DIALECTS}
_SECONDS = {"s": 1.0, cicids2017.MICROSECONDS: 1e-6}
# For UDP, CICIDS2017 repeats the header size of some other packet, and CSE-CIC-IDS2018 does not.
_SAME_FOR_TCP_ONLY = {"Fwd Header Length", "Bwd Header Length", "min_seg_size_forward"}


def input_columns(schema: pa.Schema, features: Literal["native", "core"]) -> list[str]:
    """The columns that a model may learn from: the source's own, or the harmonized ones that it can supply."""
    names = set(schema.names)
    harmonized = [name for name in _HARMONIZED if _supplier(name, names)]
    if features == "core":
        if not set(CORE) & names:
            raise InputError(
                "Core features need durations, packet counts or byte counts, and these flows have none: "
                "train on the source's own columns instead."
            )
        # Some sources have no port and others no protocol, and a core model must score them all.
        return [name for name in harmonized if name not in _SERVICE]
    own = [name for name in schema.names if dialect_of(name) and not is_label_like(plain_name(name))]
    dialect = _dialect(own)
    common = _ALSO_NATIVE.get(dialect, ()) if dialect else _HARMONIZED
    return [name for name in harmonized if name in common] + own


def model_inputs(batch: pa.Table, columns: Sequence[str]) -> pa.Table:
    """Exactly these columns, as float64 or string. Raises InputError for any that the batch cannot supply."""
    suppliers = _plan(tuple(batch.schema.names), tuple(columns))
    return pa.Table.from_arrays([supply(batch) for supply in suppliers], names=list(columns))


def source_column(column: str, spellings: Mapping[str, str]) -> str:
    """How the file spells the column that a model input came from; for a derived one, the first in its formula."""
    origin = FORMULAS[column][0][0] if column in FORMULAS else _equivalent_column(column)
    return spellings.get(column) or spellings.get(origin) or plain_name(column)


@lru_cache(maxsize=64)
def _plan(present: tuple[str, ...], wanted: tuple[str, ...]) -> list[Supplier]:
    names = set(present)
    suppliers = {name: _supplier(name, names) for name in wanted}
    if missing := [name for name, supplier in suppliers.items() if supplier is None]:
        raise InputError(_missing_columns_message(missing, present))
    return [supplier for name in wanted if (supplier := suppliers[name])]


def _supplier(column: str, present: Collection[str]) -> Supplier | None:
    if column in present:
        return partial(_as_input, column)
    if column in FORMULAS:
        numerator, denominator = FORMULAS[column]
        return (
            partial(_derived, numerator, denominator)
            if all(name in present for name in numerator + denominator)
            else None
        )
    equivalent = _equivalent_column(column)
    if equivalent not in present:
        return None
    if dialect_of(column) in _EQUIVALENT_DIALECTS[0] and plain_name(column) in _SAME_FOR_TCP_ONLY:
        window = native(dialect_of(equivalent) or "", "Init_Win_bytes_forward")
        return partial(_for_tcp, equivalent, window) if window in present else None
    factor = _SECONDS.get(describe(equivalent).unit, 1.0) / _SECONDS.get(describe(column).unit, 1.0)
    return lambda batch: pc.multiply(batch[equivalent], factor)


def _equivalent_column(column: str) -> str:
    dialect = dialect_of(column)
    return native(_EQUIVALENT[dialect], plain_name(column)) if dialect in _EQUIVALENT else column


def _as_input(column: str, batch: pa.Table) -> pa.ChunkedArray:
    values = batch[column]
    return values if values.type in (pa.float64(), pa.string()) else values.cast(pa.float64(), safe=False)


def _derived(numerator: tuple[str, ...], denominator: tuple[str, ...], batch: pa.Table) -> pa.ChunkedArray:
    total = reduce(pc.add, (_as_input(name, batch) for name in numerator))
    if not denominator:
        return total
    divisor = reduce(pc.add, (_as_input(name, batch) for name in denominator))
    # A side that sent nothing has a mean length of 0, but an instant flow has no rate at all.
    instead = pa.scalar(None if denominator == ("duration",) else 1.0, pa.float64())
    return pc.divide(total, pc.if_else(pc.equal(divisor, 0.0), instead, divisor))


def _for_tcp(column: str, window: str, batch: pa.Table) -> pa.ChunkedArray:
    return pc.if_else(pc.greater_equal(batch[window], 0.0), batch[column], pa.scalar(None, pa.float64()))


def _dialect(columns: Sequence[str]) -> str | None:
    return next((dialect for name in columns if (dialect := dialect_of(name)) in DIALECTS), None)


def _missing_columns_message(missing: list[str], present: Sequence[str]) -> str:
    listed = ", ".join(plain_name(name) for name in missing[:4])
    if len(missing) > 4:
        listed += f" and {len(missing) - 4} more"
    needed, given = _dialect(missing), _dialect(present)
    if needed is None or given in (needed, _EQUIVALENT.get(needed)):
        return (
            f"The model needs columns that these flows lack ({listed}): "
            "use a file that has them, or train a model on flows like these."
        )
    remedies = [f"score flows from {title(needed)}"]
    if needed in (cicids2017.DIALECT, "flowglass"):
        remedies.append("score the packet capture itself")
    if set(CORE) <= set(present):
        remedies.append("use a model trained with --features core")
    return (
        f"The model needs columns from {title(needed)} ({listed}), but these flows come from "
        f"{title(given) if given else 'another source'}, whose columns are not measured the same way: "
        f"{', '.join(remedies)}, or train a model on flows like these."
    )
