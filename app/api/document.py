"""The OpenAPI document."""

import json
import re
from functools import cache
from typing import Any

from flask_openapi3 import Info, OpenAPI

from app.api.blueprint import blueprint
from app.api.routing import Bytes
from app.api.schemas import Error
from app.exports.records import PRODUCT, VERSION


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
    schemas = described.api_doc["components"]["schemas"]
    for operation in (operation for path in described.api_doc["paths"].values() for operation in path.values()):
        bodies = operation.get("requestBody", {}).get("content", {})
        if file := bodies.get(Bytes.mimetypes[0]):
            file["schema"]["format"] = "binary"
        if not operation["x-sensors"]:
            _close(schemas, bodies)
    for schema in schemas.values():
        for field in schema.get("properties", {}).values():
            _place_choices(field)
    # The prefix only tells a schema's class from the table of the same name, so clients are not shown it.
    return json.loads(re.sub(r'(?<=["/])Api(?=[A-Z])', "", json.dumps(described.api_doc)))


def _close(schemas: dict[str, Any], part: Any) -> None:
    """Say of every model that `part` refers to that it takes no other fields."""
    for name in re.findall(r'"#/components/schemas/([^"]+)"', json.dumps(part)):
        if "properties" in schemas[name]:
            schemas[name]["additionalProperties"] = False
        _close(schemas, schemas[name])


def _place_choices(field: dict[str, Any]) -> None:
    """Options models list a registry's names on the field itself, where they would rule out null and every list."""
    inner = field.get("items") or field.get("anyOf", [None])[0]
    if inner and "enum" in field:
        inner["enum"] = field.pop("enum")
