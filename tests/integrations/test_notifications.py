import json
import logging
import re
import socket
import ssl
import subprocess
import sys
from datetime import timedelta
from urllib.parse import unquote_plus

import pytest
import trustme
from aiosmtpd.smtp import AuthResult

from app.destinations import addresses, delivery, digests, services
from app.exports.records import Notice
from app.store import outbox
from app.store.database import db, now
from app.store.tables import Incident
from ml.errors import InputError
from tests.integrations.receivers import Hook, MailServer
from tests.integrations.site import drain, fill, set_destinations, turn
from tests.triage.stock import Live, assessed, attack

MARKUP = "<!channel> @everyone <at>ada</at> [pay](https://evil.example/x) www.evil.example *bold* `code`\r\n# Bcc: x"
SLACK = "https://hooks.slack.com/services/T1/B2/s3cret"
TEAMS = (
    "https://site.environment.api.powerplatform.com:443/powerautomate/automations/direct/workflows/abc"
    "/triggers/manual/paths/invoke?api-version=1&sp=%2Ftriggers%2Fmanual%2Frun&sv=1.0&sig=s3cret"
)
SERVICES = [
    ("chat", SLACK, "hooks.slack.com/services/T1/B2/s3cret"),
    ("chat", TEAMS, TEAMS.removeprefix("https://").replace(":443", "")),
    ("chat", "https://discord.com/api/webhooks/123/s3cret", "discord.com/api/webhooks/123/s3cret"),
    (
        "chat",
        "https://chat.googleapis.com/v1/spaces/AA/messages?key=k&token=s3cret",
        "chat.googleapis.com/v1/spaces/AA/messages?token=s3cret&key=k",
    ),
    ("chat", "mmosts://chat.test/s3cret", "chat.test/hooks/s3cret"),
    ("pager", "pagerduty://s3cret@key", "events.pagerduty.com/v2/enqueue"),
    ("pager", "pover://user@s3cret", "api.pushover.net/1/messages.json"),
    ("pager", "ntfys://ntfy.test/s3cret", "ntfy.test/"),
]


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture
def at_once(monkeypatch):
    monkeypatch.setattr(delivery, "GATHER", timedelta(0))
    monkeypatch.setattr(delivery, "BETWEEN_DIGESTS", timedelta(0))


@pytest.fixture
def vendor(api, authority, monkeypatch):
    """A receiver on loopback to which every name leads, with a certificate for the services' names."""
    resolve = socket.getaddrinfo
    with Hook(authority.issue_cert(*(place.partition("/")[0] for *_, place in SERVICES))) as hook:

        def to_the_receiver(host, port, *rest, **options):
            return resolve("127.0.0.1", hook.server_port if port == 443 else port, *rest, **options)

        monkeypatch.setattr(socket, "getaddrinfo", to_the_receiver)
        hook.answer = lambda _: (200, b"ok")
        hook.add = lambda kind, url: api.destination(kind, url, authority=authority.cert_pem.bytes().decode())
        yield hook


def tried(api, number=1):
    return api("POST", f"/destinations/{number}/test")["failure"]


def in_slack(vendor):
    return [json.loads(each.body)["attachments"][0] for each in vendor.taken]


def test_each_service_is_reached_with_inert_text_and_its_secret_shows_nowhere(app, ada, api, vendor, at_once, caplog):
    caplog.set_level(logging.DEBUG)
    fill(app)
    for kind, url, _ in SERVICES:
        vendor.add(kind, url)
    api.change("Scan", action="escalate", note=MARKUP)
    drain(app)
    assert sorted(each.headers["Host"] + each.path for each in vendor.taken) == sorted(each[2] for each in SERVICES)
    for each in vendor.taken:
        text = unquote_plus(each.body.decode()).replace("\\\\", "")
        assert "escalated" in text and "www[.]evil[.]example" in text
        assert not re.search(r"<!|@everyone|<at>|\]\(|evil\.example|\*bold|`|\\n#", text)
    assert [(each["sent"], each["error"]) for each in api("GET", "/destinations")["items"]] == [(1, None)] * 8
    shown = [ada.get(path) for path in ("/destinations", "/destinations/1", "/destinations/8", "/audit")]
    assert all(each.status_code == 200 and "s3cret" not in each.text for each in shown)
    assert "s3cret" not in caplog.text + api.answer("GET", "/destinations").text


def test_a_burst_is_one_digest_and_the_next_message_waits_a_minute(app, api, vendor, monkeypatch):
    monkeypatch.setenv("FLOWGLASS_SITE_URL", "https://flowglass.test/")
    vendor.add("chat", SLACK)
    fill(app)
    assert not turn(app)
    monkeypatch.setattr(delivery, "GATHER", timedelta(0))
    drain(app)
    (digest,) = in_slack(vendor)
    assert digest["title"].startswith("Flowglass: 4 incidents (")
    assert sorted(re.findall(r"(?m)^Case \d, incident (\d)", digest["text"])) == ["1", "2", "3", "4"]
    assert digest["text"].endswith("\nhttps://flowglass.test/cases")
    api.change("Scan", verdict="expected")
    assert not turn(app)
    set_destinations(app, last_sent=now() - timedelta(minutes=1))
    drain(app)
    assert ", closed" in in_slack(vendor)[1]["title"] and "Verdict: expected" in in_slack(vendor)[1]["text"]


