"""Every route in the map, Dash's callbacks and the API included, as nobody, as each role and with each token."""

import re

import pytest

from app.accounts import access, tokens, users
from app.store.tables import ROLES
from tests.serving import make_app, signed_in

DASH = "/dash/_dash-update-component"
OPEN = {
    *("static", "bootstrap.static", "health", "operations.ready", "accounts.welcome"),
    *("accounts.sign_in", "accounts.to_provider", "accounts.back_from_provider", "accounts.reset"),
}
VIEWERS_POST = {
    *("accounts.sign_out", "accounts.account", "accounts.display", "api.set_display"),
    *("tokens.make", "tokens.revoke", "api.revoke_token"),
    *("triage.save_view", "triage.delete_view", "api.save_view", "api.delete_view"),
    *(DASH, "explanations.rescore", "api.rescore"),
}
"""Each changes only what is the viewer's own, or nothing."""
SENSORS_REACH = r"/api/v1/(sensors?|push)"
LEAST_ROLES = {
    r"(/api/v1)?/(users|audit|system)\b": "admin",
    r"(/api/v1)?/destinations(?!.*(/send/|/incidents/))": "admin",
    r".*/packets": "analyst",
}
"""Stated here a second time, so that lowering one of these takes two changes."""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return make_app(tmp_path_factory.mktemp("routes"))


def requests_of(app):
    for rule in app.url_map.iter_rules():
        address = re.sub(r"<.*?>", "999", re.sub(r"<any\(['\"]?([\w-]+).*?>", r"\1", rule.rule))
        for method in sorted(rule.methods - {"HEAD", "OPTIONS"}):
            assert app.url_map.bind("").match(address, method)[0] == rule.endpoint
            yield rule.endpoint, method, address


def undeclared(app):
    return {endpoint for endpoint in app.view_functions if access.role_for(app, endpoint) not in (*ROLES, "anyone")}


def with_csrf(client):
    """So that a refusal can only be the guard's."""
    client.get("/sign-in")
    return {"X-CSRFToken": client.get_cookie("_csrf_token").value}


def outranks(role, needed):
    return needed == access.ANYONE or ROLES.index(role) >= ROLES.index(needed)


def test_every_route_declares_a_role_and_only_a_few_are_open(site):
    assert not undeclared(site)
    assert {endpoint for endpoint in site.view_functions if access.role_for(site, endpoint) == access.ANYONE} == OPEN


def test_a_route_that_declares_nothing_is_noticed_and_is_closed_even_to_admins(app):
    app.add_url_rule("/forgotten", "forgotten", lambda: "secret")
    assert undeclared(app) == {"forgotten"}
    assert signed_in(app, "admin").get("/forgotten").status_code == 403


def test_a_viewer_can_change_only_what_is_their_own(site):
    writes = {endpoint for endpoint, method, _ in requests_of(site) if method != "GET"}
    assert {endpoint for endpoint in writes if access.role_for(site, endpoint) == access.VIEWER} == VIEWERS_POST


@pytest.mark.parametrize(("pattern", "least"), LEAST_ROLES.items())
def test_secrets_and_payloads_need_more_than_a_viewer(site, pattern, least):
    roles = {access.role_for(site, name) for name, _, address in requests_of(site) if re.match(pattern, address)}
    assert roles and roles <= set(ROLES[ROLES.index(least) :])


def test_a_stranger_gets_nothing_from_any_closed_route(site):
    client = site.test_client()
    headers = with_csrf(client)
    for endpoint, method, address in requests_of(site):
        if endpoint not in OPEN:
            for each in {"GET": ("GET", "HEAD")}.get(method, (method, "OPTIONS")):
                assert client.open(address, method=each, headers=headers).status_code == 401, (each, address)
    assert client.get("/triage").location.startswith("/sign-in")


@pytest.mark.parametrize("role", ROLES)
def test_a_role_is_refused_exactly_the_routes_above_it(site, role):
    client = signed_in(site, role)
    headers = with_csrf(client)
    for endpoint, method, address in sorted(requests_of(site), key=lambda each: each[0] == "accounts.sign_out"):
        # Dash raises on a request that names no callback or package. Callbacks have their own test.
        if not address.startswith((DASH, "/dash/_dash-component-suites")):
            status = client.open(address, method=method, headers=headers).status_code
            refused = not outranks(role, access.role_for(site, endpoint))
            assert (status == 403, status == 401, status >= 500 and status != 503) == (refused, False, False), address


@pytest.mark.parametrize("role", [*ROLES, "sensor"])
def test_a_token_reaches_its_own_roles_part_of_the_api_and_no_page(site, role):
    with site.app_context():
        owner = users.add_user(f"owner of {role}", None, "admin")
        _, secret = tokens.issue(tokens.TokenOptions(name="test", role=role), owner)
    client, headers = site.test_client(), {"Authorization": f"Bearer {secret}", "X-CSRFToken": ""}
    for endpoint, method, address in requests_of(site):
        if endpoint in OPEN:
            continue
        status = client.open(address, method=method, headers=headers).status_code
        if not address.startswith(access.API):
            assert status == 401, address
        elif role == "sensor":
            for_sensors = getattr(site.view_functions[endpoint], "for_sensors", False)
            assert (status != 403) == for_sensors, address
            assert not for_sensors or re.match(SENSORS_REACH, address), address
        else:
            assert (status in (401, 403)) != outranks(role, access.role_for(site, endpoint)), address


def test_no_write_is_accepted_without_the_csrf_token(site):
    client = signed_in(site, "admin", "forgetful")
    for _, method, address in requests_of(site):
        if method != "GET":
            answer = client.open(address, method=method, headers={})
            assert (answer.status_code, "CSRF" in answer.text) == (400, True), address


@pytest.mark.parametrize("role", [None, *ROLES])
def test_every_dash_callback_runs_for_each_role_and_for_no_stranger(site, role, monkeypatch):
    client = signed_in(site, role, f"dash {role}") if role else site.test_client()
    headers, callbacks, ran = with_csrf(client), site.extensions["dash"].callback_map, []
    for output, callback in callbacks.items():
        # What a callback draws needs data, and has tests of its own.
        monkeypatch.setitem(callback, "callback", lambda *_, output=output, **__: ran.append(output) or "{}")
        outputs = [
            dict(zip(("id", "property"), part.split("."), strict=True)) for part in re.findall(r"[^.]+\.[^.]+", output)
        ]
        body = {"output": output, "outputs": outputs if output.startswith("..") else outputs[0], "changedPropIds": []}
        body |= {kind: [each | {"value": None} for each in callback[kind]] for kind in ("inputs", "state")}
        assert client.post(DASH, json=body, headers=headers).status_code == (200 if role else 401), output
    assert len(callbacks) > 5
    assert ran == (list(callbacks) if role else [])
