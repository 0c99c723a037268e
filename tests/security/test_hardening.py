"""Host and proxy headers, and what every response carries. Addresses here are only written into test requests."""

import re
import socket

import pytest
from flask import Flask, request

from app.accounts.access import ANYONE, allow
from app.server import hardening
from app.settings import Settings
from app.store.database import db
from app.store.tables import Run
from tests.serving import signed_in

HERE, ELSEWHERE, PROXY = "127.0.0.1", "192.0.2.7", "10.0.0.1"
NAMED = {"hosts": "soc.example.org, .inner.example"}


@pytest.fixture
def ask(monkeypatch):
    """Sends one request through the hardening alone, to a view that tells how it arrived."""

    def ask(variables, peer, **headers):
        for name, value in variables.items():
            monkeypatch.setenv(f"FLOWGLASS_{name.upper()}", value)
        app = Flask("bare")
        app.secret_key, app.extensions["dash"] = "key", type("NoDash", (), {"csp_hashes": list})
        hardening.install(app, Settings())
        app.get("/")(lambda: f"{request.remote_addr} {request.url}")
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        return app.test_client().get("/", headers=headers, environ_base={"REMOTE_ADDR": peer})

    return ask


@pytest.mark.parametrize(
    ("variables", "peer", "host", "answered"),
    [
        *(({}, HERE, host, True) for host in ("127.0.0.1:8050", "[::1]:8050", "LocalHost.", socket.gethostname())),
        *(({}, HERE, host, False) for host in ("rebound.example", "127.0.0.1.example", "localhost.example", "a@b")),
        ({}, "::ffff:127.0.0.1", "rebound.example:8050", False),
        *(({}, ELSEWHERE, host, True) for host in ("192.0.2.1:8050", socket.gethostname())),
        ({}, ELSEWHERE, "soc.example.org:8050", False),
        ({"https": "true"}, HERE, "soc.example.org", False),
        *((NAMED, HERE, host, True) for host in ("SOC.example.org:443", "a.inner.example", "localhost", "10.1.1.1")),
        *((NAMED, ELSEWHERE, host, False) for host in ("a.soc.example.org", "xinner.example")),
        (NAMED | {"https": "true"}, HERE, "other.example", False),
    ],
)
def test_which_names_are_answered(ask, variables, peer, host, answered):
    answer = ask(variables, peer, Host=host)
    assert (answer.status_code, "FLOWGLASS_HOSTS" in answer.text) == ((200, False) if answered else (400, True))


def test_a_rebound_page_cannot_talk_its_way_in_through_a_trusted_proxys_address(ask):
    forged = {"X_Forwarded_Host": "localhost", "X_Forwarded_For": ELSEWHERE}
    assert ask({"proxies": HERE}, HERE, Host="rebound.example", **forged).status_code == 400
    assert ask(NAMED, HERE, X_Forwarded_Host="other.example").status_code == 400


@pytest.mark.parametrize(
    ("variables", "peer", "chain", "seen"),
    [
        ({}, HERE, ELSEWHERE, f"{HERE} http://localhost/"),
        ({"proxies": "10.0.0.0/24"}, ELSEWHERE, "203.0.113.1", f"{ELSEWHERE} http://localhost/"),
        ({"proxies": "10.0.0.0/24"}, PROXY, f"203.0.113.1, {ELSEWHERE}, 10.0.0.2", f"{ELSEWHERE} http://soc.example/"),
        ({"proxies": PROXY, "https": "true"}, PROXY, "<b>", f"{PROXY} https://soc.example/"),
    ],
)
def test_forwarded_headers_count_only_from_listed_proxies(ask, variables, peer, chain, seen):
    forwarded = {"X_Forwarded_For": chain, "X_Forwarded_Host": "soc.example", "X_Forwarded_Proto": "https"}
    answer = ask(variables | {"hosts": "soc.example"}, peer, **forwarded)
    assert answer.text == seen


def test_a_view_sees_head_as_get_and_so_never_as_its_form(app):
    seen = []
    app.route("/form", methods=["GET", "POST"])(allow(ANYONE)(lambda: seen.append(request.method) or "page"))
    assert (app.test_client().head("/form", headers={}).data, seen) == (b"", ["GET"])


def test_behind_https_cookies_and_browsers_are_held_to_it(ask):
    answer = ask({"https": "true"}, HERE)
    assert "Strict-Transport-Security" in answer.headers
    assert [" Secure" in cookie for cookie in answer.headers.getlist("Set-Cookie")] == [True, True]


def test_a_browser_may_keep_every_script_and_style_whatever_its_cookies(app):
    client = signed_in(app, "admin")
    with app.app_context():
        db.session.add(Run(kind="scoring", name="empty"))
        db.session.commit()
    addresses = re.findall(r'"(/(?:static|bootstrap|dash)/[^"]+[.](?:js|css)[^"]*)"', client.get("/").text)
    assert len(addresses) > 15
    for answer in map(client.get, addresses):
        assert (answer.cache_control.max_age, "Cookie" in answer.vary) == (365 * 86_400, False), answer.request.url
        assert "Set-Cookie" not in answer.headers
    assert client.get("/static/flowglass.css?v=another").cache_control.no_cache


def test_the_whole_app_is_behind_these_checks(app):
    client = signed_in(app, "admin")
    for address in ("/", "/healthz", "/dash/_dash-layout", "/api/v1/users", "/static/icon.svg", "/nowhere"):
        refused, answer = client.get(address, headers={"Host": "rebound.example"}), client.get(address)
        assert (refused.status_code, "FLOWGLASS_HOSTS" in refused.text) == (400, True), address
        policy = dict(part.strip().split(" ", 1) for part in answer.headers["Content-Security-Policy"].split(";"))
        assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
        assert all(source.startswith(("'self'", "'sha256-")) for source in policy["script-src"].split())
        assert bool(answer.cache_control.no_store) != address.startswith("/static")
    token = {"X-CSRFToken": client.get_cookie("_csrf_token").value}
    for site, status in (("same-site", 403), ("cross-site", 403), ("same-origin", 302)):
        assert client.post("/account/display", headers=token | {"Sec-Fetch-Site": site}).status_code == status
