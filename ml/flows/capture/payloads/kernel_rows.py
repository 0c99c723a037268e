"""The kernel's events as rows of the event table."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from ml.events import tls
from ml.events.file_types import FILE_TYPES
from ml.events.table import SCHEMA
from ml.events.tls_hello import TLS_1_3
from ml.flows.capture.meter.arrow_arrays import numbers, strings
from ml.flows.capture.payloads import rows
from ml.flows.capture.payloads.open_events import OUTCOMES
from ml.flows.capture.payloads.protocols import SERVICES
from ml.flows.capture.payloads.state import KINDS, SERVICE_EVENT, TEXTS, UNSET
from ml.flows.records import join

_VERSIONS = [tls.VERSIONS.get(version) for version in range(min(tls.VERSIONS) - 1, TLS_1_3 + 1)]


class KernelRows:
    """A copy of the kernel's output, which another thread may then convert."""

    def __init__(self, output: np.void) -> None:
        count = int(output["count"])
        self._events, self._offsets = join([output["rows"][:count]]), output["offsets"][:, : count + 1].copy()
        self._texts = [text[:size].copy() for text, size in zip(output["texts"], self._offsets[:, -1], strict=True)]

    def __len__(self) -> int:
        return len(self._events)

    def table(self) -> pa.Table:
        events, columns = self._events, dict[str, pa.Array]()
        for name, text, offsets, spans in zip(TEXTS, self._texts, self._offsets, events["texts"].T, strict=True):
            if not (valid := spans != 0).any():
                continue
            if name == "certificate":
                found, places = _distinct(text, offsets, valid, tls.certificate_columns)
                columns |= {column: values.take(places) for column, values in rows.columns_of(found).items()}
            elif name in tls.READINGS:
                found, places = _distinct(text, offsets, valid, tls.READINGS[name])
                columns[name] = rows.texts(found).take(places)
            else:
                columns[name] = rows.printable_texts(text, offsets, valid)
        version = (np.minimum(events["version"], TLS_1_3) - TLS_1_3 + len(_VERSIONS) - 1).clip(0)
        named = np.where(events["kind"] == SERVICE_EVENT, len(_VERSIONS) + events["service"].astype(int), version)
        operation = rows.chosen([*_VERSIONS, *SERVICES], named)
        columns |= {
            "time": numbers(events["time"], np.int64).view(SCHEMA.field("time").type),
            "kind": rows.chosen(list(KINDS), events["kind"]),
            "operation": columns["operation"].fill_null(operation) if "operation" in columns else operation,
            "status": numbers(events["status"], np.int16, events["status"] != UNSET).cast(pa.string()),
            "outcome": rows.chosen(list(OUTCOMES), events["outcome"]),
            "detail": rows.chosen([None, "proxied"], events["is_proxied"]),
            "late": rows.marks(events["late"]),
        }
        for side, (size, file_type) in enumerate(
            [("response_bytes", "file_type"), ("request_bytes", "sent_file_type")]
        ):
            columns[size] = numbers(events["sizes"][:, side], np.int64, events["sizes"][:, side] != UNSET)
            columns[file_type] = rows.chosen(list(FILE_TYPES), events["file_types"][:, side])
        return rows.event_table(np.ascontiguousarray(events["key"]), events["swapped"], columns)


def _distinct(
    text: np.ndarray, offsets: np.ndarray, valid: np.ndarray, reading: Callable[[bytes], Any]
) -> tuple[list[Any], pa.Array]:
    """Each distinct value once read, and each row's place among them."""
    encoded = strings(text, offsets, valid).view(pa.binary()).dictionary_encode()
    return list(map(reading, encoded.dictionary.to_pylist())), encoded.indices
