"""What people and programs do to the site meanwhile, and the record of all that it accepted."""

import json
import random
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

import kombu.exceptions
import requests
import sqlalchemy as sa

from app.jobs.queue import ACTIVE, publish
from app.store.tables import Job
from app.triage.changes import VERDICTS
from tests.faults.site import loopback_session

PORTS = range(1000, 1060)
LOOKUPS = 3
MOST_ACTIVE_JOBS = 5


@dataclass
class Accepted:
    uploads: dict = field(default_factory=dict)
    """The contents of each dataset's files."""
    jobs: list = field(default_factory=list)
    changes: dict = field(default_factory=dict)
    """For each note, its incident and the revision that its author had seen."""
    lines: int = 0
    scanners: list = field(default_factory=list)
    callers: list = field(default_factory=list)
    """The hosts that looked up their own domain, in the followed log or in an upload."""
    lookups: int = 0
    """Those in the followed log."""
    lists: dict = field(default_factory=dict)
    """The entries of each threat list."""
    case_notes: list = field(default_factory=list)
    merges: list = field(default_factory=list)
    received: list = field(default_factory=list)
    """The id and body of each message that the webhook got."""
    repeats: int = 0
    answers: Counter = field(default_factory=Counter)
    """Statuses, with 0 for a request that got none."""


class Refused(Exception):
    pass


class Caller:
    def __init__(self, site, accepted, token=None):
        self._url, self._accepted, self._session = f"{site.url}/api/v1", accepted, loopback_session()
        self._session.headers.update({"Authorization": f"Bearer {token or site.token}", "Connection": "close"})

    def __call__(self, method, path, **options):
        if "data" in options:
            options["headers"] = {"Content-Type": "application/octet-stream"}
        try:
            answer = self._session.request(method, self._url + path, timeout=120, **options)
        except requests.RequestException as error:
            self._accepted.answers.update([0])
            raise Refused from error
        self._accepted.answers.update([answer.status_code])
        if not answer.ok:
            raise Refused(answer.text)
        return answer.json() if answer.content else None

    def upload(self, name, files):
        dataset = self("POST", "/datasets", json={"name": name})["id"]
        for file, content in files.items():
            self("PUT", f"/datasets/{dataset}/files", params={"name": file}, data=content)
        self._accepted.jobs.append(self("POST", f"/datasets/{dataset}/finish")["id"])
        self._accepted.uploads[dataset] = sorted(files.values())
        return dataset

    def train(self, dataset):
        options = {"dataset": dataset, "options": {"recipe": "trees", "features": "core"}}
        self._accepted.jobs.append(self("POST", "/models/train", json=options)["id"])
        return self._accepted.jobs[-1]

    def triage(self, chance, among=None):
        """Read an incident and change it, with a note that no other change has."""
        found = among or [each["id"] for each in self("GET", "/incidents?state=any&per_page=200")["items"]]
        if found:
            incident = self("GET", f"/incidents/{chance.choice(found)}")
            change = {"verdict": chance.choice(VERDICTS), "note": f"{chance.getrandbits(64):x}"}
            self("POST", f"/incidents/{incident['id']}/changes", json=change | {"revision": incident["revision"]})
            self._accepted.changes[change["note"]] = (incident["id"], incident["revision"])


def scanner(number):
    return f"10.{100 + number // 250}.{number % 250}.9"


def scan(source, start):
    """Zeek's lines for a port scan. Each scanner has a target of its own."""
    line = {"id.orig_h": source, "id.orig_p": 40_000, "id.resp_h": source.replace("10.", "11.", 1), "proto": "tcp"}
    line |= {"duration": 0.001, "orig_bytes": 0, "resp_bytes": 0, "conn_state": "REJ", "history": "Sr"}
    line |= {"orig_pkts": 1, "orig_ip_bytes": 40, "resp_pkts": 1, "resp_ip_bytes": 40}
    own = ({"ts": start + (port - PORTS[0]) / 100, "uid": f"C{source}-{port}", "id.resp_p": port} for port in PORTS)
    return [json.dumps(each | line).encode() + b"\n" for each in own]


def domain_of(source):
    return f"host-{source.replace('.', '-')}.example"


def lookups(source, start):
    """Zeek's DNS lines for a host that asks for its own domain, which a threat list may name sooner or later."""
    line = {"id.orig_h": source, "id.resp_h": "10.99.0.53", "id.resp_p": 53, "proto": "udp", "trans_id": 1}
    line |= {"query": domain_of(source), "qtype_name": "A", "rcode_name": "NOERROR", "answers": ["198.51.100.7"]}
    own = ({"ts": start + at / 100, "uid": f"D{source}-{at}", "id.orig_p": 50_000 + at} for at in range(LOOKUPS))
    return b"".join(json.dumps(each | line).encode() + b"\n" for each in own)


