"""Signing in through an OpenID Connect provider. A person is an issuer and a subject, never a name or an address."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from typing import Any

from flask import abort, current_app, url_for

from app.accounts import tokens, users
from app.accounts.sessions import client_description
from app.accounts.settings import sign_in_settings
from app.store.database import db, take_lock
from app.store.site import audit
from app.store.tables.accounts import Identity, User
from ml.errors import InputError

PROVIDER = "(identity provider)"
GROUPS_LEFT_OUT = (
    "The identity provider left out your groups, as Microsoft Entra does above 200, so your role is unknown. Your "
    "account and tokens are unchanged. Ask an admin to have it send only the groups assigned to Flowglass."
)
_log = logging.getLogger(__name__)


def leave_for_provider() -> Any:
    with _provider() as provider:
        return provider.authorize_redirect(url_for("accounts.back_from_provider", _external=True))


def returning_user() -> User:
    """The enabled user whom the provider vouches for in this request."""
    configured = sign_in_settings()
    expected = {"iss": configured.oidc_issuer, "aud": configured.oidc_client_id}
    with _provider() as provider:
        token = provider.authorize_access_token(
            claims_options={name: {"essential": True, "values": [value]} for name, value in expected.items()}
        )
        claims = token["userinfo"]
        # Some providers keep the profile and the groups out of the ID token.
        wanted = {"preferred_username", *([configured.oidc_groups_claim] if configured.groups else [])}
        if wanted - claims.keys() and "userinfo_endpoint" in provider.server_metadata:
            claims = provider.userinfo(token=token) | claims
    return _user_for(claims)


def _user_for(claims: Mapping[str, Any]) -> User:
    if users.first_admin_path():
        raise InputError("Make the first admin, with the link that Flowglass printed, before using single sign-on.")
    role, by_groups = _role_in(claims), bool(sign_in_settings().groups)
    # Letting them in with their last role would let anyone who joins enough groups keep a role that was taken away.
    if by_groups and _groups_are_left_out(claims):
        raise _refusal(_name_in(claims), GROUPS_LEFT_OUT, "left out someone's groups, so their role is unknown")
    take_lock("users")
    key = {"issuer": claims["iss"], "subject": str(claims["sub"])}
    if identity := db.session.get(Identity, key):
        user = db.session.get_one(User, identity.user_id)
    elif by_groups and not role:
        raise _refusal(_name_in(claims), "Your groups give you no role in Flowglass; ask an admin.")
    else:
        user = users.add_user(_free(_name_in(claims)), None, role or "viewer")
        user.enabled = by_groups
        db.session.add(Identity(**key, user_id=user.id))
        audit(PROVIDER, f"added a user as {user.role}" + ", disabled" * (not user.enabled), user.name)
    db.session.commit()
    if role:
        users.change_user(user, users.UserChange.model_validate({"role": role}), PROVIDER)
    elif by_groups:
        users.end_sessions(user)
        tokens.revoke_all(user, PROVIDER)
        raise _refusal(user.name, "Your groups give you no role in Flowglass; ask an admin.")
    if not user.enabled:
        raise _refusal(user.name, f"Your account, {user.name}, is not enabled. Ask an admin to enable it.")
    return user


def _role_in(claims: Mapping[str, Any]) -> str | None:
    stated = claims.get(sign_in_settings().oidc_groups_claim)
    held = stated if isinstance(stated, list) else [stated]
    return next((role for role, groups in sign_in_settings().groups.items() if any(g in held for g in groups)), None)


def _groups_are_left_out(claims: Mapping[str, Any]) -> bool:
    """Whether the provider says that the groups are elsewhere. The address that it gives for them is never fetched."""
    name = sign_in_settings().oidc_groups_claim
    elsewhere = name in (claims.get("_claim_names") or ()) or (name == "groups" and bool(claims.get("hasgroups")))
    return elsewhere and name not in claims


def _name_in(claims: Mapping[str, Any]) -> str:
    given = str(claims.get("preferred_username") or claims.get("email") or claims["sub"])
    return "".join(filter(str.isprintable, given)).casefold()[: users.LONGEST_NAME - 8].strip() or "user"


def _free(name: str) -> str:
    candidates = (f"{name}-{number}" if number > 1 else name for number in count(1))
    return next(candidate for candidate in candidates if not users.named(candidate))


def _refusal(name: str, sentence: str, action: str = "vouched for someone who may not sign in") -> InputError:
    audit(PROVIDER, action, f"{name}, {client_description()}")
    db.session.commit()
    return InputError(sentence)


@contextmanager
def _provider() -> Iterator[Any]:
    from authlib.common.errors import AuthlibBaseError
    from authlib.integrations.flask_client import OAuth
    from joserfc.errors import JoseError

    configured = sign_in_settings()
    if not configured.oidc_issuer:
        abort(404)
    if "oidc" not in current_app.extensions:
        current_app.extensions["oidc"] = OAuth(current_app).register(
            "oidc",
            client_id=configured.oidc_client_id,
            client_secret=configured.oidc_client_secret.get_secret_value() or None,
            server_metadata_url=f"{configured.oidc_issuer.rstrip('/')}/.well-known/openid-configuration",
            client_kwargs={"scope": configured.oidc_scopes, "code_challenge_method": "S256", "default_timeout": 10},
        )
    try:
        yield current_app.extensions["oidc"]
    # requests raises kinds of OSError, and an answer that lacks a field raises KeyError.
    except (AuthlibBaseError, JoseError, OSError, KeyError, ValueError) as error:
        _log.warning("Single sign-on failed: %.300r", error)
        cause = "gave no usable answer" if isinstance(error, OSError) else "did not confirm who you are"
        raise InputError(
            f"Single sign-on failed: the identity provider {cause}. "
            "Try again, or ask an admin, who will find the reason in the server's output."
        ) from error
