"""Sessions, and the limits on guessing passwords."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from itertools import count

import pytest
import sqlalchemy as sa

from app.accounts import login_throttle, users
from app.store.database import db, now
from app.store.tables import AuditEntry, Table
from app.store.tables.accounts import SignInFailure
from tests.serving import PASSWORD, make_app, signed_in

NEW = "another password"
numbers = count(1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("sign-in")


@pytest.fixture(scope="module")
def app(folder):
    return make_app(folder)


@pytest.fixture(scope="module")
def admin(app):
    return signed_in(app, "admin")


@pytest.fixture
def name(app):
    with app.app_context():
        db.session.execute(sa.delete(SignInFailure))
        db.session.commit()
    return f"user{next(numbers)}"


@pytest.fixture
def own(app, name):
    """A browser in which the user has signed in."""
    return signed_in(app, "viewer", name)


def attempt(client, name, password="a wrong guess", address="192.0.2.1"):
    data = {"name": name, "password": password}
    return client.post("/sign-in", data=data, environ_base={"REMOTE_ADDR": address}).status_code


def inside(client):
    return client.get("/account").status_code == 200


def copy_of(client):
    thief = client.application.test_client()
    thief.set_cookie("flowglass", client.get_cookie("flowglass").value)
    assert inside(thief)
    return thief


def page_of(app, name):
    with app.app_context():
        return f"/users/{users.named(name).id}"


def test_signing_out_ends_that_session_and_its_copies_but_no_other(app, own, name):
    thief, elsewhere = copy_of(own), app.test_client()
    attempt(elsewhere, name, PASSWORD)
    own.post("/sign-out")
    assert (inside(own), inside(thief), inside(elsewhere)) == (False, False, True)


def test_changing_ones_password_ends_every_other_session(own):
    thief = copy_of(own)
    assert own.post("/account", data={"current": "a wrong guess", "password": NEW}).status_code == 400
    own.post("/account", data={"current": PASSWORD, "password": NEW})
    assert (inside(own), inside(thief)) == (True, False)


@pytest.mark.parametrize("change", [{"enabled": "on", "password": NEW}, {}], ids=["new password", "disabled"])
def test_a_session_that_an_admin_ended_does_not_revive(app, admin, own, name, change):
    admin.post(page_of(app, name), data={"role": "viewer", **change})
    assert attempt(app.test_client(), name, PASSWORD) == 401
    admin.post(page_of(app, name), data={"role": "viewer", "enabled": "on"})
    assert not inside(own)


def test_a_new_role_applies_at_once(app, admin, own, name):
    for role, status in (("admin", 200), ("analyst", 403)):
        admin.post(page_of(app, name), data={"role": role, "enabled": "on"})
        assert own.get("/users").status_code == status


def test_a_session_lasts_a_day(own, monkeypatch):
    for hours, alive in ((23, True), (25, False)):
        monkeypatch.setattr(users, "now", lambda hours=hours: now() + timedelta(hours=hours))
        assert inside(own) == alive


@pytest.mark.parametrize("exists", [True, False])
def test_five_failures_stop_a_name_at_an_address_in_every_process(app, folder, name, exists, monkeypatch):
    exists and signed_in(app, "viewer", name)
    clients = [app.test_client(), make_app(folder).test_client() if exists else app.test_client()]
    assert [attempt(clients[turn % 2], name.upper() + " " * turn) for turn in range(6)] == [401] * 5 + [429]
    assert attempt(clients[0], name, PASSWORD) == 429
    assert attempt(app.test_client(), name, PASSWORD, "192.0.2.2") == (302 if exists else 401)
    monkeypatch.setattr(login_throttle, "now", lambda: now() + login_throttle.WINDOW)
    assert attempt(clients[0], name, PASSWORD) == (302 if exists else 401)


def test_guesses_sent_at_once_are_limited_too(app, own, name):
    with ThreadPoolExecutor(12) as pool:
        assert sorted(pool.map(lambda _: attempt(app.test_client(), name), range(12))) == [401] * 5 + [429] * 7


def test_one_network_cannot_try_many_names(app, name):
    client = app.test_client()
    answers = [attempt(client, f"name {turn}", address=f"2001:db8::{turn}") for turn in range(31)]
    assert answers == [401] * 30 + [429]


def test_strangers_everywhere_cannot_lock_a_user_out_of_their_own_browser(app, admin, own, name):
    own.post("/sign-out")
    stranger = app.test_client()
    assert [attempt(stranger, name, address=f"192.0.2.{turn % 7}") for turn in range(21)] == [401] * 20 + [429]
    assert attempt(own, name, PASSWORD) == 302
    admin.post(page_of(app, name), data={"role": "viewer", "enabled": "on", "password": NEW})
    assert attempt(app.test_client(), name, NEW) == 302


def test_a_stolen_browser_gets_five_guesses_at_the_password(own):
    guesses = [own.post("/account", data={"current": "guess", "password": NEW}).status_code for _ in range(6)]
    assert guesses == [400] * 5 + [429]


def test_attempts_are_audited_and_no_secret_is_stored_or_logged(app, own, name, caplog):
    caplog.set_level("DEBUG")
    assert attempt(own, name) == attempt(own, PASSWORD, name) == attempt(own, "a\0b") == 401
    with own.session_transaction() as session:
        secret = session["_user_id"].partition(":")[2]
    with app.app_context():
        last = db.session.scalars(sa.select(AuditEntry).order_by(AuditEntry.id.desc()).limit(4)).all()
        stored = repr([db.session.execute(sa.select(table)).all() for table in Table.metadata.tables.values()])
    assert [(entry.user, entry.action, entry.subject) for entry in last[1:]] == [
        (login_throttle.UNKNOWN, "failed to sign in", "from 192.0.2.1"),
        (name, "failed to sign in", "from 192.0.2.1"),
        (name, "signed in", "from 127.0.0.1"),
    ]
    assert not [each for each in (PASSWORD, "a wrong guess", secret) if each in stored + caplog.text]
