"""What every request must pass and every response carries: checked Host and proxy headers, cookies and policies."""

import re
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from flask import Flask, Response, abort, request
from flask_wtf.csrf import generate_csrf
from werkzeug.sansio.utils import host_is_trusted

from app.accounts.settings import ProxySettings, commas
from app.server.assets import is_asset
from app.settings import Settings
from app.store.networks import address_of

HEADERS = {
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Permissions-Policy": "camera=(), geolocation=(), microphone=()",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
# Plotly and Dash write their own styles into the page. With nowhere to send anything, a style can leak nothing.
POLICY = (
    "default-src 'none'; script-src 'self' {hashes}; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
    "font-src 'self'; connect-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'self'"
)
_DIRECT_HOST = "flowglass.direct_host"
"""The Host before any forwarded header is applied: a browser on the proxy's machine can write those too."""


def install(app: Flask, settings: Settings) -> None:
    """Call this before any other request hook is added, so that nothing acts on a request that it refuses."""
    exposure = ProxySettings()
    app.config.update(
        SESSION_COOKIE_NAME="flowglass",
        SESSION_COOKIE_SAMESITE="Lax",
        SESSION_COOKIE_SECURE=settings.https,
        WTF_CSRF_TIME_LIMIT=None,
        # Its comparison of Referer with Host fails behind a proxy that rewrites Host. Sec-Fetch-Site does that job.
        WTF_CSRF_SSL_STRICT=False,
    )
    app.wsgi_app = _as_the_browser_asked(app.wsgi_app, exposure, settings)  # type: ignore[method-assign]

    @cache
    def policy() -> str:
        return POLICY.format(hashes=" ".join(app.extensions["dash"].csp_hashes()))

    @app.before_request
    def admit() -> None:
        for host in filter(None, (request.environ.get(_DIRECT_HOST), request.headers.get("Host"))):
            if not _is_own(host, exposure.own_names):
                abort(
                    400,
                    f"Flowglass does not answer to {host[:260]}. If that is its address, add the name, without a "
                    "port, to FLOWGLASS_HOSTS and restart it.",
                )
        # HEAD needs no CSRF token, so a view must never take it for its form being sent. The body is still left out.
        if request.method == "HEAD":
            request.method = "GET"
        # A page on another port or a sibling domain can read or set the cookie that holds the CSRF token.
        if request.method != "GET" and request.headers.get("Sec-Fetch-Site", "").endswith("-site"):
            abort(403, "Another site sent this request, so it was not carried out.")
        # PostgreSQL cannot compare text that holds a NUL.
        if "\0" in request.path or b"%00" in request.query_string:
            abort(400, "An address cannot hold a NUL character.")

    @app.after_request
    def protect(response: Response) -> Response:
        response.headers.update(HEADERS)
        response.headers.setdefault("Content-Security-Policy", policy())
        if not is_asset(response):
            response.cache_control.no_store = True
        if settings.https:
            response.headers["Strict-Transport-Security"] = "max-age=31536000"
        if response.mimetype == "text/html":
            # Dash sends this cookie back as the X-CSRFToken header.
            response.set_cookie("_csrf_token", generate_csrf(), samesite="Strict", secure=settings.https)
        return response


def _is_own(host: str, names: list[str]) -> bool:
    name = re.sub(r"\.?(:\d+)?$", "", host.lower(), count=1)
    # Another site can point only a name of its own at this server, never an address or localhost.
    return bool(address_of(name.strip("[]"))) or name in names or host_is_trusted(name, [".localhost", *names])


def _is_proxy(peer: str, exposure: ProxySettings) -> bool:
    address = address_of(peer)
    return address is not None and any(address in network for network in exposure.proxies)


def _as_the_browser_asked(inner: Callable[..., Any], exposure: ProxySettings, settings: Settings) -> Callable[..., Any]:
    def outer(environ: dict[str, Any], start_response: Callable[..., Any]) -> Iterable[bytes]:
        # gunicorn believes X-Forwarded-Proto from any process on this machine.
        environ["wsgi.url_scheme"] = "https" if settings.https else "http"
        # With this flag, Werkzeug would accept a truncated body as complete, and half a form would be saved.
        if environ.get("CONTENT_LENGTH"):
            environ.pop("wsgi.input_terminated", None)
        peer = environ.get("REMOTE_ADDR", "")
        environ[_DIRECT_HOST] = environ.get("HTTP_HOST", "")
        if _is_proxy(peer, exposure) and (hosts := commas(environ.get("HTTP_X_FORWARDED_HOST", ""))):
            environ["HTTP_HOST"] = hosts[-1]
        # Each proxy appends its client's address, so entries before the nearest untrusted address may be forged.
        hops = commas(environ.get("HTTP_X_FORWARDED_FOR", ""))
        while hops and _is_proxy(peer, exposure) and address_of(hops[-1]):
            peer = environ["REMOTE_ADDR"] = str(address_of(hops.pop().partition("%")[0]))
        return inner(environ, start_response)

    return outer
