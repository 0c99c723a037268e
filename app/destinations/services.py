"""The chat, mail and paging services that Apprise may be asked for. It is imported only when one is used."""

import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from app.destinations import addresses, webhook
from app.destinations.messages import Message, SenderRefused, Undelivered
from app.exports.records import PRODUCT
from app.store.encryption import decrypted
from app.store.tables.destinations import Destination
from ml.errors import InputError


@dataclass(frozen=True)
class Service:
    title: str
    plugin: str
    """Its module among Apprise's plugins, and its class."""
    schemes: tuple[str, ...]
    options: str
    """What its URL's query may set. Apprise has others that read files, fetch URLs or switch off TLS checks."""
    example: str
    has_host: bool = False
    """Whether its URL's host is a machine. In the others a token stands there."""
    line_break: str = "\n"

    def parsed(self, url: str) -> tuple[Any, dict[str, Any] | None]:
        # Apprise logs URLs and tokens.
        logging.getLogger("apprise").disabled = True
        module, name = self.plugin.split(":")
        plugin = getattr(import_module(f"apprise.plugins.{module}"), name)
        if url.startswith("https://"):
            return plugin, plugin.parse_native_url(url)
        return plugin, plugin.parse_url(url) if url.partition("://")[0] in self.schemes else None


@dataclass(frozen=True)
class AppriseKind:
    """A kind of destination whose messages people read."""

    TITLE: str
    longest: int
    """The characters that a message may have at each of its services."""
    services: tuple[Service, ...]

    def load(self, url: str) -> tuple[Service, Any]:
        """The service that a URL names, and Apprise's plugin for it. No error quotes the URL, which is a secret."""
        from apprise import AppriseAsset

        for service in self.services if re.fullmatch("[!-~]+", url) else ():
            try:
                plugin, settings = service.parsed(url)
                if not settings:
                    continue
                given = {name for group in ("qsd", "qsd+", "qsd-", "qsd:") for name in settings.get(group, ())}
                if not given <= set(allowed := service.options.split()):
                    raise InputError(f"A URL for {service.title} may have only these options: {', '.join(allowed)}.")
                asset = AppriseAsset(app_id=PRODUCT, image_url_mask="", image_url_logo="", image_path_mask="")
                return service, plugin(**settings, asset=asset)
            except InputError:
                raise
            except Exception:
                # Each plugin has its own ways to fail on a malformed URL.
                raise InputError(f"A URL for {service.title} must look like {service.example}.") from None
        examples = "; ".join(f"{each.example} for {each.title}" for each in self.services)
        raise InputError(f"The URL must look like {examples}.")

    def check(self, address: str) -> None:
        service, plugin = self.load(address)
        if host := _host(service, plugin):
            addresses.checked_url(f"https://{host}", ("https",), service.example)
        if self is MAIL:
            if plugin.invalid_targets or not plugin.targets:
                raise InputError("One of the recipients is not a mail address.")
            if plugin.password and plugin.secure_mode == "insecure":
                raise InputError("A password is sent only over TLS, so use mailtos://.")

    def public_part(self, address: str) -> str:
        service, plugin = self.load(address)
        return f"{service.title} at {host}" if (host := _host(service, plugin)) else service.title

    def shown(self, destination: Destination) -> str:
        return destination.address

    def send(self, destination: Destination, messages: Iterable[Message]) -> Iterator[Message]:
        from app.destinations import apprise_http, mail

        if (url := decrypted(destination.encrypted_path)) is None:
            raise Undelivered(webhook.missing_secrets(destination))
        try:
            service, plugin = self.load(url)
        except InputError as error:
            raise SenderRefused(str(error)) from None
        for message in messages:
            if self is MAIL:
                mail.send(plugin, message, destination.authority)
            else:
                text = message.text.replace("\n", service.line_break)
                apprise_http.send(plugin, message, text, destination.authority, url.partition("://")[2])
            yield message


def _host(service: Service, plugin: Any) -> str:
    # The "host" of an ntfy URL in cloud mode is its topic, which is a secret.
    if not service.has_host or getattr(plugin, "mode", "") == "cloud":
        return ""
    return (getattr(plugin, "smtp_host", "") or plugin.host) + f":{plugin.port}" * bool(plugin.port)


CHAT = AppriseKind(
    "Chat",
    1_900,
    (
        Service("Slack", "slack:NotifySlack", ("slack",), "mode to", "https://hooks.slack.com/services/…"),
        Service(
            "Teams",
            "workflows:NotifyWorkflows",
            ("workflow", "workflows"),
            "api-version sp sv sig pa route tenantid",
            "https://….powerplatform.com/…/workflows/…",
            has_host=True,
            line_break="\n\n",
        ),
        Service("Discord", "discord:NotifyDiscord", ("discord",), "thread", "https://discord.com/api/webhooks/…"),
        Service(
            "Google Chat",
            "google_chat:NotifyGoogleChat",
            ("gchat",),
            "key token thread",
            "https://chat.googleapis.com/v1/spaces/…",
        ),
        Service("Mattermost", "mattermost:NotifyMattermost", ("mmost", "mmosts"), "channel", "mmosts://HOST/KEY", True),
    ),
)
MAIL = AppriseKind(
    "Mail",
    10_000,
    (
        Service(
            "Mail",
            "email.base:NotifyEmail",
            ("mailto", "mailtos"),
            "from to cc bcc reply name smtp mode user pass",
            "mailtos://USER:PASSWORD@HOST?from=ADDRESS&to=ADDRESS",
            has_host=True,
        ),
    ),
)
PAGER = AppriseKind(
    "Pager",
    1_000,
    (
        Service(
            "PagerDuty",
            "pagerduty:NotifyPagerDuty",
            ("pagerduty",),
            "region group class",
            "pagerduty://INTEGRATION_KEY@API_KEY",
        ),
        Service("Pushover", "pushover:NotifyPushover", ("pover",), "priority sound", "pover://USER_KEY@TOKEN"),
        Service("ntfy", "ntfy:NotifyNtfy", ("ntfy", "ntfys"), "priority token mode", "ntfys://HOST/TOPIC", True),
    ),
)
