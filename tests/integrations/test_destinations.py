import json
import logging
import re
import socket
import ssl
import threading
from functools import partial
from ipaddress import ip_address

import pytest
import trustme
from standardwebhooks import Webhook, WebhookVerificationError

from app.destinations import addresses, file, kinds, syslog, webhook
from app.destinations.messages import Message, Undelivered
from app.store import outbox
from app.store.database import db, now
from app.store.tables.destinations import Destination
from ml.errors import InputError
from tests.integrations import rules
from tests.integrations.receivers import Hook, Rsyslog
from tests.integrations.site import HOSTILE, drain, fill, set_destinations
from tests.serving import eventually


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


def tried(api, destination):
    return api("POST", f"/destinations/{destination['id']}/test")["failure"]


@pytest.mark.parametrize(
    "address",
    [
        *("169.254.0.1", "169.254.169.254", "fe80::1", "febf::1%eth0", "::ffff:169.254.169.254", "64:ff9b::a9fe:a9fe"),
        *("2002:a9fe:a9fe::1", "fd00:ec2::254", "fd00:ec2::254%1", "100.100.100.200", "0.0.0.0", "::", "224.0.0.1"),
    ],
)
def test_link_local_and_metadata_addresses_are_refused_however_they_are_written(address):
    assert addresses.refusal(ip_address(address))


@pytest.mark.parametrize("address", ["127.0.0.1", "::1", "10.1.2.3", "169.255.0.1", "fd12::1", "::ffff:192.0.2.1"])
def test_other_addresses_are_allowed(address):
    assert addresses.refusal(ip_address(address)) is None


@pytest.mark.parametrize(
    ("kind", "address"),
    [
        *((webhook, f"http://{host}/") for host in ("169.254.0.1", "[fe80::1]", "ada:pw@host", "", "a..b", "h:0", "[")),
        *(
            (webhook, address)
            for address in ("file:///etc/passwd", "http://h/a\r\nX: y", "http://h:99999", "http://é/")
        ),
        *((syslog, address) for address in ("udp://169.254.0.1", "http://host", "host:514")),
        *((file, name) for name in ("../flowglass", "/etc/passwd", "a/b", ".", "", "flowglass.sqlite", "a\n")),
    ],
)
def test_an_unfit_address_fails_its_check(kind, address, monkeypatch, tmp_path):
    monkeypatch.setenv("FLOWGLASS_EXPORT_DIR", str(tmp_path))
    with pytest.raises(InputError):
        kind.check(address)


def test_a_name_is_resolved_once_and_its_answer_is_checked_before_connecting(api, hook, monkeypatch):
    asked, resolve = [], socket.getaddrinfo

    def to_the_tests_server(host, *rest, **options):
        asked.append(host)
        return resolve("127.0.0.1", *rest, **options)

    destination = api.destination("webhook", f"http://soar.test:{hook.server_port}/")
    monkeypatch.setattr(socket, "getaddrinfo", to_the_tests_server)
    assert tried(api, destination) is None
    assert asked.count("soar.test") == 1 and hook.requests[0].headers["Host"] == f"soar.test:{hook.server_port}"
    monkeypatch.setattr(addresses, "refusal", lambda _: "is barred")
    assert tried(api, destination) == "soar.test leads to 127.0.0.1, which is barred."
    assert len(hook.requests) == 1


@pytest.mark.parametrize("status", [302, 307])
def test_a_redirect_is_a_failure_and_is_not_followed(api, hook, status):
    hook.answer = lambda _: status
    assert "redirects are not followed" in tried(api, api.destination("webhook", hook.url + "/first"))
    assert [each.path for each in hook.requests] == ["/first"]


def test_the_standards_own_library_accepts_the_signature_until_the_secret_is_renewed(app, api, hook):
    destination = api.destination("webhook", hook.url, format="ocsf", authorization="Splunk abc")
    fill(app)
    drain(app)
    verifier = Webhook(destination["secret"])
    assert [verifier.verify(each.body, each.headers)["class_uid"] for each in hook.taken] == [2004] * 4
    assert hook.taken[0].headers["Authorization"] == "Splunk abc"
    renewed = api("POST", f"/destinations/{destination['id']}/secret")["secret"]
    tried(api, destination)
    assert Webhook(renewed).verify(hook.taken[-1].body, hook.taken[-1].headers)
    with pytest.raises(WebhookVerificationError):
        verifier.verify(hook.taken[-1].body, hook.taken[-1].headers)


def test_a_credential_does_not_follow_a_webhook_to_another_host(api, hook):
    destination = api.destination("webhook", hook.url, authorization="Bearer abc")
    with Hook() as other:
        for receiver in (hook, other):
            api("PATCH", f"/destinations/{destination['id']}", {"address": receiver.url + "/moved"})
            tried(api, destination)
    assert "Authorization" in hook.taken[0].headers and "Authorization" not in other.taken[0].headers


