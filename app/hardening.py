"""What every request must pass and every response carries: checked Host and proxy headers, cookies and policies."""

import re
import socket
from collections.abc import Callable, Iterable
from functools import cache
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Annotated, Any

from flask import Flask, Response, abort, request
from flask_wtf.csrf import generate_csrf
from pydantic import BeforeValidator, IPvAnyNetwork, StringConstraints
from pydantic_settings import BaseSettings, NoDecode
from werkzeug.sansio.utils import host_is_trusted

from app.accounts.settings import commas, from_environment
from app.settings import Settings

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
_DIRECT = "flowglass.direct"
"""The peer and Host before any forwarded header is applied: a browser on the proxy's machine can write those too."""
HostName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9._-]+$", to_lower=True)]


class Exposure(BaseSettings, env_prefix="FLOWGLASS_"):
    """How browsers reach this server."""

    hosts: Annotated[list[HostName], NoDecode, BeforeValidator(commas)] = []
    """The names that it answers to. One that starts with a dot includes its subdomains."""
    proxies: Annotated[list[IPvAnyNetwork], NoDecode, BeforeValidator(commas)] = []
    """The addresses or networks whose X-Forwarded-For and X-Forwarded-Host are believed."""

    def is_proxy(self, peer: str) -> bool:
        address = address_of(peer)
        return address is not None and any(address in network for network in self.proxies)

    def answers_to(self, host: str, peer: str, *, https: bool) -> bool:
        name = re.sub(r"\.?(:\d+)?$", "", host.lower(), count=1)
        # Another site can point only a name of its own at this server, never an address or localhost.
        if address_of(name.strip("[]")) or host_is_trusted(name, [".localhost", *self.hosts]) or name in self.hosts:
            return True
        if self.hosts:
            return False
        # That gains it nothing where cookies demand HTTPS, and a server that was opened to a network has names that
        # only its operator knows.
        client = address_of(peer)
        return https or not (client and client.is_loopback) or name == socket.gethostname().lower()


def install(app: Flask, settings: Settings) -> None:
    """Call this before any other request hook is added, so that nothing acts on a request that it refuses."""
    exposure = from_environment(Exposure)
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
        peer, first_host = request.environ.get(_DIRECT, ("", ""))
        for host in filter(None, (first_host, request.headers.get("Host"))):
            if not exposure.answers_to(host, peer, https=settings.https):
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
        if not response.cache_control.max_age and not (request.endpoint or "").endswith("static"):
            response.cache_control.no_store = True
        if settings.https:
            response.headers["Strict-Transport-Security"] = "max-age=31536000"
        if response.mimetype == "text/html":
            # Dash sends this cookie back as the X-CSRFToken header.
            response.set_cookie("_csrf_token", generate_csrf(), samesite="Strict", secure=settings.https)
        return response


def address_of(text: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _as_the_browser_asked(inner: Callable[..., Any], exposure: Exposure, settings: Settings) -> Callable[..., Any]:
    def outer(environ: dict[str, Any], start_response: Callable[..., Any]) -> Iterable[bytes]:
        # gunicorn believes X-Forwarded-Proto from any process on this machine.
        environ["wsgi.url_scheme"] = "https" if settings.https else "http"
        peer = environ.get("REMOTE_ADDR", "")
        environ[_DIRECT] = peer, environ.get("HTTP_HOST", "")
        if exposure.is_proxy(peer) and (hosts := commas(environ.get("HTTP_X_FORWARDED_HOST", ""))):
            environ["HTTP_HOST"] = hosts[-1]
        # Each proxy appends its own client, so whatever stands before the first stranger is that stranger's word.
        hops = commas(environ.get("HTTP_X_FORWARDED_FOR", ""))
        while hops and exposure.is_proxy(peer) and address_of(hops[-1]):
            peer = environ["REMOTE_ADDR"] = str(address_of(hops.pop().partition("%")[0]))
        return inner(environ, start_response)

    return outer
