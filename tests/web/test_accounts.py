import re
import stat

import pytest

from app.accounts import access
from app.accounts.users import first_admin_path
from tests.serving import PASSWORD, signed_in

OPEN = {"static", "bootstrap.static", "health", "plotly_script", "accounts.sign_in", "accounts.welcome"}


def requests_of(app):
    for rule in app.url_map.iter_rules():
        address = re.sub(r"<any\((\w+).*?>", r"\1", rule.rule)
        for method in rule.methods - {"HEAD", "OPTIONS"}:
            yield rule.endpoint, method, re.sub(r"<.*?>", "999", address)


def test_every_route_declares_a_role_and_only_a_few_are_open(app):
    roles = {endpoint: access.role_for(app, endpoint) for endpoint in app.view_functions}
    assert None not in roles.values()
    assert {endpoint for endpoint, role in roles.items() if role == access.ANYONE} == OPEN


def test_a_stranger_gets_nothing_from_any_closed_route(app):
    client = app.test_client()
    tried = [(method, address) for endpoint, method, address in requests_of(app) if endpoint not in OPEN]
    assert ("POST", "/dash/_dash-update-component") in tried
    for method, address in tried:
        answer = client.open(address, method=method)
        assert answer.status_code == 401 or answer.location.startswith("/sign-in"), address


@pytest.mark.parametrize(("role", "above"), [("viewer", {"analyst", "admin"}), ("analyst", {"admin"})])
def test_a_role_is_refused_exactly_the_routes_above_it(app, role, above):
    client = signed_in(app, role)
    for endpoint, method, address in requests_of(app):
        if endpoint != "accounts.sign_out" and not address.startswith("/dash/"):
            refused = client.open(address, method=method).status_code == 403
            assert refused == (access.role_for(app, endpoint) in above), address


def test_a_viewer_can_change_nothing_but_their_own_account(app):
    writes = {endpoint for endpoint, method, _ in requests_of(app) if method != "GET"}
    allowed = {endpoint for endpoint in writes - OPEN if access.role_for(app, endpoint) == access.VIEWER}
    assert allowed == {"accounts.sign_out", "accounts.account", "/dash/_dash-update-component"}


def test_a_route_that_declares_nothing_is_closed_even_to_admins(app):
    app.add_url_rule("/forgotten", view_func=lambda: "secret")
    assert signed_in(app, "admin").get("/forgotten").status_code == 403


@pytest.mark.parametrize("address", ["/demo", "/dash/_dash-update-component"])
def test_a_post_without_the_csrf_token_is_refused(app, address):
    answer = signed_in(app, "admin").post(address, headers={})
    assert answer.status_code == 400
    assert "CSRF" in answer.text


def test_the_printed_link_makes_one_admin(app):
    with app.app_context():
        link = first_admin_path()
    client = app.test_client()
    assert client.get("/welcome/guess").status_code == 410
    assert client.post(link, data={"name": "ada", "password": "short"}).status_code == 400
    assert client.post(link, data={"name": "Ada", "password": PASSWORD}).status_code == 302
    assert client.get("/users").status_code == 200
    assert app.test_client().post(link, data={"name": "eve", "password": PASSWORD}).status_code == 410


def test_only_the_owner_can_read_the_secret_key(app, tmp_path):
    assert stat.S_IMODE((tmp_path / "data" / "secret-key").stat().st_mode) == 0o600
    assert stat.S_IMODE((tmp_path / "data").stat().st_mode) == 0o700


@pytest.mark.parametrize(
    "target", ["https://example.org/x", "//example.org/x", "/\\example.org/x", "/\t/example.org/x"]
)
def test_signing_in_never_leads_to_another_site(app, target):
    answer = signed_in(app, "viewer").post(
        "/sign-in", query_string={"next": target}, data={"name": "viewer", "password": PASSWORD}
    )
    assert re.match(r"/\w", answer.location)


@pytest.mark.parametrize("change", [{"enabled": "on", "password": "another password"}, {}])
def test_a_new_password_or_being_disabled_ends_a_session(app, change):
    viewer, admin = signed_in(app, "viewer"), signed_in(app, "admin")
    assert viewer.get("/triage").status_code == 200
    admin.post("/users/1", data={"role": "viewer", **change})
    assert viewer.get("/triage").status_code == 302
    assert viewer.post("/sign-in", data={"name": "viewer", "password": PASSWORD}).status_code == 401
