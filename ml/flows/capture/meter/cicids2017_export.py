"""Exports the `cicids2017` profile in the layout of the dataset's own files."""

import pyarrow as pa

from ml.flows.table import dialect_of, plain_name


def published(batch: pa.Table) -> pa.Table:
    """A `cicids2017` batch with the names and order of the published 85-column files, less their label.

    As there, a rate over no time is infinite, or NaN for no bytes. Unlike there, times are in UTC and unambiguous.
    """
    import pyarrow.compute as pc

    native = {plain_name(name): batch[name] for name in batch.column_names if dialect_of(name)}
    source_port, destination_port = batch["src_port"].fill_null(0), batch["dst_port"].fill_null(0)
    parts = (batch["src_ip"], batch["dst_ip"], source_port, destination_port, batch["protocol"])
    columns = {
        "Flow ID": pc.binary_join_element_wise(*(part.cast(pa.string()) for part in parts), "-"),
        "Source IP": batch["src_ip"],
        "Source Port": source_port,
        "Destination IP": batch["dst_ip"],
        "Destination Port": destination_port,
        "Protocol": batch["protocol"],
        "Timestamp": batch["time"],
    }
    for name, column in native.items():
        columns.setdefault(name, column)
        if name == "Avg Bwd Segment Size":
            columns["Fwd Header Length.1"] = native["Fwd Header Length"]
    no_bytes = pc.equal(pc.add(batch["src_bytes"], batch["dst_bytes"]), 0)
    columns["Flow Bytes/s"] = pc.coalesce(native["Flow Bytes/s"], pc.if_else(no_bytes, float("nan"), float("inf")))
    columns["Flow Packets/s"] = native["Flow Packets/s"].fill_null(float("inf"))
    return pa.table(columns)
