"""What every form shares: a repeat does nothing, and a save changes only what its user changed."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from flask import redirect, request
from pydantic import BaseModel, Field

from app.accounts.access import VIEWER, allow
from app.web import concurrent_edits
from ml.errors import InputError
from tests.serving import signed_in


@pytest.fixture
def site(app):
    """An app with one more form, which counts how often it is carried out."""
    done = []

    @app.post("/count")
    @allow(VIEWER)
    def count():
        threading.Event().wait(0.2)
        if request.form.get("name") == "":
            raise InputError("Give a name.")
        done.append(request.form.get("name"))
        return "A secret" if "secret" in request.form else redirect(f"/made/{len(done)}")

    client = signed_in(app, "admin")
    client.get("/account")
    token = client.get_cookie("_csrf_token").value

    def send(key, **form):
        form |= {"csrf_token": token, "submission": key}
        return client.post("/count", data=form, headers={"Referer": "http://localhost/account"})

    return SimpleNamespace(client=client, done=done, send=send, token=token)


def test_a_form_sent_several_times_at_once_is_carried_out_once(site):
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: site.send("a", name="one"), range(4)))
    assert site.done == ["one"]
    assert {answer.location for answer in answers} == {"/made/1"}


def test_another_form_or_other_values_are_new(site):
    for key, name in (("a", "one"), ("a", "two"), ("b", "one")):
        site.send(key, name=name)
    assert site.done == ["one", "two", "one"]


def test_a_refused_form_is_refused_again_for_its_own_reason(site):
    for _ in range(2):
        assert "Give a name." in site.client.get(site.send("a", name="").location).text


def test_reloading_a_page_that_showed_a_secret_makes_no_second_one(site):
    assert site.send("a", secret="").text == "A secret"
    assert "already sent" in site.client.get(site.send("a", secret="").location).text
    assert len(site.done) == 1


def test_a_program_retries_with_a_key(site):
    def post(key):
        headers = {"X-CSRFToken": site.token, "Idempotency-Key": key}
        return site.client.post("/api/v1/datasets", json={"name": "Monday"}, headers=headers).status_code

    assert [post("a"), post("a"), post("b")] == [201, 409, 201]
    assert [site.client.get(f"/api/v1/datasets/{number}").status_code for number in (2, 3)] == [200, 404]


def test_an_upload_to_a_full_disk_can_be_tried_again(site, monkeypatch):
    address = site.client.post("/datasets", data={"name": "Monday"}).json["files"]
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=3))
    answer = site.client.put(address, query_string={"name": "a.csv"}, data=b"1234", mimetype="application/octet-stream")
    assert (answer.status_code, "Retry-After" in answer.headers) == (503, True)


class Limit(BaseModel):
    ports: int = 15
    enabled: bool = True


class Choices(BaseModel):
    networks: list[str] = Field(default=[], title="Home networks")
    scan: Limit = Field(default=Limit(), title="Port scan")


def test_a_save_keeps_what_a_colleague_changed(app):
    theirs = Choices(networks=["10.0.0.0/8"], scan=Limit(enabled=False))
    with app.test_request_context(method="POST", data={"shown": Choices().model_dump_json()}):
        saved = concurrent_edits.merged(Choices(scan=Limit(ports=30)), theirs)
    assert saved == Choices(networks=["10.0.0.0/8"], scan=Limit(ports=30, enabled=False))
    assert concurrent_edits.described(theirs, saved) == "Port scan: ports from 15 to 30"


def test_two_changes_to_one_field_are_refused_until_the_user_has_seen_the_other(app):
    mine, theirs = Choices(scan=Limit(ports=30)), Choices(networks=["10.0.0.0/8"], scan=Limit(ports=20))
    with app.test_request_context(method="POST", data={"shown": Choices().model_dump_json()}):
        with pytest.raises(concurrent_edits.StaleError, match="changed Port scan: ports to 20"):
            concurrent_edits.merged(mine, theirs)
        drawn_again = concurrent_edits.shown_json(theirs)
    with app.test_request_context(method="POST", data={"shown": drawn_again}):
        assert concurrent_edits.merged(mine, theirs) == Choices(networks=["10.0.0.0/8"], scan=Limit(ports=30))
