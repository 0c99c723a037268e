import json
import threading
import time
from contextlib import suppress
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
import sqlalchemy as sa

from app.destinations import addresses
from app.store import files
from app.store.database import db, now
from app.store.incidents import member_rows
from app.store.runs import flows_at
from app.store.tables import AuditEntry, Incident, Job, ThreatList
from app.threat_lists import actions, download
from ml.errors import InputError
from tests.desk import new_desk
from tests.serving import signed_in

HOST, BAD, LATER = "10.0.0.5", "203.0.113.7", "203.0.113.8"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with new_desk(tmp_path_factory.mktemp("lists")) as desk:
        yield desk


@pytest.fixture
def feed():
    """A server on loopback. Each of its `pages` is a status, headers and the parts of a body."""
    state = SimpleNamespace(pages={}, requests=[], pause=0)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests.append((self.path, self.headers["Authorization"]))
            status, headers, parts = state.pages[self.path]
            self.send_response_only(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            with suppress(OSError):
                for part in parts:
                    self.wfile.write(part.encode())
                    time.sleep(state.pause)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        state.url = f"http://127.0.0.1:{server.server_port}"
        yield state
        server.shutdown()


def zeek_logs(folder):
    def record(at, server, port, protocol):
        ends = {"id.orig_h": HOST, "id.orig_p": 50_000 + at, "id.resp_h": server, "id.resp_p": port}
        return {"ts": 1.7e9 + at, "uid": f"C{at}", **ends, "proto": protocol}

    ends = [("10.0.0.53", 53, "udp"), ("198.51.100.9", 443, "tcp"), (BAD, 443, "tcp"), (LATER, 443, "tcp")]
    records = [record(at, *each) for at, each in enumerate(ends)]
    sizes = {"conn_state": "SF", "duration": 0.1, "orig_bytes": 900, "resp_bytes": 900, "orig_pkts": 5, "resp_pkts": 5}
    lookup = {"query": "www.evil.example", "qtype_name": "A", "rcode_name": "NOERROR", "answers": ["198.51.100.9"]}
    (folder / "conn.log").write_text("".join(json.dumps(each | sizes) + "\n" for each in records))
    (folder / "dns.log").write_text(json.dumps(records[0] | lookup | {"trans_id": 1}) + "\n")
    return folder / "conn.log", folder / "dns.log"


def last_job(site):
    return site.ended(max(job.id for job in site.rows(Job, kind="threat_list")))


def matches(site):
    with site.app.app_context():
        found = db.session.scalars(
            sa.select(Incident).where(Incident.family == "threat list", Incident.state == "open")
        )
        return sorted(
            (each.indicators[0], flows_at(each.run, member_rows(each))["dst_ip"].to_pylist()) for each in found.all()
        )


def test_stored_and_newly_scored_traffic_is_matched_once(site):
    dataset = site.upload(*zeek_logs(site.folder))
    assert site.last_job("score", dataset).state == "done" and not matches(site)
    page = site.put("/threat-lists/upload", "ours.txt", f"{BAD}\nevil[.]example\ngoogle.com\n").json["next"]
    assert last_job(site).result == {"raised": 2}
    expected = [(BAD, [BAD]), ("evil[.]example", ["10.0.0.53", "198.51.100.9"])]
    assert matches(site) == expected and "is a popular site" in site.text(page)
    assert "evil[.]example" not in site.text(f"{page}?text=113.7")

    site.put("/threat-lists/upload", "theirs.txt", f"{BAD}\n{LATER}\n")
    assert last_job(site).result == {"raised": 1}
    expected = sorted([*expected, (LATER, [LATER])])
    assert matches(site) == expected
    assert site.run("/models/score", dataset=dataset).result["incidents"] == 3
    assert matches(site) == expected

    for each in site.rows(ThreatList):
        site.client.post(f"/threat-lists/{each.id}/delete")
    with site.app.app_context():
        assert not files.listed("threat-lists")
    assert matches(site) == expected and len(site.rows(AuditEntry, action="deleted a threat list")) == 2


def test_a_url_is_refreshed_when_due_and_a_failure_keeps_its_entries(site, feed):
    feed.pages["/list?key=hidden"] = 200, {}, ["192.0.2.1\n192.0.2.2\n"]
    form = {"name": "Feed", "url": f"{feed.url}/list?key=hidden", "authorization": "Bearer hidden"}
    page = site.client.post("/threat-lists", data=form).location
    assert last_job(site).state == "done" and feed.requests == [("/list?key=hidden", "Bearer hidden")]
    assert site.client.post("/threat-lists", data=form).status_code == 409

    feed.pages["/list?key=hidden"] = 200, {}, ["<html>Sign in</html>"]
    with site.app.app_context():
        actions.refresh_due()
        threat_list = db.session.scalar(sa.select(ThreatList).filter_by(name="Feed"))
        assert not actions.last_job(threat_list).is_active
        threat_list.asked = now() - timedelta(hours=25)
        db.session.commit()
        actions.refresh_due()
    assert last_job(site).state == "failed"
    shown = site.text(page)
    assert "The earlier entries stay in use" in shown and "192.0.2.2" in shown and "key=hidden" not in shown
    assert "hidden" not in str([vars(each) for each in (*site.rows(ThreatList), *site.rows(AuditEntry))])
    assert "Undefined" not in shown + site.text("/threat-lists")
    assert site.client.post(page, data={"hours": 6, "days": 30, "url": "", "authorization": ""}).status_code == 302
    assert [(each.hours, each.origin) for each in site.rows(ThreatList, name="Feed")] == [(6, feed.url)]
    assert signed_in(site.app, "analyst").get(page).status_code == 403


@pytest.mark.parametrize(
    ("page", "problem"),
    [
        ((404, {}, []), "answered 404"),
        ((200, {"Content-Length": "90"}, ["192.0.2.1"]), "cut short"),
        ((200, {}, ["192.0.2.1\n" * 200]), "larger than"),
        ((200, {}, ["1"] * 100), "took more than"),
        ((302, {"Location": "/"}, []), "redirected more than"),
    ],
)
def test_a_download_is_whole_and_bounded(feed, tmp_path, monkeypatch, page, problem):
    monkeypatch.setattr(download, "MOST_BYTES", 1000)
    monkeypatch.setattr(download, "MOST_SECONDS", 0.5 if "took" in problem else 20)
    feed.pages["/"], feed.pause = page, 0.02
    with pytest.raises(InputError, match=problem):
        download.download(feed.url, "", tmp_path / "list")


def test_a_redirect_passes_the_address_guard_and_takes_no_key_to_another_host(feed, tmp_path, monkeypatch):
    by_name = feed.url.replace("127.0.0.1", "localhost")
    feed.pages |= {"/": (302, {"Location": f"{by_name}/moved"}, []), "/moved": (200, {}, [BAD])}
    download.download(feed.url, "key", tmp_path / "list")
    assert feed.requests == [("/", "key"), ("/moved", None)] and (tmp_path / "list").read_text() == BAD

    # The guard is made to refuse this test's own server, from the moment that it has sent the redirect.
    monkeypatch.setattr(addresses, "refusal", lambda _: "is refused" if len(feed.requests) > 2 else None)
    with pytest.raises(InputError, match="is refused"):
        download.download(feed.url, "", tmp_path / "list")
    assert len(feed.requests) == 3
