"""Times the first page of searches among made-up events: python -m benchmarks.hunting [EVENTS]"""

import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.hosts.identity import identity_of
from app.search.events import EventSearch
from app.search.groups import grouped
from app.search.query import uniform
from app.search.results import find
from app.settings import Settings
from app.store.database import db, migrate, store_app
from app.store.events import add_event_file
from app.store.tables import Run
from benchmarks.search import report
from ml.events.storage import write_events
from ml.events.table import SCHEMA

IN_A_FILE = 1_000_000
random = np.random.default_rng(0)


def made_up(start: int, size: int) -> pa.Table:
    """DNS, TLS and HTTP from 2,000 clients to a million names, of which a few are popular."""

    def texts(prefix: str, numbers: np.ndarray, suffix: str = "", only: np.ndarray | bool = True) -> pa.Array:
        digits = pa.array(numbers, mask=~np.broadcast_to(only, size)).cast(pa.string())
        return pc.binary_join_element_wise(prefix, digits, suffix, "")

    def addresses(prefix: str, numbers: np.ndarray) -> pa.Array:
        return pc.binary_join_element_wise(texts(prefix, numbers // 250 % 250), texts(".", numbers % 250), "")

    kinds, sites = random.choice(3, size, p=(0.6, 0.3, 0.1)), random.zipf(1.2, size) % 1_000_000
    servers, is_dns = addresses("198.18.", sites), kinds == 0
    columns = {
        "time": pa.array(1_700_000_000_000_000 + (start + np.arange(size)) * 10_000, SCHEMA.field("time").type),
        "kind": pa.array(["dns", "tls", "http"]).take(kinds),
        "src_ip": addresses("10.0.", random.integers(2_000, size=size)),
        "src_port": random.integers(1024, 65536, size),
        "dst_ip": pc.if_else(is_dns, "10.1.0.1", servers),
        "dst_port": np.array([53, 443, 80])[kinds],
        "community_id": texts("1:012345678", random.integers(10**18, size=size)),
        "name": texts("www.site-", sites, ".example"),
        "answers": pa.ListArray.from_arrays(np.append(0, is_dns.cumsum()), servers.filter(is_dns)),
        "ja3": texts("f" * 29, random.integers(100, 400, size), only=kinds == 1),
        "resource": texts("/files/", random.integers(10**9, size=size), only=kinds == 2),
        "request_bytes": random.integers(30, 900, size),
        "response_bytes": random.zipf(1.5, size) % 10**9,
    }
    return uniform(pa.table(columns), SCHEMA)


def parts(start: int) -> Iterator[pa.Table]:
    return (made_up(at, 100_000) for at in range(start, start + IN_A_FILE, 100_000))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, store_app(Settings(data_dir=Path(folder))).app_context():
        migrate()
        run = Run(kind="scoring", name="made up")
        for start in range(0, int(sys.argv[1]) if sys.argv[1:] else 10_000_000, IN_A_FILE):
            write_events(parts(start), path := Path(folder) / "events.parquet")
            add_event_file(run, path)
        db.session.commit()
        for text in ("site-9.example", "site-4321.example", "absent.example", "*absent*", "jo.smith", "0" * 32):
            report(text, partial(find, EventSearch(q=text), seconds=60), 1)
        for text in ("10.0.3.9", "192.0.2.1", "192.0.2.0/24"):
            report(text, partial(find, EventSearch(q=text), seconds=60), 1)
        for sort in ("latest", "earliest", "bytes"):
            report(f"all, by {sort}", partial(find, EventSearch(sort=sort)), 1)
        for column in ("kind", "name"):
            report(f"all, grouped by {column}", partial(grouped, EventSearch(), column), 1)
        report("a host's machines and accounts", partial(identity_of, ["10.0.3.9"]), 1)


if __name__ == "__main__":
    main()
