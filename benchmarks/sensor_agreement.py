"""Meters a capture, has Argus meter it too, and compares the core features of each conversation.

    python benchmarks/sensor_agreement.py CAPTURE...     # needs argus-server and argus-client

A conversation is a TCP or UDP five-tuple, in either direction. The two meters end flows by different rules, so flows of
one conversation are added up first. Argus's output is read twice: with its own payload counts, and without them, when
payload is estimated from frame sizes as it is for most binetflow files.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
import pyarrow as pa

from ml.flows.readers import read_flows
from ml.flows.table import TCP, UDP

FIELDS = "stime dur proto saddr sport dir daddr dport state spkts dpkts sbytes dbytes"
COUNTS = ["src_packets", "dst_packets", "src_bytes", "dst_bytes"]


def conversations(path: Path) -> pd.DataFrame:
    flows = pa.concat_tables(read_flows([path])).to_pandas()
    flows = flows[flows.protocol.isin([TCP, UDP])].dropna(subset=["src_port", "dst_port"]).sort_values("time")
    src, dst = (flows[f"{side}_ip"] + " " + flows[f"{side}_port"].astype(int).astype(str) for side in ("src", "dst"))
    forward = src < dst
    flows.loc[~forward, COUNTS] = flows.loc[~forward, [COUNTS[place] for place in (1, 0, 3, 2)]].to_numpy()
    flows = flows.assign(client=src, end=flows.time + pd.to_timedelta(flows.duration, "s"))
    grouped = flows.groupby([src.where(forward, dst), dst.where(forward, src), "protocol"])
    spans = (grouped.end.max() - grouped.time.min()).dt.total_seconds()
    return grouped[COUNTS].sum().assign(duration=spans, start=grouped.time.min(), client=grouped.client.first())


def by_argus(capture: Path, folder: Path, fields: str) -> pd.DataFrame:
    records, table = folder / "records", folder / "table"
    records.unlink(missing_ok=True)
    subprocess.run(["argus", "-X", "-A", "-S", "86400", "-r", capture, "-w", records], check=True)
    with table.open("w") as file:
        subprocess.run(
            ["ra", "-X", "-n", "-u", "-Zb", "-c", ",", "-r", records, "-s", *fields.split()], stdout=file, check=True
        )
    return conversations(table)


def compare(capture: Path) -> dict[str, str]:
    ours = conversations(capture)
    with tempfile.TemporaryDirectory() as folder:
        exact = by_argus(capture, Path(folder), f"{FIELDS} sappbytes dappbytes")
        estimated = by_argus(capture, Path(folder), FIELDS)
    shared = ours.index.intersection(exact.index)
    found = f"{len(ours):,} / {len(exact):,} / {len(shared):,}"
    ours, exact, estimated = (table.loc[shared] for table in (ours, exact, estimated))
    packets, sizes = COUNTS[:2], COUNTS[2:]
    excess = (estimated[sizes] - ours[sizes]).sum(axis=1) / ours[packets].sum(axis=1)
    return {
        "conversations: ours / Argus / both": found,
        "same client": f"{(ours.client == exact.client).mean():.1%}",
        "start within 1 ms": f"{((ours.start - exact.start).abs() <= pd.Timedelta('1ms')).mean():.1%}",
        "duration within 1 ms": f"{((ours.duration - exact.duration).abs() <= 1e-3).mean():.1%}",
        "same packets each way": f"{(ours[packets] == exact[packets]).all(axis=1).mean():.1%}",
        "same payload each way": f"{(ours[sizes] == exact[sizes]).all(axis=1).mean():.1%}",
        "estimated payload, total": f"{estimated[sizes].sum().sum() / max(ours[sizes].sum().sum(), 1) - 1:+.1%}",
        "estimate's excess per packet, median": f"{excess.median():.1f} bytes",
        "estimate's excess per packet, largest": f"{excess.abs().max():.1f} bytes",
    }


if __name__ == "__main__":
    print(pd.DataFrame({Path(name).name: compare(Path(name)) for name in sys.argv[1:]}).to_string())
