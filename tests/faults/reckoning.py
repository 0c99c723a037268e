"""Compares what the site accepted with what it holds. Each check yields a sentence for each thing that is wrong."""

import time
from collections import Counter, defaultdict

import psutil
import pyarrow.parquet as pq
import sqlalchemy as sa

from app.jobs.queue import ACTIVE
from app.operations.doctor import run_checks
from app.operations.retention import AUTOMATIC_JOBS
from app.store import files
from app.store.datasets import uploads
from app.store.incidents import member_rows
from app.store.runs import flows_at
from app.store.tables import Case, CaseMember, Change, Dataset, EventFile, HistoryEntry, Incident, Job, Run, StoredModel
from app.store.tables.destinations import WAITING, Delivery
from app.store.tables.sensors import Push
from app.store.threat_lists import all_lists, entries_of
from tests.faults.users import LOOKUPS, PORTS, domain_of

LISTED = "threat list"
_SENSED = sa.select(sa.func.coalesce(sa.func.sum(Run.flows), 0)).where(Run.kind == "sensor")
_SENSED_EVENTS = sa.select(sa.func.coalesce(sa.func.sum(EventFile.events), 0)).join(Run).where(Run.kind == "sensor")


def unfinished(site, accepted):
    """What the site has still to do."""
    waiting = {
        "jobs": len(site.all(sa.select(Job.id).where(ACTIVE))),
        "deliveries": len(site.all(sa.select(Delivery.id).filter_by(state=WAITING))),
        "pushes": len(site.all(sa.select(Push.digest).where(Push.file.is_not(None)))),
        "starts": sum(time.time() - psutil.Process(each.pid).create_time() < 15 for each in site.processes.values()),
        "flows": max(accepted.lines - site.all(_SENSED)[0][0], 0),
        "events": max(accepted.lookups - site.all(_SENSED_EVENTS)[0][0], 0),
    }
    return {name: number for name, number in waiting.items() if number}


def problems(site, accepted):
    with site.looking() as session:
        checks = (_of_uploads, _of_jobs, _of_verdicts, _of_sensor, _of_deliveries, _of_store)
        checks += (_of_events, _of_threat_lists, _of_cases)
        return [problem for check in checks for problem in check(session, accepted)] + [*_of_logs(site)]


def _of_uploads(session, accepted):
    for number, content in accepted.uploads.items():
        dataset = session.get(Dataset, number)
        if not dataset or dataset.state != "ready" or sorted(path.read_bytes() for path in uploads(dataset)) != content:
            yield f"dataset {number} is lost or was not read"
        elif not dataset.is_labelled:
            runs = session.scalars(sa.select(Run).filter_by(dataset_id=number, kind="scoring")).all()
            if [run.flows for run in runs] != [len(PORTS)]:
                yield f"dataset {number} was scored as {[run.flows for run in runs]} flows"
            yield from _of_scan(session, dataset.name)


def _of_scan(session, source):
    """A model may give some flows another family, but each flow is in one incident, and no family comes twice."""
    found = session.scalars(sa.select(Incident).filter_by(top_source=source).where(Incident.family != LISTED)).all()
    rows = [flows_at(each.run, member_rows(each)).to_pylist() for each in found]
    ports = sorted(flow["dst_port"] for own in rows for flow in own if flow["src_ip"] == source)
    counted = [(each.family, each.flows) for each in found]
    is_whole = ports == list(PORTS) and sum(flows for _, flows in counted) == len(PORTS)
    if not is_whole or len(dict(counted)) != len(found):
        yield f"the scan from {source} is counted as {counted}, with {len(ports)} flows stored"


def _of_jobs(session, accepted):
    jobs = {job.id: job for job in session.scalars(sa.select(Job))}
    yield from (f"job {number} is lost" for number in accepted.jobs if number not in jobs)
    for job in jobs.values():
        # The site may have asked for one of its own just as it was stopped.
        if job.state != "done" and not (job.state == "queued" and job.kind in AUTOMATIC_JOBS):
            yield f"job {job.id} ({job.kind}) is {job.state}: {job.error}"
    trained = sorted(job.result["model"] for job in jobs.values() if job.kind == "train" and job.state == "done")
    if trained != session.scalars(sa.select(StoredModel.id).order_by(StoredModel.id)).all():
        yield "the models are not one for each training job"


