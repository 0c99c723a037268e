"""All the routes as one blueprint."""

from importlib import import_module
from typing import Any

from flask_openapi3 import APIBlueprint, Tag

from app.accounts.access import API
from app.api.routing import Route, Routes
from app.api.schemas import Error

SUBJECTS = (
    *("incidents", "cases", "suppressions", "flows", "explanations", "hosts", "hunting", "overview", "sensors"),
    *("datasets", "jobs", "models", "adaptation", "studies", "threat_lists", "destinations", "accounts"),
)
"""The modules of this package that have `routes`, in the order of the docs."""
FAILURES = {
    "400": "The request cannot be used as it is.",
    "401": "The token is missing, unknown, expired or revoked.",
    "403": "The token's role is too low.",
    "404": "There is no such record.",
    "409": "Someone else changed it first, or it is done already.",
    "413": "The body is too large.",
    "503": "The database or the store is away, or pushed flows are backing up. Try again later.",
}


def blueprint(*, documented: bool = False) -> APIBlueprint:
    """Describing every model takes a while, so the blueprint that serves is made without."""
    api = APIBlueprint("api", __name__, url_prefix=API, doc_ui=documented, abp_security=[{"token": []}])
    for subject in SUBJECTS:
        routes: Routes = import_module(f"app.api.{subject}").routes
        for route in routes.all:
            getattr(api, route.method)(
                route.rule,
                tags=[Tag(name=routes.tag)],
                operation_id=route.view.__name__,
                responses=_responses(route),
                openapi_extensions={"x-role": route.role, "x-sensors": route.for_sensors},
            )(route.view)
    return api


def _responses(route: Route) -> dict[str, Any]:
    error = {"application/json": {"schema": {"$ref": f"#/components/schemas/{Error.__name__}"}}}
    failures = {status: {"description": meaning, "content": error} for status, meaning in FAILURES.items()}
    files: Any = isinstance(route.answer, tuple) and {"content": {media_type: {} for media_type in route.answer}}
    return {str(route.status): files or route.answer, **failures}
