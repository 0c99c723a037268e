"""A real OpenID Connect provider on loopback: npm's oidc-provider, which demands PKCE and the client's secret."""

import json
import socket
from contextlib import suppress
from pathlib import Path
from urllib.parse import urljoin

import requests
from joserfc.jwk import RSAKey

from tests.setups import Absent, Service, program

CLIENT, SECRET, CALLBACK = "flowglass", "the-clients-secret", "http://localhost/sign-in/oidc/callback"
LIBRARY = Path(__file__).parents[2] / ".venv/oidc-provider/node_modules/oidc-provider/lib/index.js"


class Provider(Service):
    def __init__(self, folder):
        super().__init__(folder)
        if not LIBRARY.exists():
            raise Absent("oidc-provider is not installed; .ci/run shows how")
        self.url, self.key = f"http://127.0.0.1:{self.port}", RSAKey.generate_key(parameters={"kid": "one"})
        client = {"client_id": CLIENT, "client_secret": SECRET, "redirect_uris": [CALLBACK]}
        settings = {"library": str(LIBRARY), "port": self.port, "client": client, "key": self.key.as_dict(private=True)}
        (folder / "settings.json").write_text(json.dumps(settings))
        self.command = [program("node"), Path(__file__).with_suffix(".mjs")]

    def answers(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True

    def sign_in(self, address, subject, userinfo=None, **claims):
        """Follow the provider's redirects as a new browser would, and return the one that leads back to Flowglass."""
        person = {"sub": subject, "id_token": claims, "userinfo": userinfo}
        (self.folder / "person.json").write_text(json.dumps(person))
        with requests.Session() as browser:
            while address.startswith(self.url):
                address = urljoin(address, browser.get(address, allow_redirects=False).headers["Location"])
        return address