def test_https_checks_the_certificates_authority_and_name(api, authority):
    trusted = authority.cert_pem.bytes().decode()
    with Hook(authority.issue_cert("127.0.0.1")) as right, Hook(authority.issue_cert("other.test")) as wrong:
        assert "not trusted" in tried(api, api.destination("webhook", right.url + "/untrusted"))
        assert "mismatch" in tried(api, api.destination("webhook", wrong.url, authority=trusted))
        assert tried(api, api.destination("webhook", right.url, authority=trusted)) is None
    assert (len(right.requests), len(wrong.requests)) == (1, 0)


def test_incidents_wait_for_a_trusted_https_receiver_and_then_arrive_signed(app, api, authority):
    with Hook(authority.issue_cert("127.0.0.1")) as secure:
        destination = api.destination("webhook", secure.url + "/hooks?key=abc", authorization="Bearer abc")
        fill(app)
        drain(app)
        assert "not trusted" in api("GET", "/destinations/1")["error"] and not secure.requests
        api("PATCH", "/destinations/1", {"authority": authority.cert_pem.bytes().decode()})
        api.change("Scan", verdict="expected")
        drain(app)
    verified = [Webhook(destination["secret"]).verify(each.body, each.headers) for each in secure.taken]
    assert [each["event"]["action"] for each in verified] == ["create"] * 4 + ["close"]
    assert {(each.path, each.headers["Authorization"]) for each in secure.taken} == {("/hooks?key=abc", "Bearer abc")}


def test_secrets_reach_no_page_answer_message_or_log_and_names_stay_text(app, ada, api, hook, caplog):
    caplog.set_level(logging.DEBUG)
    hook.answer, name = lambda _: 500, '<img src=x onerror="alert(1)">'
    form = {"name": name, "address": hook.url + "/path-s3cret?key=query-s3cret", "authorization": "header-s3cret"}
    refused = ada.post("/destinations/new/webhook", data=form | {"format": "xml"})
    secret = re.search(r"whsec_([^<\"]+)", ada.post("/destinations/new/webhook", data=form).text)[1]
    fill(app)
    drain(app)
    ada.post("/destinations/1/test")
    ada.post("/destinations/1", data={"name": name, "address": "", "authorization": "", "notices": "true"})
    pages = [ada.get(path) for path in ("/destinations/1", "/destinations", "/incidents/1", "/audit")]
    answers = [api.answer("GET", path) for path in ("/destinations", "/audit", "/incidents/export?format=ecs")]
    assert refused.status_code == 400 and {each.status_code for each in pages + answers} == {200}
    assert "answered 500" in caplog.text and "answered 500" in pages[0].text
    for text in (caplog.text, *(each.text for each in (refused, *pages, *answers)), hook.requests[0].body.decode()):
        assert "s3cret" not in text and secret not in text and api.secret not in text
    assert all("&lt;img" in page.text and "<img src=x" not in page.text for page in pages)
    tried(api, {"id": 1})
    assert hook.requests[-1].path.endswith("s3cret") and hook.requests[-1].headers["Authorization"] == "header-s3cret"


def test_a_real_rsyslog_that_was_down_gets_all_its_cef_over_udp_tcp_and_tls(app, api, authority, tmp_path):
    rsyslog = Rsyslog(tmp_path, authority)
    for transport, port in rsyslog.ports.items():
        address, trusted = f"{transport}://127.0.0.1:{port}", authority.cert_pem.bytes().decode()
        api.destination("syslog", address, format="cef", authority=trusted)
    fill(app)
    drain(app)
    states = [(each["waiting"], each["error"]) for each in api("GET", "/destinations")["items"]]
    assert states == [(4, "Connection refused.")] * 3
    with rsyslog.running():
        set_destinations(app, retry_at=None)
        drain(app)
        assert [each["error"] for each in api("GET", "/destinations")["items"]] == [None] * 3
        eventually(lambda: all(len(rsyslog.received(transport)) >= 4 for transport in rsyslog.ports), 30)
    untimed = partial(re.sub, r"rt=\d+", "")
    expected = sorted(map(untimed, api.answer("GET", "/incidents/export?format=cef").text.splitlines()))
    for transport in rsyslog.ports:
        received = rsyslog.received(transport)
        assert sorted(untimed(text) for *_, text in received) == expected
        assert [rules.cef(text)["externalId"] for *_, text in received] == ["1", "2", "3", "4"]
        assert {(priority.split(".")[0], program) for priority, program, _ in received} == {("local0", "flowglass")}


