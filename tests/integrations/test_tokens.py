import re
from datetime import timedelta

import pytest
import sqlalchemy as sa
from click.testing import CliRunner

from app.accounts import access, tokens
from app.cli import main
from app.store.database import Table, changed, db, now
from app.store.tables import User
from app.store.tables.accounts import Token
from tests.integrations.site import Api
from tests.serving import PASSWORD, signed_in, site_environment

RANKS = ("viewer", "analyst", "admin")


def bearing(secret):
    return {"Authorization": f"Bearer {secret}"}


def test_a_token_is_shown_once_stored_nowhere_and_dead_once_revoked(app):
    bob, program = signed_in(app, "analyst", "bob"), app.test_client()
    made = bob.post("/tokens", data={"name": "<b>SOAR", "role": "analyst", "days": ""})
    secret = re.search(r"flowglass_[\w-]{43}", made.text)[0]
    assert program.get("/api/v1/me", headers=bearing(secret)).json["acting_as"] == "analyst"
    with app.app_context():
        stored = [db.session.execute(table.select()).all() for table in Table.metadata.sorted_tables]
    listed = bob.get("/tokens").text
    assert secret not in f"{stored} {listed} {made.headers} {bob.get('/api/v1/tokens').text}" and "&lt;b&gt;" in listed
    assert signed_in(app, "analyst", "eve").post("/tokens/1/revoke").status_code == 404
    bob.post("/tokens/1/revoke")
    refused = program.get("/api/v1/me", headers=bearing(secret))
    assert (refused.status_code, refused.headers["WWW-Authenticate"]) == (401, "Bearer")


def test_a_token_never_outranks_or_outlives_its_owner(app, api):
    def after(table, **values):
        with app.app_context():
            changed(sa.update(table).values(**values))
            db.session.commit()
        return [api.answer("GET", path).status_code for path in ("/users", "/incidents")]

    assert after(User, role="viewer") == [403, 200]
    assert after(User, role="admin", enabled=False) == [401, 401]
    assert after(User, enabled=True) == [200, 200]
    assert after(Token, expires=now() - timedelta(seconds=1)) == [401, 401]
    viewer = signed_in(app, "viewer")
    assert {viewer.post("/tokens", data={"name": "x", "role": role}).status_code for role in ("sensor", "admin")} == {
        400
    }


@pytest.mark.parametrize("role", ["sensor", *RANKS[:2]])
def test_an_admins_lesser_token_is_refused_exactly_the_routes_above_its_own_role(app, role):
    api, passed = Api(app, role, "root"), set()
    routes = [rule for rule in app.url_map.iter_rules() if rule.rule.startswith(access.API)]
    for rule in routes:
        (method,) = rule.methods - {"HEAD", "OPTIONS"}
        if api.answer(method, re.sub("<.*?>", "999", rule.rule), query_string="nothing=1").status_code != 403:
            passed.add(rule.endpoint)
    if role == "sensor":
        assert passed == {"api.push_flows", "api.report_health", "api.get_position"}
    else:
        within = RANKS[: RANKS.index(role) + 1]
        assert passed == {rule.endpoint for rule in routes if access.role_for(app, rule.endpoint) in within}


def test_only_a_token_waives_the_csrf_check_and_it_opens_no_page(app, ada):
    lesser, body = Api(app, "viewer", "ada").secret, {"name": "x"}
    assert "CSRF" in ada.post("/api/v1/datasets", json=body, headers={}).json["error"]
    assert ada.post("/api/v1/datasets", json=body).status_code == 201
    assert ada.post("/api/v1/datasets", json=body, headers=bearing("wrong")).status_code == 401
    assert ada.post("/api/v1/datasets", json=body, headers=bearing(lesser)).status_code == 403
    assert ada.post("/tokens", data=body, headers=bearing(lesser)).status_code == 400
    assert app.test_client().get("/tokens", headers=bearing(lesser)).status_code == 302


