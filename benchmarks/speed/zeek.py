"""`score` on a site's Zeek logs, beside pandas reading them. The site is one desktop's day, as that of many hosts."""

from pathlib import Path

import numpy as np

from benchmarks.speed.inputs import REFERENCE, Inputs
from benchmarks.speed.timing import FLOWGLASS, heading, in_turn, peer, row, run, span

HOSTS = (141, 702)
"""A million flows, and five million."""
_LOGS, _LOGGED_HOST = REFERENCE / "field/benign/ubuntu-day", b"\t192.168.1.109\t"
_LATEST_START = 8 * 3600


def zeek(inputs: Inputs) -> None:
    if not inputs.real:
        print("Zeek logs are timed only with the reference data.")
        return
    heading("Zeek logs", "Flows", "`score`", "Its CPU", "pandas, reading alone", "Ratio")
    score = [FLOWGLASS, "score", "--out", inputs.folder / "scored.parquet"]
    # The first use of a kernel compiles it.
    run(*score, site_logs(inputs.folder, 30))
    for hosts in HOSTS:
        logs = site_logs(inputs.folder, hosts)
        with (logs / "conn.log").open("rb") as lines:
            flows = sum(not line.startswith(b"#") for line in lines)
        ours, theirs = in_turn([*score, logs], peer("read_logs", logs), enough=70)
        row(f"{flows:,}", ours, span(ours.cpu_seconds), theirs, f"{ours.seconds / theirs.seconds:.2f} times as long")


def site_logs(folder: Path, hosts: int) -> Path:
    """Each host has its own address and connection ids, and begins its day at its own time."""
    if (path := folder / f"zeek-{hosts}").exists():
        return path
    (unfinished := path.with_suffix(".part")).mkdir(exist_ok=True)
    delays = np.random.default_rng(0).uniform(0, _LATEST_START, hosts)
    for log in ("conn", "dns", "ssl", "http"):
        _write_log(_LOGS / f"{log}.log.labeled", unfinished / f"{log}.log", delays)
    return unfinished.rename(path)


def _write_log(source: Path, target: Path, delays: np.ndarray) -> None:
    lines = source.read_bytes().splitlines(keepends=True)
    rows = [line.split(b"\t", 2) for line in lines if not line.startswith(b"#")]
    times = np.array([float(time) for time, _, _ in rows])
    addresses = [b"\t10.1.%d.%d\t" % (host // 250, host % 250 + 2) for host in range(len(delays))]
    # Zeek writes a row some time after the time that it gives, so a log is only nearly in order.
    written = np.maximum.accumulate(times)[:, None] + delays
    places, hosts = np.divmod(np.argsort(written, axis=None, kind="stable"), len(delays))
    with target.open("wb") as file:
        file.writelines(line for line in lines if line.startswith(b"#") and not line.startswith(b"#close"))
        for at, host, time in zip(
            places.tolist(), hosts.tolist(), (times[places] + delays[hosts]).tolist(), strict=True
        ):
            _, uid, rest = rows[at]
            file.write((b"%.6f\t%s%03x\t%s" % (time, uid[:-3], host, rest)).replace(_LOGGED_HOST, addresses[host]))