def test_people_hear_nothing_of_traffic_that_goes_on_unless_an_analyst_sends_it(app, api, vendor, at_once):
    vendor.add("chat", SLACK)
    fill(app)
    drain(app)
    with app.app_context():
        outbox.announce(Incident.id > 0, "update")
        db.session.commit()
    drain(app)
    assert (len(vendor.taken), api("GET", "/destinations/1")["waiting"]) == (1, 0)
    api("POST", "/incidents/2/deliveries", {"destination": 1})
    drain(app)
    assert [each["title"][:10] for each in in_slack(vendor)[1:]] == ["Incident 2"]


def test_a_repeated_page_keeps_its_key_and_a_closed_incident_pages_nobody(app, api, vendor, at_once):
    vendor.add("pager", "pagerduty://route@key")
    vendor.answer = lambda _: 429 if len(vendor.requests) == 1 else 202
    fill(app)
    turn(app)
    set_destinations(app, retry_at=None)
    drain(app)
    api.change("Scan", verdict="expected")
    drain(app)
    first, second = (json.loads(each.body) for each in vendor.requests)
    assert first == second and first["dedup_key"] and first["routing_key"] == "route"
    assert first["payload"]["summary"].startswith("Flowglass: 4 incidents")


def test_a_digest_leads_with_the_most_dangerous_case(app, vendor, at_once):
    vendor.add("chat", SLACK)
    live = Live(app)
    live.feed(attack("Flood", 300, "203.0.113.1"))
    live.report(assessed("10.0.0.5", technique="T1071"), assessed("10.0.0.5", key="sweep", family="host sweep"))
    drain(app)
    assert in_slack(vendor)[0]["text"].split("\n") == [
        "Case 2, incident 2 (medium): A channel from 10.0.0[.]5; and 1 more: host sweep",
        "Case 1, incident 1 (high): Flood from 203.0.113[.]1 to 10.0.0[.]9 port 80",
    ]


def test_a_page_is_resolved_when_its_last_incident_closes_and_a_reopened_one_pages_again(
    app, ada, api, vendor, at_once
):
    def after(family, **action):
        before = len(vendor.taken)
        api.change(family, **action)
        drain(app)
        return [(event["event_action"], event["dedup_key"]) for event in map(parsed, vendor.taken[before:])]

    def parsed(request):
        return json.loads(request.body)

    vendor.add("pager", "pagerduty://route@key")
    Live(app).report(assessed("10.0.0.5"), assessed("10.0.0.6", family="mining"))
    drain(app)
    digest = parsed(vendor.taken[0])["dedup_key"]
    ((_, escalation),) = after("mining", action="escalate")
    assert after("beaconing", verdict="expected") == []
    assert sorted(after("mining", verdict="true positive")) == [("resolve", digest), ("resolve", escalation)]
    assert set(parsed(vendor.taken[-1])) == {"routing_key", "event_action", "dedup_key"}
    ((action, again),) = after("beaconing", action="reopen")
    assert action == "trigger" and after("beaconing", action="archive") == [("resolve", again)]


def test_a_long_digest_fits_and_counts_what_it_leaves_out():
    notices = [Notice(str(at), "x" * 200, "", now(), "high" if at == 500 else "low") for at in range(2_000)]
    message = digests.message("id", notices, services.PAGER.longest)
    *listed, more = message.text.split("\n")
    assert len(message.title + message.text) <= 1_000 and more == f"And {2_000 - len(listed):,} more."
    assert message.severity == "high"


@pytest.mark.parametrize(
    ("text", "safe"),
    [
        ("http://203.0.113.7/a scored 0.97", "http[:]//203.0.113[.]7/a scored 0.97"),
        ("evil\u3002example \uff20all пример.рф", "evil[.]example (at)all пример[.]рф"),
        ("&#64;here a\u202eb\nc", "& #64;here a b c"),
        ("_a_ src_ip \\\\host", "\u2017a\u2017 src_ip \u29f5\\host"),
    ],
)
def test_text_is_defanged_however_it_is_spelled(text, safe):
    assert digests.plain(text) == safe


