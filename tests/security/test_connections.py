"""Slow and stalled clients of real servers on loopback, directly and through the manual's nginx example."""

import re
import socket
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
import requests
import trustme

from tests.integrations.site import token_for
from tests.serving import PASSWORD, eventually, make_app, running, serving, signed_in
from tests.setups import Absent, Service, program

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs" / "deployment.md").read_text()
FORM = b"POST /sign-in HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/x-www-form-urlencoded\r\n"
STALLS = {
    "nothing": b"",
    "half the headers": b"GET /healthz HTTP/1.1\r\nHost: loc",
    "half a body": FORM + b"Content-Length: 900\r\n\r\nname=",
    "half a chunk": FORM + b"Transfer-Encoding: chunked\r\n\r\n90\r\nname=",
    "a body that nobody reads": b"PUT /nowhere HTTP/1.1\r\nHost: localhost\r\nContent-Length: 900\r\n\r\n",
    "no hanging up": b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n",
    "an answer that is not read": b"GET /static/plotly/plotly-cartesian.min.js HTTP/1.1\r\nHost: localhost\r\n\r\n",
}
IMPATIENT = """
from app.server import gunicorn_worker

gunicorn_worker.FIRST_WAIT_SECONDS = 1


def app(environ, start_response):
    length = str(len(environ["wsgi.input"].read())).encode()
    start_response("200 OK", [("Content-Length", str(len(length)))])
    return [length]
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """`flowglass serve`, with the variables that the manual gives for a proxy."""
    data = tmp_path_factory.mktemp("connections") / "data"
    signed_in(app := make_app(data), "admin", "ada")
    with ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            for variable in re.search(r"^(FLOWGLASS_HTTPS=.*) flowglass serve$", MANUAL, re.MULTILINE)[1].split():
                patch.setenv(*variable.split("="))
            server = stack.enter_context(serving(data, "--no-worker"))
        assert requests.get(f"{server.url}/healthz", timeout=120).ok
        yield SimpleNamespace(url=server.url, port=urlsplit(server.url).port, token=token_for(app, "admin", "ada"))


@pytest.fixture(scope="module")
def impatient(tmp_path_factory):
    """The port of the same worker, with a first wait of one second, one slot and room for 20 connections."""
    folder = tmp_path_factory.mktemp("impatient")
    (folder / "counting.py").write_text(IMPATIENT)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--no-control-socket -k app.server.gunicorn_worker.WebWorker --worker-connections 20 -b 127.0.0.1:{port}"
    with running(sys.executable, "-m", "gunicorn", *options.split(), "counting:app", PYTHONPATH=f"{ROOT}:{folder}"):
        eventually(lambda: listens(port))
        assert requests.get(f"http://127.0.0.1:{port}", timeout=120).ok
        yield port


def listens(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


@pytest.fixture
def connect():
    with ExitStack() as stack:

        def connect(port, sent):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", port), timeout=15))
            connection.sendall(sent)
            return connection

        yield connect


def upload_of(length):
    return f"PUT / HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n".encode()


def whole_answer(connection):
    with connection.makefile("rb") as stream:
        return stream.read()


def test_others_are_served_while_hundreds_of_connections_stall_in_every_way(site, connect):
    for name, sent in STALLS.items():
        for _ in range(20 if name == "an answer that is not read" else 60):
            connect(site.port, sent)
    assert requests.get(f"{site.url}/healthz", timeout=15).json() == {"status": "ok"}
    script = requests.get(f"{site.url}/static/plotly/plotly-cartesian.min.js", timeout=15)
    assert len(script.content) == int(script.headers["Content-Length"]) > 1 << 20


def test_a_body_that_was_cut_off_is_not_carried_out(site, connect):
    head = f"PUT /api/v1/me/display HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {site.token}\r\n"
    body = 'Content-Type: application/json\r\nContent-Length: 99\r\n\r\n{"theme": "dark"}'
    connection = connect(site.port, (head + body).encode())
    connection.shutdown(socket.SHUT_WR)
    assert whole_answer(connection).startswith(b"HTTP/1.1 400")


def test_a_read_times_out_even_if_a_byte_comes_now_and_then(impatient, connect):
    stalled = [connect(impatient, STALLS[name]) for name in ("nothing", "half the headers", "half a body")]
    dripping = connect(impatient, b"GET / HTTP/1.1\r\nX: ")
    with pytest.raises(ConnectionError):
        for _ in range(100):
            dripping.sendall(b"x")
            time.sleep(0.1)
    assert [whole_answer(connection)[:12] for connection in stalled] == [b"HTTP/1.1 408"] * 3


def test_a_slow_upload_outlasts_the_timeout_and_a_server_full_of_stalled_clients(impatient, connect):
    upload = connect(impatient, upload_of(12_000) + b"x" * 8000)
    # Each has sent enough to be waited for, so only making room can end it before this test does.
    stalled = [connect(impatient, upload_of(9000) + b"x" * 3000) for _ in range(60)]
    assert requests.get(f"http://127.0.0.1:{impatient}", timeout=5).text == "0"
    for _ in range(2):
        time.sleep(1.1)
        upload.sendall(b"x" * 2000)
    assert whole_answer(upload).endswith(b"\r\n\r\n12000")
    assert whole_answer(stalled[0]).startswith(b"HTTP/1.1 408")


class Nginx(Service):
    """The manual's `server` block, with this test's ports and certificate."""

    def __init__(self, folder, upstream):
        super().__init__(folder)
        authority = trustme.CA()
        authority.cert_pem.write_to_path(folder / "authority.pem")
        certificate = authority.issue_cert("127.0.0.1")
        certificate.cert_chain_pems[0].write_to_path(folder / "soc.pem")
        certificate.private_key_pem.write_to_path(folder / "soc.key")
        block = re.search(r"```nginx\n(.*?)```", MANUAL, re.DOTALL)[1]
        for old, new in {":8050": f":{upstream}", " 443": f" 127.0.0.1:{self.port}", "/etc/ssl": str(folder)}.items():
            block = block.replace(old, new)
        paths = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        (folder / "conf").write_text(
            f"daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {paths} {block} }}"
        )
        self.command = [program("nginx", "/usr/sbin"), "-p", folder, "-c", "conf", "-e", "stderr"]

    def answers(self):
        return listens(self.port)


@pytest.fixture
def nginx(site, tmp_path):
    try:
        proxy = Nginx(tmp_path, site.port)
    except Absent as absent:
        pytest.skip(str(absent))
    proxy.start()
    yield proxy
    proxy.stop()


class FromAnotherAddress(requests.adapters.HTTPAdapter):
    def init_poolmanager(self, *arguments, **options):
        super().init_poolmanager(*arguments, source_address=("127.0.0.9", 0), **options)


def test_the_manuals_nginx_example_carries_sessions_addresses_links_and_large_uploads(nginx):
    url, browser = f"https://127.0.0.1:{nginx.port}", requests.Session()
    browser.mount("https://", FromAnotherAddress())
    browser.trust_env, browser.verify = False, str(nginx.folder / "authority.pem")
    browser.headers.update({"Host": "soc.example.org", "X-Forwarded-For": "203.0.113.1"})

    def send(method, path, **options):
        headers = {"X-CSRFToken": browser.cookies.get("_csrf_token")} | options.pop("headers", {})
        return browser.request(method, url + path, headers=headers, allow_redirects=False, timeout=60, **options)

    assert "Strict-Transport-Security" in send("GET", "/sign-in").headers
    assert send("POST", "/sign-in", data={"name": "ada", "password": PASSWORD}).status_code == 302
    assert send("GET", "/account").ok and all(cookie.secure for cookie in browser.cookies)
    assert send("GET", "/api/v1/audit").json()["items"][0]["subject"] == "from 127.0.0.9"
    assert send("GET", "/account", headers={"Host": "other.example.org"}).status_code == 400

    user = send("POST", "/api/v1/users", json={"name": "bob", "password": PASSWORD}).json()["id"]
    assert "https://soc.example.org/reset/" in send("POST", f"/users/{user}/reset").text

    dataset = send("POST", "/api/v1/datasets", json={"name": "Monday"}).json()["id"]
    raw = {"Content-Type": "application/octet-stream"}
    assert send("PUT", f"/api/v1/datasets/{dataset}/files?name=a.csv", data=b"x" * (20 << 20), headers=raw).ok
