"""Makes Apprise's HTTP requests over checked connections.

Apprise takes no session or transport, follows redirects, and reports only that it failed. So the name `requests` in
each plugin that is used is bound to an object that sends as a webhook does. Other users of requests are not affected.
"""

import sys
from contextlib import closing
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partialmethod
from typing import Any
from urllib.parse import urlsplit

import requests
from apprise import NotifyFormat, NotifyType

from app.destinations import addresses, answers
from app.destinations.messages import Message, SenderRefused, Undelivered

_TYPES = {"low": NotifyType.INFO, "medium": NotifyType.WARNING, "high": NotifyType.FAILURE}


@dataclass
class _Exchange:
    authority: str
    secret: str
    failure: Exception | None = None
    """Kept here because Apprise catches what its requests raise."""
    answer: tuple[int, bytes] | None = None


_exchange: ContextVar[_Exchange] = ContextVar("exchange")


class _CheckedRequests:
    codes, RequestException = requests.codes, requests.RequestException

    def request(self, method: str, url: str, **options: Any) -> requests.Response:
        exchange, response = _exchange.get(), requests.Response()
        wanted = {name: options.get(name) for name in ("headers", "data", "json", "params", "auth")}
        prepared = requests.Request(method, url, **wanted).prepare()
        body: Any = prepared.body.encode() if isinstance(prepared.body, str) else prepared.body
        headers: Any = prepared.headers
        try:
            with closing(addresses.CheckedConnection(urlsplit(prepared.url or ""), exchange.authority)) as connection:
                exchange.answer = answers.request(connection, prepared.path_url, body or b"", headers, method.upper())
            response.status_code, response._content = exchange.answer
            if not 200 <= response.status_code < 300:
                raise answers.failure(*exchange.answer, [exchange.secret])
        except (Undelivered, OSError) as error:
            exchange.failure = error
            raise requests.RequestException from None
        return response

    get, post = partialmethod(request, "GET"), partialmethod(request, "POST")


def send(plugin: Any, message: Message, text: str, authority: str, secret: str) -> None:
    vars(sys.modules[type(plugin).__module__])["requests"] = _CheckedRequests()
    if hasattr(plugin, "dedup"):
        # PagerDuty pages once for a key, however often the message is repeated.
        plugin.dedup, plugin.source, plugin.component = message.id, plugin.app_id, "Incidents"
        plugin.action = "resolve" if message.resolves else "trigger"
    token = _exchange.set(exchange := _Exchange(authority, secret))
    try:
        sent = plugin.notify(
            body=text, title=message.title, notify_type=_TYPES[message.severity], body_format=NotifyFormat.TEXT
        )
    finally:
        _exchange.reset(token)
    if exchange.failure:
        raise exchange.failure
    if not sent:
        # Slack's API reports errors with status 200.
        raise SenderRefused(str(answers.failure(*exchange.answer, [secret])) if exchange.answer else "Check the URL.")
