"""Destinations added twice, and changed by two admins."""

import html
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.integrations.site import Api


def form_of(client, number=1):
    """What a browser would post from the destination's page as it is now."""
    page = client.get(f"/destinations/{number}").text
    fields = dict(re.findall(r'name="(name|address|shown)" value="([^"]*)"', page))
    fields |= dict(re.findall(r'(?s)name="(format|least_severity)">.*?value="(\w+)"\s+selected', page))
    for name in ("notices", "paused"):
        fields[name] = str(f'name="{name}" value="true" checked' in page).lower()
    assert len(fields) == 7
    return {name: html.unescape(value) for name, value in fields.items()}


@pytest.mark.parametrize(
    ("kind", "address", "same"),
    [
        ("webhook", "https://localhost/hook", "HTTPS://LocalHost:443/hook"),
        ("syslog", "tls://localhost", "tls://localhost:6514/"),
        ("file", "alerts", "alerts"),
    ],
)
def test_a_second_destination_for_the_same_messages_is_refused(ada, api, kind, address, same):
    api.destination(kind, address, name="First")
    answer = ada.post(f"/destinations/new/{kind}", data={"name": "Typed", "address": same})
    assert answer.status_code == 400 and "First already sends" in answer.text and 'value="Typed"' in answer.text
    other = api.destination(kind, same, format="cef")
    assert api.answer("PATCH", f"/destinations/{other['id']}", json={"format": "ecs"}).status_code == 400
    assert [each["format"] for each in api("GET", "/destinations")["items"]] == ["ecs", "cef"]


def test_programs_that_add_the_same_destination_at_once_make_one(app):
    body = {"name": "SOAR", "kind": "webhook", "address": "https://localhost/hook"}
    programs = [Api(app, "admin", "root") for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        statuses = pool.map(lambda each: each.answer("POST", "/destinations", json=body).status_code, programs)
    assert sorted(statuses) == [201, 400, 400, 400]


def test_a_stale_page_changes_only_what_its_user_changed(ada, api):
    api.destination("syslog", "tcp://localhost:1", name="SIEM")
    stale = form_of(ada)
    api("PATCH", "/destinations/1", {"paused": True, "address": "tcp://localhost:2", "least_severity": "high"})
    assert ada.post("/destinations/1", data=stale | {"name": "Main SIEM"}).status_code == 302
    saved = api("GET", "/destinations/1")
    expected = {"name": "Main SIEM", "state": "paused", "address": "tcp://localhost:2", "least_severity": "high"}
    assert saved.items() >= expected.items()
    assert api("GET", "/audit")["items"][0]["subject"].endswith(": name from SIEM to Main SIEM")

    refused = ada.post("/destinations/1", data=stale | {"address": "tcp://localhost:3"})
    assert refused.status_code == 409 and "changed address to tcp://localhost:2" in refused.text
    assert 'value="tcp://localhost:3"' in refused.text and api("GET", "/destinations/1") == saved


def test_a_credential_typed_on_a_stale_page_does_not_go_to_a_new_receiver(ada, api, hook):
    api.destination("webhook", "https://localhost/hook")
    stale = form_of(ada)
    api("PATCH", "/destinations/1", {"address": hook.url})
    refused = ada.post("/destinations/1", data=stale | {"authorization": "Bearer s3cret"})
    assert refused.status_code == 409 and "s3cret" not in refused.text
    api("POST", "/destinations/1/test")
    assert "Authorization" not in hook.taken[0].headers
