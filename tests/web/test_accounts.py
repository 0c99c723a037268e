import html
import json
import re
import stat
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa
from click.testing import CliRunner

from app.accounts import password_resets, users
from app.cli import main
from app.store.database import db, now
from app.store.tables import AuditEntry, User
from ml.errors import InputError
from tests.serving import PASSWORD, signed_in, site_environment

NEW = "another password"


def signs_in(app, name, password):
    return app.test_client().post("/sign-in", data={"name": name, "password": password}).status_code == 302


def inside(client):
    return client.get("/account").status_code == 200


def form_on(client, page, action):
    """A function that sends this form as it was drawn, with its hidden fields."""
    form = re.search(f'action="{action}".*?</form>', client.get(page).text, re.DOTALL)[0]
    hidden = {name: html.unescape(value) for name, value in re.findall(r'"hidden" name="(\w+)" value="(.*?)"', form)}
    headers = {"Referer": f"http://localhost{page}"}
    return lambda **typed: client.post(action, data=hidden | typed, headers=headers, follow_redirects=True).text


def test_saving_a_user_from_an_older_page_keeps_what_another_admin_did(app):
    signed_in(app, "analyst", "eve")
    ada, bob = signed_in(app, "admin", "ada"), signed_in(app, "admin", "bob")
    older, oldest = (form_on(bob, "/users", "/users/1") for _ in range(2))
    form_on(ada, "/users", "/users/1")(role="analyst")
    assert "has the viewer role and is disabled" in older(role="viewer", enabled="on")
    assert "Someone else changed role to viewer" in oldest(role="admin", enabled="on", password=NEW)
    assert "changed a role from analyst to viewer" in ada.get("/audit").text
    form_on(ada, "/users", "/users/1")(role="viewer", enabled="on")
    assert signs_in(app, "eve", PASSWORD)


def test_a_save_of_the_display_changes_only_what_was_changed(app):
    client = signed_in(app, "viewer")
    older = form_on(client, "/account", "/account/display")
    client.put("/api/v1/me/display", json={"time_zone": "Asia/Tokyo"})
    older(time_zone="UTC", theme="dark")
    assert client.get("/api/v1/me").json.items() >= {"time_zone": "Asia/Tokyo", "theme": "dark"}.items()
    client.put("/api/v1/me/display", json={"time_zone": "Europe/Paris"})
    assert client.get("/api/v1/me").json["theme"] == "dark"


def test_a_token_or_reset_link_that_is_asked_for_twice_is_one_and_shown_to_that_session_alone(app):
    signed_in(app, "viewer")
    admin = signed_in(app, "admin")
    reset, make = form_on(admin, "/users", "/users/1/reset"), form_on(admin, "/tokens", "/tokens")
    (link,) = {re.search(r"/reset/[\w-]{43}", reset())[0] for _ in range(2)}
    (secret,) = {re.search(r"flowglass_[\w-]{43}", make(name="SOAR"))[0] for _ in range(2)}
    assert app.test_client().get(link).status_code == 200
    assert len(admin.get("/api/v1/tokens", headers={"Authorization": f"Bearer {secret}"}).json["items"]) == 1

    address = admin.post("/tokens", data={"name": "SIEM"}).location
    assert "flowglass_" in admin.get(address).text
    admin.post("/sign-in", data={"name": "admin", "password": PASSWORD})
    assert "flowglass_" not in admin.get(address).text
    assert "An earlier link for viewer no longer works" in form_on(admin, "/users", "/users/1/reset")()


def test_the_printed_link_makes_one_admin(app):
    with app.app_context():
        link = users.first_admin_path()
    client = app.test_client()
    assert client.get("/welcome/guess").status_code == 410
    assert client.post(link, data={"name": "ada", "password": "short"}).status_code == 400
    assert client.post(link, data={"name": "Ada", "password": PASSWORD}).status_code == 302
    assert client.post("/users", data={"name": "bob", "password": PASSWORD, "role": "viewer"}).status_code == 302
    assert "is taken" in client.post("/users", data={"name": "Bob ", "password": PASSWORD, "role": "admin"}).text
    assert app.test_client().post(link, data={"name": "eve", "password": PASSWORD}).status_code == 410


def test_only_the_owner_can_read_the_secret_key(app, tmp_path):
    if site_environment(tmp_path / "data"):
        pytest.skip("the key is in the shared store")
    assert stat.S_IMODE((tmp_path / "data" / "secret-key").stat().st_mode) == 0o600
    assert stat.S_IMODE((tmp_path / "data").stat().st_mode) == 0o700


