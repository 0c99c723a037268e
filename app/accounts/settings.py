"""Settings for reaching the server and signing in."""

import re
import socket
from typing import Annotated, Any, Self

from flask import current_app
from pydantic import BeforeValidator, Field, IPvAnyNetwork, SecretStr, field_validator, model_validator
from pydantic_settings import NoDecode

from app.settings import SettingsGroup


def commas(value: Any) -> Any:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


CommaList = Annotated[list[str], NoDecode, BeforeValidator(commas)]


class ProxySettings(SettingsGroup):
    """How browsers reach this server."""

    hosts: CommaList = Field(default=[])
    """The names that it answers to. One that starts with a dot includes its subdomains."""
    proxies: Annotated[list[IPvAnyNetwork], NoDecode, BeforeValidator(commas)] = Field(default=[])
    """The addresses or networks whose X-Forwarded-For and X-Forwarded-Host are believed."""

    @field_validator("hosts")
    @classmethod
    def _names(cls, hosts: list[str]) -> list[str]:
        if not all(re.fullmatch(r"[A-Za-z0-9._-]+", host) for host in hosts):
            raise ValueError("it must list names such as soc.example.org, with no scheme, port or wildcard")
        return [host.lower().removesuffix(".") for host in hosts]

    @property
    def own_names(self) -> list[str]:
        return self.hosts or [socket.gethostname().lower()]


class SignInSettings(SettingsGroup):
    session_hours: float = Field(default=24, gt=0, le=24 * 365)
    oidc_issuer: str = ""
    oidc_client_id: str = ""
    oidc_client_secret: SecretStr = SecretStr("")
    oidc_scopes: str = Field(default="openid profile email", pattern=r"\bopenid\b")
    oidc_groups_claim: str = "groups"
    oidc_admins: CommaList = Field(default=[])
    oidc_analysts: CommaList = Field(default=[])
    oidc_viewers: CommaList = Field(default=[])

    @field_validator("oidc_issuer")
    @classmethod
    def _encrypted(cls, issuer: str) -> str:
        if not re.match(r"$|https://[^/]|http://(localhost|127\.0\.0\.1)(:\d+)?(/|$)", issuer):
            raise ValueError("it must be an https:// address")
        return issuer

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if bool(self.oidc_issuer) != bool(self.oidc_client_id):
            raise ValueError("set both FLOWGLASS_OIDC_ISSUER and FLOWGLASS_OIDC_CLIENT_ID, or neither")
        return self

    @property
    def groups(self) -> dict[str, list[str]]:
        """The provider's groups for each role that has some, highest role first."""
        named = {"admin": self.oidc_admins, "analyst": self.oidc_analysts, "viewer": self.oidc_viewers}
        return {role: groups for role, groups in named.items() if groups}


def sign_in_settings() -> SignInSettings:
    return current_app.extensions["sign-in"]
