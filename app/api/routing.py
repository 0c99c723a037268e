"""Declaring the API's routes. flask-openapi3 validates a view's `path`, `query` and `body` by their annotations."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date
from functools import partialmethod, wraps
from typing import Any, Literal

from flask import Response, request
from flask_openapi3.models import RawModel
from pydantic import BaseModel, ValidationError

from app.accounts.access import View, allow
from app.option_fields import first_problem
from ml.errors import InputError

Answered = type[BaseModel] | tuple[str, ...] | None
"""The model of a JSON answer, the media types of a file, or None for no content."""


class Bytes(RawModel):
    """As a view's `raw`, a body that is a file. The view must bound its size."""

    mimetypes = ["application/octet-stream"]  # noqa: RUF012


@dataclass(frozen=True)
class Route:
    method: str
    rule: str
    role: str
    for_sensors: bool
    answer: Answered
    status: int
    view: Callable[..., Response]


@dataclass
class Routes:
    """The routes under one heading of the docs. A view's docstring describes it there."""

    tag: str
    all: list[Route] = field(default_factory=list)

    def _add(
        self,
        method: str,
        rule: str,
        role: str,
        answer: Answered = None,
        status: int = 200,
        *,
        for_sensors: bool = False,
    ) -> Callable[[View], View]:
        def add(view: View) -> View:
            @allow(role, for_sensors=for_sensors)
            @wraps(view)
            def answering(**arguments: Any) -> Response:
                _refuse_slips(arguments.get("query"))
                if "body" in arguments:
                    # A sensor may be newer than its server, and say more than that knows of.
                    _check_strictly(arguments["body"], "ignore" if for_sensors else "forbid")
                if "raw" in arguments:
                    request.max_content_length = (request.content_length or 0) + 1
                return _response(view(**arguments), answer, status)

            self.all.append(Route(method, rule, role, for_sensors, answer, status if answer else 204, answering))
            return view

        return add

    get = partialmethod(_add, "get")
    post = partialmethod(_add, "post")
    put = partialmethod(_add, "put")
    patch = partialmethod(_add, "patch")
    delete = partialmethod(_add, "delete")


def refuse(error: ValidationError) -> None:
    if error.errors()[0]["input"] is None and not error.errors()[0]["loc"]:
        raise InputError("The body must be a JSON object, sent with Content-Type: application/json.")
    raise InputError(first_problem(error))


def _refuse_slips(query: BaseModel | None) -> None:
    """A misspelt filter that was passed over would widen a search, or a change to all that match."""
    fields = type(query).model_fields if query else {}
    for name, values in request.args.lists():
        if name not in fields:
            raise InputError(f"There is no parameter {name[:60]}; this takes {', '.join(fields) or 'none'}.")
        if len(values) > 1 and not isinstance(getattr(query, name), list):
            raise InputError(f"Give {name} once.")
        # pydantic would read 2027 as that many seconds after 1970.
        if isinstance(getattr(query, name), date) and not re.match(r"\d{4}-\d\d-", values[0]):
            raise InputError(f"Give {name} in ISO 8601, such as 2027-01-31T08:00:00Z.")


def _check_strictly(body: BaseModel, extra: Literal["ignore", "forbid"]) -> None:
    """The library reads JSON as leniently as a form, so that `true` would pass for the id 1."""
    try:
        body.model_validate_json(request.data, strict=True, extra=extra)
    except ValidationError as error:
        refuse(error)


def _response(result: Any, answer: Answered, status: int) -> Response:
    if answer is None:
        return Response(status=204)
    if isinstance(answer, tuple):
        return result
    document = answer.model_validate(result, from_attributes=True).model_dump_json()
    return Response(document + "\n", status, mimetype="application/json")
