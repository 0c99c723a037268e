"""All the routes as one blueprint, and the OpenAPI document that describes them."""

import json
import re
from functools import cache
from importlib import import_module
from typing import Any

from flask_openapi3 import APIBlueprint, Info, OpenAPI, Tag

from app.accounts.access import API
from app.api.routing import Bytes, Route, Routes
from app.api.shapes import Error
from app.exports.findings import PRODUCT, VERSION

SUBJECTS = (
    *("incidents", "suppressions", "flows", "explanations", "hosts", "overview", "sensors", "datasets", "jobs"),
    *("models", "adaptation", "learning", "studies", "destinations", "accounts"),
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


@cache
def document() -> dict[str, Any]:
    described = OpenAPI(
        __name__,
        info=Info(title=f"{PRODUCT} API", version=VERSION),
        security_schemes={"token": {"type": "http", "scheme": "bearer"}},
        validation_error_status=400,
        validation_error_model=Error,
        doc_ui=False,
    )
    described.register_api(blueprint(documented=True))
    found = described.api_doc
    operations = [operation for path in found["paths"].values() for operation in path.values()]
    _close(found["components"]["schemas"], [each.get("requestBody") for each in operations if not each["x-sensors"]])
    for operation in operations:
        if file := operation.get("requestBody", {}).get("content", {}).get(Bytes.mimetypes[0]):
            file["schema"]["format"] = "binary"
    return found


def _close(schemas: dict[str, Any], part: Any) -> None:
    """Say of every model that `part` refers to that it takes no other fields."""
    for name in re.findall(r'"#/components/schemas/([^"]+)"', json.dumps(part)):
        if "properties" in schemas[name]:
            schemas[name]["additionalProperties"] = False
        _close(schemas, schemas[name])


def _responses(route: Route) -> dict[str, Any]:
    error = {"application/json": {"schema": {"$ref": f"#/components/schemas/{Error.__name__}"}}}
    failures = {status: {"description": meaning, "content": error} for status, meaning in FAILURES.items()}
    files = isinstance(route.answer, tuple) and {"content": {media_type: {} for media_type in route.answer}}
    return {str(route.status): files or route.answer, **failures}