@pytest.mark.parametrize(
    ("kind", "url"),
    [
        *(
            ("chat", f"{scheme}://localhost/s3cret")
            for scheme in ("file", "dbus", "syslog", "apprise", "json", "https")
        ),
        *(("chat", f"slack://T/B/s3cret?{option}") for option in ("template=card.json", "verify=no", "+X=y", ":a=b")),
        ("chat", SLACK + "?TEMPLATE=card.json"),
        ("chat", "slack://s3cret"),
        ("chat", "pagerduty://s3cret@key"),
        ("pager", "ntfy://localhost/s3cret?attach=card.json"),
        *(("mail", f"mailtos://ada:s3cret@mail.test?{option}") for option in ("pgpprv=key", "wkd=yes", "to=ada")),
        ("mail", "mailto://ada:s3cret@mail.test"),
    ],
)
def test_other_schemes_and_options_are_refused_without_being_quoted(kind, url):
    with pytest.raises(InputError) as refusal:
        getattr(services, kind.upper()).check(url)
    assert "s3cret" not in str(refusal.value)


def test_chat_gives_the_receivers_error_follows_no_redirect_and_obeys_the_guard(api, vendor, monkeypatch):
    vendor.add("chat", SLACK)
    vendor.answer = lambda _: (410, b"channel_is_archived")
    assert tried(api) == "The receiver answered 410: “channel_is_archived”."
    vendor.answer = lambda _: (200, b'{"ok": false, "error": "not_in_channel"}')
    assert "not_in_channel" in tried(api)
    vendor.answer = lambda _: 307
    assert "redirects are not followed" in tried(api)
    api("PATCH", "/destinations/1", {"authority": ""})
    assert "not trusted" in tried(api)
    monkeypatch.setattr(addresses, "refusal", lambda _: "is barred")
    assert tried(api) == "hooks.slack.com leads to 127.0.0.1, which is barred."
    assert len(vendor.requests) == 3


def test_the_forms_add_and_change_each_kind_and_refuse_a_second(ada, api):
    urls = {"chat": SLACK, "mail": "mailto://mail.test?from=s3cret@soc.test", "pager": "ntfys://s3cret"}
    for number, (kind, url) in enumerate(urls.items(), 1):
        assert ada.get(f"/destinations/new/{kind}").status_code == 200
        assert ada.post(f"/destinations/new/{kind}", data={"name": kind, "address": url}).status_code == 302
        again = ada.post(f"/destinations/new/{kind}", data={"name": "Again", "address": url})
        assert again.status_code == 400 and "already sends" in again.text and "s3cret" not in again.text
        assert ada.post(f"/destinations/{number}", data={"name": "Renamed", "address": ""}).status_code == 302
    listed = [(each["name"], each["address"], each["format"]) for each in api("GET", "/destinations")["items"]]
    assert listed == [("Renamed", address, "text") for address in ("Slack", "Mail at mail.test:25", "ntfy")]


@pytest.mark.filterwarnings("ignore:Session.login_data", "ignore:Requiring AUTH")
@pytest.mark.parametrize("mode", ["starttls", "ssl"])
def test_mail_goes_over_checked_tls_as_one_plain_text_to_all(app, api, authority, at_once, mode):
    authority.issue_cert("127.0.0.1").configure_cert(context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    tls = {"tls_context": context} if mode == "starttls" else {"ssl_context": context, "auth_require_tls": False}
    fill(app)
    with MailServer(
        **tls, auth_required=True, authenticator=lambda *given: AuthResult(success=given[-1].password == b"s3cr@t")
    ) as server:
        query = f"from=fg@soc.test&to=a@soc.test,b@soc.test&mode={mode}"
        api.destination("mail", f"mailtos://ada:s3cr%40t@127.0.0.1:{server.port}?{query}")
        assert "not trusted" in tried(api)
        api("PATCH", "/destinations/1", {"authority": authority.cert_pem.bytes().decode()})
        api.change("Scan", action="escalate", note=MARKUP)
        drain(app)
    ((recipients, mail),) = server.mails
    assert recipients == ["a@soc.test", "b@soc.test"] and mail.get_content_type() == "text/plain"
    assert "escalated" in mail["Subject"] and f"Note: {digests.plain(MARKUP)}" in mail.get_content()


def test_a_mail_servers_refusals_are_shown_and_only_passing_ones_are_repeated(app, api, at_once, monkeypatch):
    with MailServer() as server:
        api.destination("mail", f"mailto://127.0.0.1:{server.port}?from=fg@soc.test&to=a@soc.test,nobody@soc.test")
        server.answer = "451 Try later"
        fill(app)
        turn(app)
        state = api("GET", "/destinations/1")
        assert (state["waiting"], state["error"]) == (4, "The mail server answered 451: “Try later”.")
        server.answer = "250 OK"
        set_destinations(app, retry_at=None)
        drain(app)
        state = api("GET", "/destinations/1")
        assert state["waiting"] == 0 and re.search("all but nobody@soc.test.*No such user", state["error"])
        monkeypatch.setattr(addresses, "refusal", lambda _: "is barred")
        assert "is barred" in tried(api)
    assert len(server.mails) == 1


def test_apprise_is_not_imported_at_start_up():
    program = "import sys, app.destinations.pages, app.destinations.delivery; sys.exit('apprise' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
