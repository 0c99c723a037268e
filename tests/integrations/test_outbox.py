import csv
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest
import sqlalchemy as sa

from app.destinations import delivery
from app.exports.formats import FORMATS
from app.store import outbox
from app.store.daily_budget import set_daily_budget
from app.store.database import db, now
from app.store.tables import Incident
from app.store.tables.destinations import Delivery
from tests.integrations import rules
from tests.integrations.site import HOSTILE, drain, fill, set_destinations, turn
from tests.serving import FLOWGLASS, eventually, running, signed_in

FAMILIES = {"Flood", "Guess", "Scan", HOSTILE}


@pytest.fixture
def destination(api, hook):
    return api.destination("webhook", hook.url)


def seconds(time):
    return time / 1000 if isinstance(time, int) else datetime.fromisoformat(time).timestamp()


def state(api):
    return api("GET", "/destinations")["items"][0]


def test_a_receiver_hears_of_an_incidents_whole_life_in_order(app, api, hook, destination):
    fill(app)
    for action in ({"action": "escalate"}, {"verdict": "true positive"}, {"action": "reopen"}):
        api.change("Guess", **action)
        drain(app)
    assert [activity for activity, family in hook.told() if family == "Guess"] == [
        "create",
        "update",
        "close",
        "update",
    ]
    assert [json.loads(each.body)["event"]["kind"] for each in hook.taken] == ["alert"] * 4 + ["event"] * 3
    assert (state(api)["waiting"], state(api)["sent"]) == (0, 7)
    with app.app_context():
        assert db.session.scalar(sa.select(sa.func.count(Delivery.id))) == 4


def test_a_receiver_that_was_down_gets_everything_afterwards_once_and_in_order(app, api, hook, destination):
    hook.answer = lambda _: 200 if len(hook.requests) < 3 else 503
    fill(app)
    waits = []
    for _ in range(4):
        began = now()
        assert turn(app)
        failing = state(api)
        waits.append(now().fromisoformat(failing["retry_at"]) - began)
        api("POST", f"/destinations/{destination['id']}/retry")
    assert all(wait.total_seconds() >= 2**at for at, wait in enumerate(waits))
    assert (failing["state"], failing["waiting"], failing["error"]) == ("failing", 2, "The receiver answered 503.")
    assert turn(app) and not turn(app)
    api.change("Flood", verdict="duplicate")
    hook.answer = lambda _: 200
    api("POST", f"/destinations/{destination['id']}/retry")
    drain(app)
    assert set(hook.told()[:4]) == {("create", family) for family in FAMILIES}
    assert hook.told()[4:] == [("close", "Flood")]
    numbers = [int(each.headers["webhook-id"].split("-")[1]) for each in hook.requests]
    assert numbers == sorted(numbers) and len(set(numbers)) == 5
    assert (state(api)["state"], state(api)["error"]) == ("active", None)


def test_changes_that_wait_fold_into_one_with_the_latest_state(app, api, hook, destination):
    fill(app)
    drain(app)
    api("PATCH", f"/destinations/{destination['id']}", {"paused": True})
    for action in ({"action": "escalate"}, {"action": "assign", "owner": "root"}, {"action": "reopen"}):
        api.change("Scan", **action)
    assert not turn(app) and state(api)["waiting"] == 1
    api("PATCH", f"/destinations/{destination['id']}", {"paused": False})
    drain(app)
    assert hook.told()[4:] == [("update", "Scan")]
    assert json.loads(hook.taken[-1].body)["flowglass"]["owner"] == "root"


def test_a_change_made_while_its_incident_is_being_sent_is_sent_too(app, api, hook, destination):
    fill(app)
    drain(app)
    api.change("Scan", action="escalate")
    hook.answer = lambda _: (len(hook.requests) == 5 and api.change("Scan", action="reopen"), 200)[1]
    drain(app)
    assert [json.loads(each.body)["flowglass"]["state"] for each in hook.taken[4:]] == ["escalated", "open"]


def test_an_earlier_incident_is_created_when_it_is_escalated_and_not_when_it_is_closed(app, api, hook, filled):
    api.destination("webhook", hook.url)
    api.change("Scan", action="escalate")
    api.change("Guess", action="assign", owner="root")
    api.change("Guess", verdict="expected")
    api.change("Flood", verdict="true positive")
    drain(app)
    assert hook.told() == [("create", "Scan")]


def test_a_held_incident_is_sent_on_closing_only_as_a_confirmed_attack(app, api, hook, destination):
    with app.app_context():
        set_daily_budget(1, "ada")
    fill(app)
    drain(app)
    earlier, (attack, harmless, *_) = len(hook.taken), api.incidents(state="held")
    api.change(attack, verdict="true positive")
    api.change(harmless, verdict="false positive")
    drain(app)
    assert hook.told()[earlier:] == [("create", attack), ("close", attack)]


