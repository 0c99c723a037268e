"""An OpenID Connect provider on loopback. It demands PKCE and the client's secret, and can be told to misbehave."""

import base64
import hashlib
import secrets
import threading
import time
from contextlib import contextmanager
from urllib.parse import urlencode

from flask import Flask, redirect, request
from joserfc import jwt
from joserfc.jwk import ECKey
from werkzeug.serving import make_server

CLIENT, SECRET = "flowglass", "the-clients-secret"


class Provider:
    def __init__(self):
        self.url = ""
        self.published = self.key = ECKey.generate_key(parameters={"kid": "one"})
        self.claims, self.profile = {}, {}
        """What the next ID token and the next answer about the user will say."""
        self._codes = {}

    def discovery(self):
        endpoints = {f"{name}_endpoint": f"{self.url}/{name}" for name in ("authorization", "token", "userinfo")}
        signing = {"jwks_uri": f"{self.url}/keys", "id_token_signing_alg_values_supported": ["ES256", "none"]}
        return {"issuer": self.url, **endpoints, **signing}

    def keys(self):
        return {"keys": [self.published.as_dict(private=False)]}

    def authorization(self):
        code, asked = secrets.token_hex(), request.args
        self._codes[code] = asked
        return redirect(f"{asked['redirect_uri']}?{urlencode({'code': code, 'state': asked['state']})}")

    def token(self):
        asked, given = self._codes.pop(request.form["code"], {}), request.authorization
        proof = base64.urlsafe_b64encode(hashlib.sha256(request.form["code_verifier"].encode()).digest()).rstrip(b"=")
        if (asked.get("code_challenge"), given.username, given.password) != (proof.decode(), CLIENT, SECRET):
            return {"error": "invalid_grant"}, 400
        now = int(time.time())
        claims = {"iss": self.url, "aud": CLIENT, "iat": now, "exp": now + 60, "nonce": asked["nonce"]} | self.claims
        signed = jwt.encode({"alg": "ES256", "kid": "one"}, claims, self.key or self.published)
        if self.key is None:
            header = base64.urlsafe_b64encode(b'{"alg":"none","kid":"one"} ').decode()
            signed = f"{header}.{signed.split('.')[1]}."
        return {"access_token": "the-access-token", "token_type": "Bearer", "id_token": signed}

    def userinfo(self):
        return {"sub": self.claims["sub"]} | self.profile

    @contextmanager
    def running(self):
        app = Flask("provider")
        app.get("/.well-known/openid-configuration")(self.discovery)
        for view in (self.keys, self.authorization, self.token, self.userinfo):
            app.route(f"/{view.__name__}", methods=["GET", "POST"])(view)
        server = make_server("127.0.0.1", 0, app)
        self.url = f"http://127.0.0.1:{server.port}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield self
        finally:
            server.shutdown()
