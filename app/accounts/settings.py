"""Settings for signing in, read from `FLOWGLASS_*` environment variables."""

import re
from typing import Annotated, Any, Self, TypeVar

from flask import current_app
from pydantic import BeforeValidator, Field, SecretStr, ValidationError, model_validator
from pydantic_settings import BaseSettings, NoDecode

from app.fields import first_problem
from ml.errors import InputError

Kind = TypeVar("Kind", bound=BaseSettings)


def commas(value: Any) -> Any:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


Groups = Annotated[list[str], NoDecode, BeforeValidator(commas)]


class SignInSettings(BaseSettings, env_prefix="FLOWGLASS_", env_ignore_empty=True):
    session_hours: float = Field(default=24, gt=0, le=24 * 365)
    oidc_issuer: str = ""
    oidc_client_id: str = ""
    oidc_client_secret: SecretStr = SecretStr("")
    oidc_scopes: str = Field(default="openid profile email", pattern=r"\bopenid\b")
    oidc_groups_claim: str = "groups"
    oidc_admins: Groups = []
    oidc_analysts: Groups = []
    oidc_viewers: Groups = []

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if bool(self.oidc_issuer) != bool(self.oidc_client_id):
            raise ValueError("set both FLOWGLASS_OIDC_ISSUER and FLOWGLASS_OIDC_CLIENT_ID, or neither")
        if not re.match(r"$|https://|http://(localhost|127\.0\.0\.1)(:\d+)?(/|$)", self.oidc_issuer):
            raise ValueError("the OIDC issuer must be an https:// address")
        return self

    @property
    def groups(self) -> dict[str, list[str]]:
        """The provider's groups for each role that has some, highest role first."""
        named = {"admin": self.oidc_admins, "analyst": self.oidc_analysts, "viewer": self.oidc_viewers}
        return {role: groups for role, groups in named.items() if groups}


def sign_in_settings() -> SignInSettings:
    return current_app.extensions["sign-in"]


def from_environment(kind: type[Kind]) -> Kind:
    try:
        return kind()
    except ValidationError as error:
        # Not chained, because pydantic's own message quotes the values, secrets included.
        raise InputError(f"A FLOWGLASS_ variable is wrong. {first_problem(error)}") from None
