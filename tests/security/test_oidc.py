import base64
import json
import select
import socket

import pytest
from joserfc import jwt
from joserfc.jwk import RSAKey

from app.accounts import users
from app.accounts.settings import SignInSettings
from app.store.database import db
from ml.errors import InputError
from tests.integrations.site import Api
from tests.security.provider import CLIENT, SECRET, Provider
from tests.serving import make_app, service, signed_in


@pytest.fixture(scope="module")
def provider():
    started = service(Provider)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"ISSUER": started.url, "CLIENT_ID": CLIENT, "CLIENT_SECRET": SECRET}.items():
            patch.setenv(f"FLOWGLASS_OIDC_{name}", value)
        patch.setenv("no_proxy", "127.0.0.1")
        yield started


@pytest.fixture(scope="module")
def app(provider, tmp_path_factory):
    app = make_app(tmp_path_factory.mktemp("oidc"))
    signed_in(app, "admin", "ada")
    return app


@pytest.fixture
def by_groups(app, monkeypatch):
    monkeypatch.setenv("FLOWGLASS_OIDC_ADMINS", "leads")
    monkeypatch.setenv("FLOWGLASS_OIDC_VIEWERS", "staff, soc")
    monkeypatch.setitem(app.extensions, "sign-in", SignInSettings())


def way_back(client, subject, **claims):
    """The address to which the provider returns this browser."""
    return service(Provider).sign_in(client.get("/sign-in/oidc?next=/jobs").location, subject, **claims)


@pytest.fixture
def arrive(app):
    def arrive(subject, **claims):
        client = app.test_client()
        return client, client.get(way_back(client, subject, **claims))

    return arrive


def inside(client, address="/account"):
    return client.get(address).status_code == 200


def test_a_newcomer_waits_for_an_admin_and_is_then_known_by_subject_alone(app, arrive):
    client, answer = arrive("1", preferred_username="Grace", groups=["admin"])
    assert ("Ask an admin" in answer.text, inside(client)) == (True, False)
    with app.app_context():
        users.change_user(users.named("grace"), users.UserChange(enabled=True), "ada")
    client, answer = arrive("1", preferred_username="renamed")
    assert answer.location == "/jobs"
    assert ("grace" in client.get("/account").text, inside(client, "/users")) == (True, False)
    assert not inside(arrive("2", preferred_username="grace")[0])


def test_a_local_account_is_never_taken_over_and_a_providers_user_gets_no_password(app, arrive, by_groups):
    client, _ = arrive("3", preferred_username="ADA", email="ada", email_verified=True, groups=["staff"])
    assert ("ada-2" in client.get("/account").text, inside(client, "/users")) == (True, False)
    assert app.test_client().post("/sign-in", data={"name": "ada-2", "password": ""}).status_code == 401
    with app.app_context(), pytest.raises(InputError, match="identity provider"):
        users.set_password(users.named("ada-2"), "a long password", "ada")


def test_roles_follow_groups_and_no_group_means_no_entry(app, arrive, by_groups):
    assert "no role" in arrive("4", groups="ringleads")[1].text
    first, _ = arrive("4", groups=["soc", "leads"])
    assert inside(first, "/users")
    assert (inside(arrive("4", userinfo={"groups": ["soc"]})[0]), inside(first, "/users")) == (True, False)
    script = Api(app, "viewer", "4")
    assert (inside(arrive("4", groups=[])[0]), inside(first)) == (False, False)
    assert script.answer("GET", "/me").status_code == 401
    with app.app_context():
        users.named("4").enabled = False
        db.session.commit()
    assert not inside(arrive("4", groups=["leads"])[0])


@pytest.mark.parametrize("marker", ["_claim_names", "hasgroups"])
def test_groups_that_the_provider_left_out_take_nothing_away_and_are_not_fetched(app, arrive, by_groups, marker):
    first, _ = arrive(marker, preferred_username=marker, groups=["leads"])
    script = Api(app, "admin", marker)
    with socket.create_server(("127.0.0.1", 0)) as elsewhere:
        source = {"endpoint": f"http://127.0.0.1:{elsewhere.getsockname()[1]}/getMemberObjects"}
        pointer = {"_claim_names": {"groups": "src1"}, "_claim_sources": {"src1": source}}
        client, answer = arrive(marker, **({"hasgroups": True} if marker == "hasgroups" else pointer))
        assert select.select([elsewhere], [], [], 0)[0] == []
    assert ("left out your groups" in answer.text, inside(client)) == (True, False)
    assert inside(first, "/users") and script("GET", "/me")["acting_as"] == "admin"


@pytest.mark.parametrize(
    "fault",
    [{"iss": "https://other.example"}, {"aud": "other", "azp": CLIENT}, {"nonce": "old"}, {"exp": 1}, "forged", "bare"],
    ids=str,
)
def test_a_token_that_is_not_the_providers_word_to_us_is_refused(
    app, provider, arrive, by_groups, fault, monkeypatch, caplog
):
    """A real provider makes no such token, so its answer is altered on the way."""
    assert inside(arrive("5", groups=["leads"])[0])
    fetch, tokens = app.extensions["oidc"].fetch_access_token, {}

    def fetch_altered(**options):
        tokens.update(fetch(**options))
        claims = jwt.decode(tokens["id_token"], provider.key).claims | (fault if isinstance(fault, dict) else {})
        key = RSAKey.generate_key() if fault == "forged" else provider.key
        signed = jwt.encode({"alg": "RS256", "kid": "one"}, claims, key)
        if fault == "bare":
            header = base64.urlsafe_b64encode(json.dumps({"alg": "none", "kid": "one"}).encode()).decode()
            signed = f"{header.rstrip('=')}.{signed.split('.')[1]}."
        return tokens | {"id_token": signed}

    monkeypatch.setattr(app.extensions["oidc"], "fetch_access_token", fetch_altered)
    client, answer = arrive("5", groups=["leads"])
    assert (answer.status_code, inside(client)) == (400, False)
    assert "Single sign-on failed" in caplog.text
    assert not [secret for secret in (SECRET, tokens["access_token"]) if secret in caplog.text + answer.text]


def test_the_way_back_works_once_and_only_in_the_browser_that_left(app, by_groups):
    own, other = app.test_client(), app.test_client()
    address, others = (way_back(client, "6", groups=["staff"]) for client in (own, other))
    assert other.get(address).status_code == 400
    stolen_code = way_back(app.test_client(), "6", groups=["staff"]).partition("&")[0] + "&" + others.partition("&")[2]
    assert other.get(stolen_code).status_code == 400
    assert [own.get(address).status_code for _ in range(2)] == [302, 400]


def test_a_provider_elsewhere_must_use_https_and_the_refusal_keeps_the_secret(provider, monkeypatch):
    monkeypatch.setenv("FLOWGLASS_OIDC_ISSUER", "http://localhost.example")
    with pytest.raises(InputError, match="https") as refusal:
        SignInSettings()
    assert SECRET not in str(refusal.value)
