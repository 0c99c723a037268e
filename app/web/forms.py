"""Reading what a browser sends: forms, page numbers, addresses and uploaded files."""

import errno
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import numpy as np
from flask import g, request
from flask_sqlalchemy.pagination import Pagination
from jinja2.filters import do_filesizeformat
from pydantic import BaseModel, ValidationError

from app.option_fields import fields_of, first_problem
from app.store.database import settings
from ml.errors import InputError
from ml.runtime.atomic_files import atomic_write

Options = TypeVar("Options", bound=BaseModel)
PAGE_SIZE = 50
LONGEST_NAME = 200


def options_from_form(model: type[Options], prefix: str = "", **given: Any) -> Options:
    """Validate the posted form against an options model. An empty field takes its default."""
    for field in (fields := fields_of(model)):
        values = [value.strip() for value in request.form.getlist(prefix + field.name)]
        if not values or field.name in given:
            continue
        if field.kind == "array":
            given[field.name] = [line.strip() for value in values for line in value.splitlines() if line.strip()]
        elif values[-1]:
            given[field.name] = values[-1]
    try:
        return model.model_validate(given)
    except ValidationError as error:
        # The page marks this field if it shows the form again.
        g.wrong_field = prefix + "".join(map(str, error.errors()[0]["loc"][:1]))
        titles = {
            field.name: re.sub("^[A-Z](?=[a-z])", lambda first: first[0].lower(), field.title) for field in fields
        }
        raise InputError(first_problem(error, titles)) from error


def options_from_query(model: type[Options]) -> Options:
    """Validate the query string against an options model. An empty value takes its default."""
    return validated(model, {name: value for name, value in request.args.items() if value})


def validated(model: type[Options], values: dict[str, Any]) -> Options:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise InputError(first_problem(error)) from error


def name_from_form() -> str:
    return checked_name(request.form["name"])


def checked_name(given: str) -> str:
    name = " ".join(given.split())
    if not name or len(name) > LONGEST_NAME:
        raise InputError(f"A name must have from 1 to {LONGEST_NAME} characters.")
    return name


def local_url(url: str) -> str:
    """The path and query of an address, so that a redirect to it cannot leave this site."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return "/"
    return "/" + parts.path.lstrip("/\\") + f"?{parts.query}" * bool(parts.query)


def file_name(given: str) -> str:
    """An uploaded file's name, made safe to store and still recognisable in messages."""
    name = re.sub(r"[\x00-\x1f/\\]", "_", given).lstrip(".")
    return name.encode(errors="replace")[-LONGEST_NAME:].decode(errors="ignore").lstrip(".") or "upload"


def admit_upload() -> None:
    """Lift the limit on forms for an upload, before the CSRF check opens the body. `receive` has its own limit."""
    if request.method == "PUT" and request.mimetype == "application/octet-stream":
        # Werkzeug refuses a body that reaches the limit, and not only one that passes it.
        request.max_content_length = (request.content_length or 0) + 1


def receive(path: Path, most_bytes: int) -> None:
    """Stream the request's body to a file, which appears only if all of it came."""
    length, most_bytes = request.content_length or 0, min(most_bytes, settings().most_upload_bytes)
    if "Transfer-Encoding" in request.headers:
        raise InputError("An upload must state its length.")
    if length > most_bytes:
        sizes = f"has {do_filesizeformat(length)}, and the upload limit leaves room for {do_filesizeformat(most_bytes)}"
        raise InputError(f"{path.name} {sizes}.")
    if length > shutil.disk_usage(path.parent).free:
        raise OSError(errno.ENOSPC, "No space left on device")
    with atomic_write(path) as scratch, scratch.open("wb") as file:
        # A client that goes away is a short upload. Any other OSError is the disk's, and is answered with 503.
        with suppress(ConnectionError, TimeoutError):
            shutil.copyfileobj(request.stream, file, 1 << 20)
        if file.tell() != length:
            raise InputError(f"The upload of {path.name} was cut off; try again.")


class RowPages(Pagination):
    """The requested page of an array of row numbers."""

    def __init__(self, rows: Sequence[int] | np.ndarray, size: int = PAGE_SIZE) -> None:
        super().__init__(per_page=size, error_out=False, rows=rows)

    def _query_items(self) -> list[int]:
        return [int(row) for row in self._query_args["rows"][self._query_offset : self._query_offset + self.per_page]]

    def _query_count(self) -> int:
        return len(self._query_args["rows"])