def test_signing_in_never_leads_to_another_site(app):
    client = signed_in(app, "viewer")
    for target in ("https://example.org/x", "//example.org/x", "/\\example.org/x", "/\t/example.org/x"):
        answer = client.post("/sign-in", query_string={"next": target}, data={"name": "viewer", "password": PASSWORD})
        assert re.match(r"/\w", answer.location)


def test_a_user_chooses_a_time_zone_and_a_theme(app):
    client = signed_in(app, "viewer")
    assert client.post("/account/display", data={"time_zone": "Asia/Tokyo", "theme": "dark"}).status_code == 302
    for wrong in ({"time_zone": "../../etc/passwd"}, {"time_zone": "Europe"}, {"theme": "pink"}):
        assert client.post("/account/display", data=wrong).status_code == 400
    with app.app_context():
        assert (users.named("viewer").time_zone, users.named("viewer").theme) == ("Asia/Tokyo", "dark")


def test_a_reset_link_works_once_and_only_while_it_is_the_newest_and_fresh(app, monkeypatch):
    viewer, admin = signed_in(app, "viewer"), signed_in(app, "admin")
    first, link = (re.search(r"/reset/[\w-]{40,}", admin.post("/users/1/reset").text)[0] for _ in range(2))
    holder = app.test_client()
    assert holder.get(first).status_code == 410
    with monkeypatch.context() as patch:
        patch.setattr(password_resets, "now", lambda: now() + timedelta(hours=25))
        assert holder.get(link).status_code == 410
    assert holder.post(link, data={"password": "short"}).status_code == 400
    assert inside(viewer)
    assert holder.post(link, data={"password": NEW}).status_code == 302
    assert (inside(holder), inside(viewer), signs_in(app, "viewer", NEW)) == (True, False, True)
    assert holder.post(link, data={"password": PASSWORD}).status_code == 410
    assert link.rpartition("/")[2] not in admin.get("/audit").text + admin.get("/users").text


def test_two_admins_who_disable_each_other_at_once_leave_one(app):
    with app.app_context():
        for name in ("ada", "bob"):
            users.add_user(name, None, "admin")
        db.session.commit()

    def change(name, enabled=False):
        with app.app_context():
            try:
                users.change_user(users.named(name), users.UserChange(enabled=enabled), "test")
            except InputError:
                return "refused"
            return "done"

    with ThreadPoolExecutor(2) as pool:
        for _ in range(10):
            assert sorted(pool.map(change, ["ada", "bob"])) == ["done", "refused"]
            assert [change(name, True) for name in ("ada", "bob")] == ["done", "done"]


def test_the_command_manages_users_and_keeps_an_admin(app, tmp_path):
    def user(*words, password=""):
        arguments = ["user", *words, "--data-dir", str(tmp_path / "data")]
        return CliRunner().invoke(main, arguments, f"{password}\n", site_environment(tmp_path / "data")).output

    assert "must have the admin role" in user("add", "bob", password=PASSWORD)
    user("add", "ada", "--role", "admin", password=PASSWORD)
    user("add", "bob", password=PASSWORD)
    assert "only enabled admin" in user("disable", "ada")
    assert "only enabled admin" in user("role", "ada", "viewer")
    assert "No user is named" in user("enable", "eve")
    assert "at least 10" in user("reset", "bob")
    user("reset", "bob", password=NEW)
    assert signs_in(app, "bob", NEW)
    link = user("reset", "ada", "--link").split()[-1]
    assert app.test_client().get(link).status_code == 200
    user("role", "bob", "admin")
    user("disable", "ada")
    assert json.loads(user("list", "--json")) == [
        {"name": "ada", "role": "admin", "enabled": False},
        {"name": "bob", "role": "admin", "enabled": True},
    ]
    user("enable", "ada")
    assert app.test_client().get(link).status_code == 410


def test_the_audit_page_filters_by_user_text_and_the_readers_days(app):
    admin = signed_in(app, "admin")
    with app.app_context():
        db.session.execute(sa.update(User).values(time_zone="Asia/Tokyo"))
        for hour in range(60):
            moment = datetime(2020, 1, 1, tzinfo=UTC) + timedelta(hours=hour)
            db.session.add(AuditEntry(user="bob", action="Deleted", subject=f"<b>{hour}%", created=moment))
        db.session.commit()

    def hours(**query):
        return [int(hour) for hour in re.findall(r"&lt;b&gt;(\d+)", admin.get("/audit", query_string=query).text)]

    assert hours(user="bob") + hours(user="bob", page=2) == list(range(59, -1, -1))
    assert hours(since="2020-01-02", until="2020-01-02") == list(range(38, 14, -1))
    assert (hours(text="59%"), hours(text="5_"), len(hours(text="deleted")), hours(user="admin")) == ([59], [], 50, [])
    assert admin.get("/audit?since=0001-01-01").status_code == 400