def test_a_token_cannot_take_over_its_owners_account(api):
    own = f"/users/{api('GET', '/me')['id']}"
    assert api.answer("PATCH", own, json={"password": "a new password"}).status_code == 403
    assert api.answer("POST", f"{own}/reset").status_code == 403
    assert api.answer("POST", "/tokens", json={"name": "child"}).status_code == 405


def test_any_new_password_ends_its_users_tokens_but_for_a_sensors(app, api):
    bob = signed_in(app, "analyst", "bob")
    (path,) = (f"/users/{each['id']}" for each in api("GET", "/users")["items"] if each["name"] == "bob")
    sensor, script = Api(app, "sensor", "bob"), Api(app, "analyst", "bob")
    assert bob.post("/account", data={"current": PASSWORD, "password": "his own choice"}).status_code == 302
    assert script.answer("GET", "/me").status_code == 401
    assert "no longer work: tests." in bob.get("/account").text
    script = Api(app, "analyst", "bob")
    api("PATCH", path, {"password": "an admin's choice"})
    assert script.answer("GET", "/me").status_code == 401
    script = Api(app, "viewer", "bob")
    app.test_client().post(api("POST", f"{path}/reset")["path"], data={"password": "chosen through a link"})
    assert script.answer("GET", "/me").status_code == 401
    assert sensor.answer("PUT", "/sensors/edge/health", json={}).status_code == 204


def test_the_command_prints_a_working_token(app, ada, tmp_path):
    command = ["token", "ada", "--name", "eth0", "--role", "sensor", "--data-dir", str(tmp_path / "data")]
    secret = CliRunner(env=site_environment(tmp_path / "data")).invoke(main, command).stdout.strip()
    assert app.test_client().put("/api/v1/sensors/eth0/health", json={}, headers=bearing(secret)).status_code == 204


def test_a_token_expires_unless_it_is_a_sensors_or_is_asked_to_last(app, ada, tmp_path):
    for role, days in (("viewer", ""), ("sensor", ""), ("sensor", "7"), ("admin", "never")):
        ada.post("/tokens", data={"name": "page", "role": role, "days": days})
    for flags in ([], ["--role", "sensor"], ["--never-expires"]):
        command = ["token", "ada", "--name", "command", *flags, "--data-dir", str(tmp_path / "data")]
        CliRunner(env=site_environment(tmp_path / "data")).invoke(main, command)
    with app.app_context():
        made = db.session.scalars(sa.select(Token).order_by(Token.id))
        days = [token.expires and round((token.expires - token.created) / timedelta(days=1)) for token in made]
    assert days == [365, None, 7, None, 365, None, None]


def test_a_token_that_is_in_use_and_about_to_expire_is_warned_of(app, api):
    with app.app_context():
        changed(sa.update(Token).values(created=now() - timedelta(days=360), expires=now() + timedelta(days=5)))
        db.session.commit()
        assert tokens.expiry_warnings() == []
    api("GET", "/me")
    assert "is in use, and expires on" in api.answer("GET", "/system").text


def test_the_tokens_of_a_demoted_owner_show_what_they_can_still_do(app):
    signed_in(app, "analyst", "bob")
    admin, sensor, script = signed_in(app, "admin"), Api(app, "sensor", "bob"), Api(app, "analyst", "bob")
    saved = admin.post("/users/1", data={"role": "viewer", "enabled": "on"})
    assert "no longer work: tests." in admin.get(saved.location).text
    listed = [(each["acting_as"], each["state"]) for each in script("GET", "/tokens")["items"]]
    assert listed == [("viewer", "active"), ("sensor", "owner demoted")]
    assert admin.get("/tokens").text.count("owner demoted") == 2
    refused = sensor.answer("PUT", "/sensors/edge/health", json={})
    assert (refused.status_code, "its owner no longer has the analyst role" in refused.text) == (403, True)
