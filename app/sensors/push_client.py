"""Where a spool's batches go: to a server over HTTP, or straight into this install."""

import io
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol
from urllib.parse import urlsplit

from app.sensors.positions import LogPosition
from app.sensors.stats import SensorStats
from ml.errors import InputError

if TYPE_CHECKING:
    from flask import Flask

_FINAL = (400, 413, 422)
_PATIENCE = (5, 120)
_USER = "flowglass sensor"


class ServerUnavailable(Exception):
    """The server cannot take the batch now; sending it again later may work."""


class PushClient(Protocol):
    """Where batches are pushed. Methods raise `ServerUnavailable`, or InputError for a permanent refusal."""

    def push(self, name: str, body: bytes) -> None: ...

    def report(self, name: str, figures: SensorStats) -> None: ...

    def position(self, name: str) -> LogPosition: ...


class HttpPushClient:
    def __init__(self, url: str, token: str) -> None:
        import requests

        try:
            parts = urlsplit(url)
            self.host, self.port = parts.hostname or "", parts.port or {"http": 80, "https": 443}[parts.scheme]
            if not self.host or parts.username or parts.query or parts.scheme not in ("http", "https"):
                raise ValueError
        except (ValueError, KeyError):
            raise InputError("--url must be the server's address, such as https://flowglass.example.org.") from None
        if not (token.isascii() and token.isprintable()):
            raise InputError("The token must be one line, as the server gave it.")
        self._base, self._session = f"{url.rstrip('/')}/api/v1/sensors", requests.Session()
        self._session.auth = lambda request: request.headers.update(Authorization=f"Bearer {token}") or request
        self.refused_token: str | None = None
        """The server's reason, if it refused the token at the last request."""

    def push(self, name: str, body: bytes) -> None:
        self._send("POST", f"{name}/flows", data=body, headers={"Content-Type": "application/octet-stream"})

    def report(self, name: str, figures: SensorStats) -> None:
        self._send("PUT", f"{name}/health", json=figures.model_dump(mode="json"))

    def position(self, name: str) -> LogPosition:
        return LogPosition.model_validate_json(self._send("GET", f"{name}/position") or "{}")

    def _send(self, method: str, path: str, **content: Any) -> bytes:
        import requests

        try:
            answer = self._session.request(
                method, f"{self._base}/{path}", timeout=_PATIENCE, allow_redirects=False, **content
            )
        except requests.RequestException as error:
            raise ServerUnavailable(f"{type(error).__name__} at {self.host}:{self.port}.") from error
        # A proxy's own page is neither an acknowledgement nor a final refusal.
        ours = answer.headers.get("Content-Type", "").startswith("application/json")
        if answer.status_code == 204 or (ours and answer.status_code < 300):
            self.refused_token = None
            return answer.content
        if ours and (method, answer.status_code) == ("GET", 404):  # A sensor may be newer than its server.
            return b""
        sentence = f"It answered {answer.status_code}: {answer.text[:300] if ours else answer.reason!r}".strip()
        self.refused_token = sentence if ours and answer.status_code in (401, 403) else None
        raise (InputError if ours and answer.status_code in _FINAL else ServerUnavailable)(sentence)


class LocalPushClient:
    def __init__(self, app: "Flask") -> None:
        self._app = app

    def push(self, name: str, body: bytes) -> None:
        from app.sensors.pushes import accept_push

        self._call(accept_push, name, io.BytesIO(body), _USER)

    def report(self, name: str, figures: SensorStats) -> None:
        from app.sensors.pushes import accept_figures

        self._call(accept_figures, name, figures, _USER)

    def position(self, name: str) -> LogPosition:
        from app.sensors.pushes import position_of

        return self._call(position_of, name)

    def _call(self, accept: Callable[..., Any], *arguments: Any) -> Any:
        from sqlalchemy.exc import DBAPIError
        from werkzeug.exceptions import RequestEntityTooLarge, ServiceUnavailable

        try:
            with self._app.app_context():
                return accept(*arguments)
        except RequestEntityTooLarge as error:
            raise InputError(error.description) from error
        except (DBAPIError, ServiceUnavailable, OSError) as error:
            raise ServerUnavailable(str(getattr(error, "orig", error))) from error
