import pytest
import requests
from joserfc.jwk import ECKey

from app.accounts import users
from app.accounts.settings import SignInSettings
from app.store.database import db
from ml.errors import InputError
from tests.integrations.site import Api
from tests.security.provider import CLIENT, SECRET, Provider
from tests.serving import make_app, signed_in


@pytest.fixture(scope="module")
def provider():
    with Provider().running() as started, pytest.MonkeyPatch.context() as patch:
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


def way_back(client):
    """The address to which the provider returns this browser."""
    return requests.get(client.get("/sign-in/oidc?next=/jobs").location, allow_redirects=False).headers["Location"]


@pytest.fixture
def arrive(app, provider):
    def arrive(subject, **claims):
        provider.claims, client = {"sub": subject, **claims}, app.test_client()
        return client, client.get(way_back(client))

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
        users.set_password(users.named("ada-2"), "a long password")


def test_roles_follow_groups_and_no_group_means_no_entry(app, provider, arrive, by_groups, monkeypatch):
    assert "no role" in arrive("4", groups="ringleads")[1].text
    first, _ = arrive("4", groups=["soc", "leads"])
    assert inside(first, "/users")
    monkeypatch.setattr(provider, "profile", {"groups": ["soc"]})
    assert (inside(arrive("4")[0]), inside(first, "/users")) == (True, False)
    script = Api(app, "viewer", "4")
    assert (inside(arrive("4", groups=[])[0]), inside(first)) == (False, False)
    assert script.answer("GET", "/me").status_code == 401
    with app.app_context():
        users.named("4").enabled = False
        db.session.commit()
    assert not inside(arrive("4", groups=["leads"])[0])


@pytest.mark.parametrize(
    "fault",
    [{"iss": "https://other.example"}, {"aud": "other", "azp": CLIENT}, {"nonce": "old"}, {"exp": 1}, "forged", "bare"],
    ids=str,
)
def test_a_token_that_is_not_the_providers_word_to_us_is_refused(
    provider, arrive, by_groups, fault, monkeypatch, caplog
):
    if isinstance(fault, str):
        monkeypatch.setattr(provider, "key", ECKey.generate_key() if fault == "forged" else None)
    client, answer = arrive("5", groups=["leads"], **({} if isinstance(fault, str) else fault))
    assert (answer.status_code, inside(client)) == (400, False)
    assert "Single sign-on failed" in caplog.text
    assert not [secret for secret in (SECRET, "the-access-token") if secret in caplog.text + answer.text]


def test_the_way_back_works_once_and_only_in_the_browser_that_left(app, provider, by_groups):
    provider.claims = {"sub": "6", "groups": ["staff"]}
    own, other = app.test_client(), app.test_client()
    address, others = way_back(own), way_back(other)
    assert other.get(address).status_code == 400
    stolen_code = way_back(app.test_client()).partition("&")[0] + "&" + others.partition("&")[2]
    assert other.get(stolen_code).status_code == 400
    assert [own.get(address).status_code for _ in range(2)] == [302, 400]


def test_a_provider_elsewhere_must_use_https_and_the_refusal_keeps_the_secret(provider, monkeypatch):
    monkeypatch.setenv("FLOWGLASS_OIDC_ISSUER", "http://localhost.example")
    with pytest.raises(InputError, match="https") as refusal:
        SignInSettings()
    assert SECRET not in str(refusal.value)
