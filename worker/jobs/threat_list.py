"""Reads a threat list, and matches its new entries against the traffic that is already stored."""

import time
from datetime import datetime, timedelta
from functools import partial

import pyarrow.compute as pc
import sqlalchemy as sa

from app.store.database import changed, db, now
from app.store.tables import Job, Sensor, ThreatList
from app.store.threat_lists import entries_of
from app.threat_lists.loading import load
from app.threat_lists.stored_traffic import match_source, stored_sources
from ml.detection.intel.detector import ThreatMatcher
from ml.errors import InputError
from worker.attempt import Attempt

SENSOR_DELAY = timedelta(seconds=20)
"""By then a sensor has taken up a list, and has stored the flows that it scored without it."""


def run(attempt: Attempt) -> None:
    list_id, raised = attempt.job.request["list"], 0
    attempt.stage("Reading the list", 0.3)
    for sentence in load(_stored(list_id), attempt.scratch):
        attempt.log(sentence)
    threat_list = _stored(list_id)
    loaded, matched = threat_list.loaded, threat_list.matched
    if threat_list.file and loaded:
        entries = entries_of(threat_list)
        if len(entries := entries.filter(pc.greater(entries["added"], matched)) if matched else entries):
            attempt.stage(f"Matching {len(entries):,} new entries against stored traffic", 1.0)
            _await_earlier_scoring(attempt, loaded)
            detector, sources = ThreatMatcher([entries]).detector, stored_sources()
            for done, runs in enumerate(sources):
                raised += match_source(runs, detector, partial(_advance, attempt, done, len(sources)))
                db.session.commit()
            attempt.log(f"New incidents: {raised:,}.")
    with attempt.finishing() as result:
        changed(sa.update(ThreatList).filter_by(id=list_id).values(matched=loaded))
        result.update(raised=raised)


def _advance(attempt: Attempt, done: int, total: int, part: float) -> None:
    attempt.advance((done + part) / total)


def _stored(list_id: int) -> ThreatList:
    if threat_list := db.session.get(ThreatList, list_id, populate_existing=True):
        return threat_list
    raise InputError("The job's threat list has been deleted.")


def _await_earlier_scoring(attempt: Attempt, loaded: datetime) -> None:
    """Traffic that is being scored without the new entries must be in the store before that is searched."""
    job = sa.exists().where(Job.kind.in_(("read", "score")), Job.state == "running", Job.started <= loaded)
    sensor = sa.exists().where(Sensor.heartbeat > loaded - SENSOR_DELAY)
    while db.session.scalar(sa.select(job | sensor if now() < loaded + SENSOR_DELAY else job)):
        db.session.commit()
        attempt.advance(0)
        time.sleep(1)