def test_each_message_has_the_time_of_its_change_in_every_format(app, api, tmp_path):
    for form in FORMATS:
        api.destination("file", "alerts", format=form)
    marks = [now().timestamp()]
    fill(app)
    for action in ({"action": "escalate"}, {"verdict": "true positive"}):
        marks.append(now().timestamp())
        drain(app)
        api.change("Guess", **action)
    marks.append(now().timestamp())
    drain(app)
    guess = api.incidents(state="any")["Guess"]
    names = {
        "csv": ("time", "first_seen", "last_seen"),
        "eve": ("timestamp", "flow.start", "flow.end"),
        "ecs": ("@timestamp", "event.start", "event.end"),
        "ocsf": ("time", "start_time", "end_time"),
        "cef": ("rt", "start", "end"),
    }
    for form, fields in names.items():
        with (tmp_path / "data" / "exports" / f"flowglass-alerts{FORMATS[form].suffix}").open(newline="") as file:
            records = csv.DictReader(file) if form == "csv" else map(rules.RULES[form], file.read().splitlines())
            own = [dict(rules.flat(each)) for each in records if "Guess" in str(each)]
        for record, began, ended in zip(own, marks[:-1], marks[1:], strict=True):
            time, *traffic = (seconds(record[name]) for name in fields)
            assert began - 0.001 <= time <= ended + 0.001
            assert traffic == [seconds(guess["first_seen"]), seconds(guess["last_seen"])]


def test_a_filter_holds_back_the_less_severe_until_one_is_sent_by_hand(app, api, hook):
    destination = api.destination("webhook", hook.url, least_severity="high")
    fill(app)
    scan, high = api.incidents()["Scan"], set(api.incidents(severity="high"))
    api.change("Scan", action="escalate")
    drain(app)
    assert {family for _, family in hook.told()} == high and "Scan" not in high
    analyst = signed_in(app, "analyst")
    assert "not sent" in analyst.get(f"/incidents/{scan['id']}").text
    analyst.post(f"/destinations/{destination['id']}/send/{scan['id']}")
    assert "data-waiting" in analyst.get(f"/incidents/{scan['id']}").text
    api.change("Scan", action="archive")
    drain(app)
    assert hook.told()[len(high) :] == [("create", "Scan"), ("close", "Scan")]
    assert "Its close message" in analyst.get(f"/incidents/{scan['id']}").text


def test_nothing_is_sent_of_a_transaction_that_failed(app, api, filled, destination):
    with app.app_context():
        outbox.announce(Incident.id > 0, "create")
        assert outbox.backlogs() == {destination["id"]: 4}
        db.session.rollback()
    assert not turn(app)


def test_a_notice_goes_once_to_those_that_want_notices(app, api, hook, destination):
    api.destination("webhook", hook.url + "/deaf", notices=False)
    for _ in range(2):
        with app.app_context():
            outbox.notify("silent eth0", "A sensor is silent", HOSTILE)
            db.session.commit()
        drain(app)
    assert [(each.path, json.loads(each.body)["event"]["reason"]) for each in hook.taken] == [("/", HOSTILE)]


def test_a_message_that_is_never_taken_can_be_skipped(app, api, hook, destination):
    hook.answer = lambda received: 500 if received.headers["webhook-id"].endswith("-1") else 200
    fill(app)
    drain(app)
    assert not hook.taken
    api("POST", f"/deliveries/{api('GET', '/destinations/1/outbox')['items'][0]['id']}/skip")
    drain(app)
    assert len(hook.taken) == 3


def test_a_fault_in_wording_is_shown_and_loses_nothing(app, api, hook, destination, monkeypatch):
    fill(app)
    with monkeypatch.context() as broken:
        broken.setattr(delivery, "findings_of", None)
        assert turn(app)
    assert (state(api)["waiting"], "could not word" in state(api)["error"]) == (4, True)
    set_destinations(app, retry_at=None)
    drain(app)
    assert len(hook.taken) == 4


def test_a_receiver_that_hangs_delays_no_other(app, api, hook, destination):
    api.destination("webhook", hook.url + "/quick")
    released = threading.Event()
    hook.answer = lambda received: 200 if received.path == "/quick" or released.wait(60) else 500
    fill(app)
    with app.app_context():
        threads = delivery.deliver()
    threads[1].join()
    drain(app)
    assert [each.path for each in hook.taken] == ["/quick"] * 4
    released.set()
    threads[0].join()


def test_workers_that_race_send_each_message_once(app, hook, destination, monkeypatch):
    monkeypatch.setattr(delivery, "MOST_IN_A_TURN", 2)
    with app.app_context():
        for number in range(30):
            outbox.notify(str(number), "A notice", "")
        db.session.commit()
    with ThreadPoolExecutor(6) as workers:
        list(workers.map(drain, [app] * 6))
    assert [json.loads(each.body)["event"]["id"] for each in hook.requests] == [str(number) for number in range(30)]


@pytest.mark.long
def test_what_a_killed_worker_was_sending_is_sent_again_under_the_same_id(app, hook, destination, tmp_path):
    fill(app)
    killed = threading.Event()
    hook.answer = lambda _: 200 if len(hook.requests) != 2 else (killed.wait(120), 500)[1]
    with running(FLOWGLASS, "worker", "--data-dir", str(tmp_path / "data")) as worker:
        eventually(lambda: len(hook.requests) == 2)
        worker.kill()
        worker.wait()
    killed.set()
    assert not turn(app)
    set_destinations(app, taken_until=now())
    drain(app)
    assert {family for _, family in hook.told()} == FAMILIES
    assert len({each.headers["webhook-id"] for each in hook.requests}) == 4
