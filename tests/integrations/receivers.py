"""Receivers on loopback: a webhook's, a mail server, and a real rsyslog."""

import email.policy
import json
import shutil
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import pytest
from aiosmtpd.controller import Controller

from tests.serving import eventually
from tests.setups import free_ports


class Received(NamedTuple):
    path: str
    headers: dict
    body: bytes


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(received := Received(self.path, dict(self.headers), body))
        status = self.server.answer(received)
        status, words = status if isinstance(status, tuple) else (status, b"")
        if status < 300:
            self.server.taken.append(received)
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", str(len(words)))
        self.end_headers()
        self.wfile.write(words)

    do_GET = do_POST

    def log_message(self, *_):
        pass


class Hook(ThreadingHTTPServer):
    def __init__(self, certificate=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.requests, self.taken, self.answer = [], [], lambda _: 200
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.server_port}"
        if certificate:
            certificate.configure_cert(context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
            self.socket = context.wrap_socket(self.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,)).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def told(self):
        """The activity and family of each ECS message that it took."""
        about = [json.loads(each.body)["flowglass"] for each in self.taken]
        return [(each["activity"], each.get("family")) for each in about]


class MailServer:
    """Refuses the recipient `nobody`, and gives `answer` to each mail."""

    def __init__(self, **options):
        self.mails, self.answer, (self.port,) = [], "250 OK", free_ports(1)
        self._controller = Controller(
            self, hostname="127.0.0.1", port=self.port, server_hostname="mail.test", **options
        )

    def __enter__(self):
        self._controller.start()
        return self

    def __exit__(self, *_):
        self._controller.stop()

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("nobody@"):
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        if self.answer.startswith("250"):
            mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
            self.mails.append((sorted(envelope.rcpt_tos), mail))
        return self.answer


class Rsyslog:
    """Writes each message's input, priority, program and text as a line."""

    def __init__(self, folder, authority):
        self.program = shutil.which("rsyslogd") or shutil.which("rsyslogd", path="/usr/sbin")
        if not self.program:
            pytest.skip("rsyslog is not installed")
        self.folder, self.ports = folder, dict(zip(("udp", "tcp", "tls"), free_ports(3), strict=True))
        certificate = authority.issue_cert("127.0.0.1")
        authority.cert_pem.write_to_path(folder / "authority.pem")
        certificate.cert_chain_pems[0].write_to_path(folder / "certificate.pem")
        certificate.private_key_pem.write_to_path(folder / "key.pem")
        (folder / "received").touch()
        (folder / "parsed").touch()
        (folder / "rsyslog.conf").write_text(f"""
            global(workDirectory="{folder}" net.enableDNS="off" defaultNetstreamDriverCAFile="{folder}/authority.pem"
                defaultNetstreamDriverCertFile="{folder}/certificate.pem"
                defaultNetstreamDriverKeyFile="{folder}/key.pem")
            module(load="imudp")
            module(load="imptcp")
            module(load="imtcp" streamDriver.name="gtls" streamDriver.mode="1" streamDriver.authMode="anon")
            template(name="line" type="string" string="%inputname% %pri-text% %app-name% %msg%\\n")
            module(load="mmnormalize")
            template(name="fields" type="string" string="%$!cef%\\n")
            ruleset(name="keep") {{
                action(type="omfile" file="{folder}/received" template="line")
                action(type="mmnormalize" rule=["rule=:%cef:cef%"])
                if $parsesuccess == "OK" then action(type="omfile" file="{folder}/parsed" template="fields")
            }}
            input(type="imudp" name="udp" address="127.0.0.1" port="{self.ports["udp"]}" ruleset="keep")
            input(type="imptcp" name="tcp" address="127.0.0.1" port="{self.ports["tcp"]}" ruleset="keep")
            input(type="imtcp" name="tls" address="127.0.0.1" port="{self.ports["tls"]}" ruleset="keep")
            action(type="omfile" file="{folder}/own")
        """)

    @contextmanager
    def running(self):
        process = subprocess.Popen([self.program, "-n", "-f", self.folder / "rsyslog.conf", "-i", "NONE"])
        try:
            eventually(lambda: self._listens("tcp") and self._listens("tls"), 30)
            yield
        finally:
            process.terminate()
            process.wait(30)

    def received(self, transport):
        lines = (line.split(" ", 3) for line in (self.folder / "received").read_text().split("\n")[:-1])
        return [rest for name, *rest in lines if name == transport]

    def parsed_as_cef(self):
        return [json.loads(line) for line in (self.folder / "parsed").read_text().split("\n")[:-1]]

    def _listens(self, transport):
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", self.ports[transport]))
