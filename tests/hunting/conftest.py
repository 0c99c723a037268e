"""An office whose address changes hands: Jo's machine fetches a program and calls home, then Al's gets the lease."""

from datetime import UTC, datetime

import pyarrow as pa
import pytest

from app.store.database import db
from app.store.events import add_event_file
from app.store.files import scratch_folder
from app.store.tables import Run
from ml.events.storage import in_time_order, write_events
from ml.events.table import SCHEMA
from tests.behaviours.traffic import T0, flows
from tests.serving import make_app, signed_in
from tests.triage.stock import community_id, stock

HOST, OTHER, RESOLVER, DROPPER, STORE = "10.0.0.5", "10.0.0.6", "10.0.0.1", "198.51.100.7", "203.0.113.9"
JOS_MAC, ALS_MAC, JA3 = "00:11:22:33:44:55", "66:77:88:99:aa:bb", "37f463bf4616ecd445d4a1937da06e19"
HOSTILE = "=<img src=x onerror=alert(1)>/../sign-out"


def event(at, kind, src=HOST, dst=RESOLVER, row=None, **fields):
    place = {"time": datetime.fromtimestamp(T0 + at, UTC), "kind": kind, "src_ip": src, "dst_ip": dst}
    return place | {"community_id": None if row is None else community_id(row)} | fields


def lease(at, mac, name=None, operation="lease", kind="dhcp"):
    return event(at, kind, operation=operation, mac=mac, address=HOST, name=name)


def login(at, account, outcome="success", **fields):
    return event(at, "kerberos", operation="AS", account=account, outcome=outcome, **fields)


def add_events(app, run_id, *files):
    with app.app_context():
        for events in files:
            with scratch_folder() as folder:
                write_events([in_time_order([pa.Table.from_pylist(events, SCHEMA)])], folder / "events.parquet")
                add_event_file(db.session.get(Run, run_id), folder / "events.parquet")
        db.session.commit()


@pytest.fixture(scope="session")
def office(tmp_path_factory):
    app = make_app(tmp_path_factory.mktemp("hunting") / "data")
    run = stock(
        app,
        flows([10], HOST, RESOLVER, 88),
        flows([100], HOST, RESOLVER, 53),
        flows([101], HOST, DROPPER, 80, dst_bytes=400_000),
        flows([200], HOST, STORE, 443, src_bytes=9_000_000, duration=30.0),
        flows([300], OTHER, DROPPER, 80, duration=600.0),
        flows([1000], OTHER, RESOLVER, 445, src_bytes=50_000_000),
    )
    file = {"resource": "/a.png", "file_type": "application/x-dosexec", "response_bytes": 399_000, "status": "200"}
    first = [
        lease(0, JOS_MAC, "jo-pc"),
        login(10, "jo.smith@CORP", row=0),
        login(11, "JO.SMITH@CORP.EXAMPLE"),
        login(12, "admin@CORP", "failure"),
        event(100, "dns", row=1, name="cdn.evil.example", answers=[DROPPER], status="NOERROR"),
        event(101, "http", dst=DROPPER, row=2, name="cdn.evil.example", operation="GET", **file),
        event(200, "tls", dst=STORE, row=3, name="notevil.example", ja3=JA3, certificate_sha1="ab" * 20),
        lease(5000, ALS_MAC, "al-pc"),
    ]
    second = [
        event(150, "dns", OTHER, name=HOSTILE),
        event(300, "http", OTHER, DROPPER, row=4, name="evil.example", resource="/", file_type="text/html"),
        login(5010, "CORP\\al"),
        event(6000, "http", dst=DROPPER, row=2, name="reused-port.example"),
    ]
    add_events(app, run, first, second)
    return app


@pytest.fixture(scope="session")
def analyst(office):
    return signed_in(office, "analyst")


@pytest.fixture(scope="session")
def api(analyst):
    def get(path, **query):
        answer = analyst.get(path if path.startswith("/api") else f"/api/v1{path}", query_string=query or None)
        assert answer.status_code == 200, answer.text
        return answer.json

    return get