def _of_verdicts(session, accepted):
    history = session.execute(
        sa.select(Change.note, Change.verdict, HistoryEntry.incident_id, HistoryEntry.revision)
        .join(HistoryEntry)
        .order_by(HistoryEntry.id)
    ).all()
    recorded, lines = Counter((line.note, line.incident_id, line.revision) for line in history), defaultdict(list)
    for note, seen in accepted.changes.items():
        if recorded[note, *seen] != 1:
            yield f"a verdict on incident {seen[0]} is recorded {recorded[note, *seen]} times"
    for line in history:
        lines[line.incident_id].append(line)
    for number, own in lines.items():
        incident = session.get(Incident, number)
        verdict = next((line.verdict for line in reversed(own) if line.verdict), None)
        if [line.revision for line in own] != list(range(incident.revision)) or incident.verdict != verdict:
            yield f"an update of incident {number} is lost"


def _of_sensor(session, accepted):
    if (stored := session.scalar(_SENSED)) != accepted.lines:
        yield f"the sensor stored {stored} flows of {accepted.lines}"
    for source in accepted.scanners:
        yield from _of_scan(session, source)


def _of_events(session, accepted):
    stored = Counter()
    for each in session.scalars(sa.select(EventFile)):
        events = pq.read_table(files.path_of(each.file), columns=["src_ip", "src_port"])
        stored.update(zip(*events.to_pydict().values(), strict=True))
        if len(events) != each.events:
            yield f"{each.file} holds {len(events)} events of {each.events}"
    copies = defaultdict(list)
    for (source, _), times in stored.items():
        copies[source].append(times)
    for source in accepted.callers:
        if copies[source] != [1] * LOOKUPS:
            yield f"the {LOOKUPS} lookups of {source} are stored {copies[source]} times"


def _of_threat_lists(session, accepted):
    """A listed domain gives its host one incident, whether the list or the traffic came first."""
    stored = {each.name: each for each in all_lists() if each.file and each.matched == each.loaded}
    for name, entries in accepted.lists.items():
        if name not in stored or sorted(entries_of(stored[name])["value"].to_pylist()) != sorted(entries):
            yield f"the threat list {name} is lost, or was not read and matched whole"
    listed = {entry for each in stored.values() for entry in entries_of(each)["value"].to_pylist()}
    raised = Counter(session.scalars(sa.select(Incident.top_source).filter_by(family=LISTED)))
    for source in accepted.callers:
        if raised[source] != (expected := int(domain_of(source) in listed)):
            yield f"{source} has {raised[source]} incidents for its domain, and should have {expected}"


def _of_cases(session, accepted):
    current = dict(session.execute(sa.select(Case.id, sa.func.coalesce(Case.merged_into, Case.id))).all())
    members = sa.select(Incident.id, Incident.top_source, CaseMember.case_id).outerjoin(CaseMember)
    cases = defaultdict(set)
    for number, source, case in session.execute(members):
        cases[source].add(case)
        if case is None or current[case] != case:
            yield f"incident {number} is in no case that can be opened"
    yield from (f"{host} has the cases {cases[host]}" for host in accepted.callers if len(cases[host]) != 1)
    for kept, other in accepted.merges:
        if current.get(other, 0) != current.get(kept):
            yield f"the merge of case {other} into case {kept} is lost"
    for note in accepted.case_notes:
        changes = session.scalars(sa.select(Change.incidents).filter_by(note=note)).all()
        if changes != [session.scalar(sa.select(sa.func.count(HistoryEntry.id)).join(Change).filter_by(note=note))]:
            yield f"a verdict on a case is recorded as {changes}"


def _of_deliveries(session, accepted):
    """A message may come twice, under one id."""
    created, latest = defaultdict(set), {}
    for message, body in accepted.received:
        if body["activity"] != "notice":
            created[int(body["id"])] |= {message} if body["activity"] == "create" else set()
            latest[int(body["id"])] = (body["state"], body.get("verdict"))
    for incident in session.scalars(sa.select(Incident)):
        if len(created[incident.id]) != 1:
            yield f"incident {incident.id} was announced under {len(created[incident.id])} ids"
        elif latest[incident.id] != (incident.state, incident.verdict):
            yield f"the last word on incident {incident.id} was {latest[incident.id]}, though it is {incident.state}"


def _of_store(session, accepted):
    checks = ("database", "integrity", "files", "named files")
    yield from (found.sentence for found in run_checks() if found.check in checks and found.state == "failed")
    yield from (f"{name} is empty" for name, size in files.listed().items() if not size)


def _of_logs(site):
    secrets = {site.token, *site.app.extensions["flowglass"].credentials}
    for log in site.folder.glob("*.txt"):
        if any(secret in log.read_text() for secret in secrets):
            yield f"{log.name} holds a secret"
