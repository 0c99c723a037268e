import json

import pytest

from app.destinations import delivery, webhook
from app.store.tables.destinations import Destination
from ml.errors import InputError
from tests.integrations import rules
from tests.integrations.site import drain, fill, set_destinations, turn


def test_a_refused_message_is_set_aside_with_the_receivers_words_and_can_be_sent_again(app, ada, api, hook):
    api.destination("webhook", hook.url + "/path-s3cret?key=query-s3cret", authorization="Bearer header-s3cret")

    def refuse_the_first(got):
        words = f"no_text <b>\n{got.path} {got.headers['Authorization']}"
        return (400, words.encode()) if len(hook.requests) == 1 else 200

    hook.answer = refuse_the_first
    fill(app)
    drain(app)
    (refused,) = api("GET", "/destinations/1/refused")["items"]
    assert refused["refusal"] == "The receiver answered 400: “no_text <b> /…?key=… … …”."
    assert (len(hook.requests), len(hook.taken)) == (4, 3)
    assert "no_text &lt;b&gt;" in ada.get("/destinations/1").text
    ada.post("/destinations/1/resend")
    drain(app)
    assert hook.taken[3].headers["webhook-id"] == hook.requests[0].headers["webhook-id"]
    assert not api("GET", "/destinations/1/refused")["items"]


@pytest.mark.parametrize(("status", "stopped"), [(403, True), (503, False)])
def test_only_a_lasting_refusal_stops_the_tries_and_nothing_is_lost(app, ada, api, hook, status, stopped):
    api.destination("webhook", hook.url)
    hook.answer = lambda _: status
    fill(app)
    set_destinations(app, failures=delivery.MOST_REFUSED_TRIES - 1)
    turn(app)
    state = api("GET", "/destinations/1")
    assert (state["stopped"], state["retry_at"] is None, state["waiting"]) == (stopped, stopped, 4)
    assert ("not tried again" in ada.get("/destinations/1").text) == stopped
    hook.answer = lambda _: 200
    api("POST", "/destinations/1/retry")
    drain(app)
    assert len(hook.taken) == 4


@pytest.mark.parametrize(
    ("url", "kind"),
    [
        ("https://hooks.slack.com/services/T/B/c", "Chat"),
        ("https://site.webhook.office.com/webhookb2/a", "Chat"),
        ("https://splunk.test:8088/services/collector", "Splunk"),
    ],
)
def test_a_webhook_to_a_service_that_cannot_read_it_is_told_what_to_use(url, kind):
    with pytest.raises(InputError, match=f"Add a {kind} destination"):
        webhook.check(url)


def test_a_webhook_that_may_be_a_teams_workflow_gets_advice():
    assert "Chat" in webhook.advice(Destination(kind="webhook", address="https://prod-1.westus.logic.azure.com:443"))
    assert not webhook.advice(Destination(kind="webhook", address="https://soar.test"))


def test_splunk_gets_each_record_as_an_event_and_a_wrong_index_loses_none(app, ada, api, hook):
    form = {"name": "Splunk", "address": hook.url}
    assert "token" in api.answer("POST", "/destinations", json=form | {"kind": "splunk"}).text
    assert ada.post("/destinations/new/splunk", data=form | {"authorization": "s3cret"}).status_code == 302
    hook.answer = lambda _: (200, b"<html>Sign in</html>")
    assert "check the port" in api("POST", "/destinations/1/test")["failure"]
    hook.taken.clear()
    hook.answer = lambda _: (400, b'{"text":"Incorrect index","code":7}')
    fill(app)
    turn(app)
    assert "Incorrect index" in ada.get("/destinations/1").text
    hook.answer = lambda _: (200, b'{"text":"Success","code":0}')
    assert ada.post("/destinations/1", data=form | {"authorization": ""}).status_code == 302
    drain(app)
    sent_to = [(each.path, each.headers["Authorization"]) for each in hook.taken]
    assert sent_to == [("/services/collector/event", "Splunk s3cret")] * 4
    for event in (json.loads(each.body) for each in hook.taken):
        assert event["sourcetype"] == "flowglass:ecs" and rules.RULES["ecs"](json.dumps(event["event"]))