def test_a_long_note_in_any_script_reaches_rsyslog_as_one_valid_record(app, api, filled, authority, tmp_path):
    rsyslog, trusted = Rsyslog(tmp_path, authority), authority.cert_pem.bytes().decode()
    forms = {"udp": "ocsf", "tcp": "ecs", "tls": "eve"}
    for transport, port in rsyslog.ports.items():
        api.destination("syslog", f"{transport}://127.0.0.1:{port}", format=forms[transport], authority=trusted)
    api.change("Scan", action="escalate", note="ж" * 800 + "🙂" * 200)
    with rsyslog.running():
        drain(app)
        eventually(lambda: all(map(rsyslog.received, forms)), 30)
    for transport, form in forms.items():
        ((*_, text),) = rsyslog.received(transport)
        assert rules.RULES[form](text) and "\\u0436" * 400 in text


def test_rsyslogs_own_cef_parser_reads_every_field_as_it_was_meant(app, api, authority, tmp_path):
    rsyslog = Rsyslog(tmp_path, authority)
    api.destination("syslog", f"tcp://127.0.0.1:{rsyslog.ports['tcp']}", format="cef")
    fill(app)
    with rsyslog.running():
        drain(app)
        eventually(lambda: len(rsyslog.parsed_as_cef()) == 4, 30)
    for parsed, (*_, text) in zip(rsyslog.parsed_as_cef(), rsyslog.received("tcp"), strict=True):
        meant = {key: str(value) for key, value in rules.cef(text).items() if key != "dtz"}
        header = {"class": parsed["SignatureID"], "name": parsed["Name"], "severity": parsed["Severity"]}
        assert (header | parsed["Extensions"]).items() >= meant.items()


@pytest.mark.parametrize("transport", ["tcp", "tls"])
@pytest.mark.parametrize("reads", [0, 1])
def test_syslog_counts_nothing_as_sent_that_a_dying_receiver_left_unread(authority, transport, reads):
    authority.issue_cert("127.0.0.1").configure_cert(context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    with socket.create_server(("127.0.0.1", 0)) as server:

        def die():
            plain = server.accept()[0]
            with context.wrap_socket(plain, server_side=True) if transport == "tls" else plain as connection:
                for _ in range(reads):
                    connection.recv(1)

        threading.Thread(target=die).start()
        address, trusted = f"{transport}://127.0.0.1:{server.getsockname()[1]}", authority.cert_pem.bytes().decode()
        destination = Destination(kind="syslog", address=address, authority=trusted)
        with pytest.raises(Undelivered):
            next(kinds.send(destination, [Message("1", "low", "x", now())] * 2))


def test_a_line_break_in_a_csv_cell_cannot_forge_a_syslog_record():
    assert syslog._record(Message("1", "low", HOSTILE, now())).count(b"\n") == 1


def test_a_file_grows_survives_rotation_and_mends_a_torn_record(app, api, tmp_path):
    destination = api.destination("file", "alerts", format="eve")
    path = tmp_path / "data" / "exports" / "flowglass-alerts.eve.jsonl"
    assert destination["address"] == str(path)
    fill(app)
    drain(app)
    assert [rules.eve(line)["event_type"] for line in path.read_text().splitlines()] == ["alert"] * 4
    path.rename(path.with_suffix(".1"))
    path.write_text('{"torn')
    api.change("Scan", action="archive")
    drain(app)
    assert json.loads(path.read_text().splitlines()[1])["flowglass"]["activity"] == "close"


def test_files_share_one_size_and_keep_their_newest_records(app, api, tmp_path, monkeypatch):
    monkeypatch.setenv("FLOWGLASS_KEEP_EXPORT_BYTES", "8KiB")
    for name in ("one", "two"):
        api.destination("file", name, format="csv")
    (folder := tmp_path / "data" / "exports").mkdir()
    (folder / "flowglass-one.csv").write_text("other,columns\n")
    for number in range(40):
        with app.app_context():
            outbox.notify(str(number), f"Notice {number}", "x" * 200)
            db.session.commit()
        drain(app)
        assert (folder / "flowglass-one.csv").read_text().startswith("id,activity,")
    assert 4096 < sum(path.stat().st_size for path in folder.iterdir()) < 8192 + 4 * 320
    both = "".join((folder / f"flowglass-two.csv{end}").read_text() for end in (".previous", ""))
    kept = re.findall(r"Notice (\d+)", both)
    assert kept == [str(number) for number in range(40 - len(kept), 40)]


@pytest.mark.parametrize("link", ["symlink_to", "hardlink_to"])
def test_a_file_is_never_written_through_a_link(api, tmp_path, monkeypatch, link):
    monkeypatch.setenv("FLOWGLASS_EXPORT_DIR", str(tmp_path))
    (precious := tmp_path / "precious").write_text("kept")
    getattr(tmp_path / "flowglass-alerts.csv", link)(precious)
    assert "link" in tried(api, api.destination("file", "alerts", format="csv"))
    assert precious.read_text() == "kept"
