"""The OpenAPI document, and a page that is drawn from it on the server and so needs no script."""

from collections import defaultdict
from typing import Any

from flask import Blueprint, Response, jsonify, render_template

from app.accounts.access import API, VIEWER, allow
from app.api.blueprint import FAILURES
from app.api.document import document

pages = Blueprint("reference", __name__)


@pages.get(f"{API}/openapi.json")
@allow(VIEWER)
def openapi() -> Response:
    return jsonify(document())


@pages.get("/api/docs")
@allow(VIEWER)
def index() -> str:
    subjects = defaultdict(list)
    for path, operations in document()["paths"].items():
        for method, operation in operations.items():
            subjects[operation["tags"][0]].append((method.upper(), path, operation))
    shapes = dict(sorted(document()["components"]["schemas"].items()))
    return render_template("api/reference.html", subjects=subjects, shapes=shapes, failures=FAILURES, limits=_limits)


def _limits(schema: dict[str, Any]) -> list[str]:
    words = {
        "minimum": "at least {:,.10g}",
        "exclusiveMinimum": "over {:,.10g}",
        "maximum": "at most {:,.10g}",
        "maxLength": "up to {:,} characters",
        "maxItems": "up to {:,} items",
    }
    schema = schema | schema.get("anyOf", [{}])[0]
    return [words[name].format(schema[name]) for name in words if name in schema]