class Users:
    """Each method is one user's step, which `busy` repeats."""

    def __init__(self, site, accepted, seed):
        self._site, self._accepted, self._chance = site, accepted, random.Random(seed)
        self._numbers, self._unwritten, self._listed = count(), [], 0
        accepted.scanners.append(scanner(next(self._numbers)))
        accepted.lines, self._push = len(PORTS), b"".join(scan(accepted.scanners[0], time.time()))
        self.labelled = None

    def write_log(self, call):
        """A scan takes a few steps, so that its sensor is killed in the middle of some."""
        if not self._unwritten:
            self._accepted.scanners.append(source := scanner(next(self._numbers)))
            self._unwritten = scan(source, time.time())
            with (self._site.logs / "dns.log").open("ab") as log:
                log.write(lookups(source, time.time()))
            self._accepted.callers.append(source)
            self._accepted.lookups += LOOKUPS
        self.finish_log(len(PORTS) // 3)

    def finish_log(self, most=None):
        lines, self._unwritten = self._unwritten[:most], self._unwritten[most:] if most else []
        with (self._site.logs / "conn.log").open("ab") as log:
            log.writelines(lines)
        self._accepted.lines += len(lines)

    def upload(self, call):
        if len(self._site.peek(sa.select(Job.id).where(ACTIVE))) < MOST_ACTIVE_JOBS:
            source = scanner(next(self._numbers))
            call.upload(
                source, {"conn.log": b"".join(scan(source, time.time())), "dns.log": lookups(source, time.time())}
            )
            self._accepted.callers.append(source)

    def list_threats(self, call):
        """List the domains of the next hosts, so that some are found in stored traffic and others as they come."""
        if not self._site.peek(sa.select(Job.id).where(ACTIVE, Job.kind == "threat_list")):
            end = len(self._accepted.callers) + 5
            name, entries = f"list-{end}-{self._listed}.txt", [domain_of(scanner(n)) for n in range(self._listed, end)]
            if entries:
                call("PUT", "/threat-lists/upload", params={"name": name}, data="\n".join(entries).encode())
                self._accepted.lists[name], self._listed = entries, end

    def work_cases(self, call):
        """Give a whole case a verdict, or merge another into it."""
        if len(cases := call("GET", "/cases?state=any&per_page=200")["items"]) > 1:
            case, other = self._chance.sample(cases, 2)
            if self._chance.random() < 0.3:
                call("POST", f"/cases/{case['id']}/merge", json={"revision": case["revision"], "other": other["id"]})
                self._accepted.merges.append((case["id"], other["id"]))
            else:
                change = {"verdict": self._chance.choice(VERDICTS), "note": f"{self._chance.getrandbits(64):x}"}
                call("POST", f"/cases/{case['id']}/changes", json=change | {"revision": case["revision"]})
                self._accepted.case_notes.append(change["note"])

    def train(self, call):
        if not self._site.peek(sa.select(Job.id).where(ACTIVE, Job.kind == "train")):
            call.train(self.labelled)

    def triage(self, call):
        call.triage(self._chance)

    def repeat(self, call):
        """Send the broker's messages for any job again, and a sensor's push."""
        for job in self._site.peek(sa.select(Job.id, Job.kind).order_by(Job.id.desc()).limit(3)):
            # The broker may be away, or its disk full.
            with self._site.app.app_context(), suppress(kombu.exceptions.OperationalError, sa.exc.DatabaseError):
                publish(job)
            self._accepted.repeats += 1
        self.push(call)
        self._accepted.repeats += 1

    def push(self, call):
        """The same flows every time."""
        call("POST", "/sensors/drill/flows", data=self._push)

    @contextmanager
    def busy(self, **pauses):
        """Repeat the named steps, each with its pause, until the block ends."""
        done = threading.Event()

        def repeat(step, pause):
            call = Caller(self._site, self._accepted)
            while not done.wait(pause):
                with suppress(Refused):
                    step(call)

        threads = [threading.Thread(target=repeat, args=(getattr(self, step), pauses[step])) for step in pauses]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            done.set()
            for thread in threads:
                thread.join()
            self.finish_log()


@contextmanager
def webhook(accepted):
    """Yield the address of a receiver that notes every message."""

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            with suppress(ValueError, ConnectionError):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                accepted.received.append((self.headers["webhook-id"], body["flowglass"]))
                self.send_response(204)
                self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()
