"""Saving a form without undoing what a colleague saved after the form was drawn.

A form carries the values that it was drawn from, in the field that the `shown` macro writes.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from flask import g, request
from pydantic import BaseModel, Field
from pydantic_core import to_jsonable_python

from app.web.forms import Options, name_from_form, validated
from ml.errors import InputError


class StaleError(InputError):
    """Someone else changed the same thing first."""


def shown_json(values: BaseModel | Mapping[str, Any]) -> str:
    """A refused form that is drawn again keeps its posted values, so it also keeps what they were changed from."""
    earlier = g.get("shown") or _posted_shown()
    return json.dumps(to_jsonable_python(earlier if dict(earlier).keys() == dict(values).keys() else values))


def merged(posted: Options, current: Options) -> Options:
    """`current`, with the fields that this user changed. Call it under the lock that guards the write."""
    g.shown = validated(type(current), dict(current) | _posted_shown())
    conflicts: list[str] = []
    result = _merged(g.shown, posted, current, "", conflicts)
    if conflicts:
        raise StaleError(
            f"Someone else changed {' and '.join(conflicts)} after you opened this page, so nothing was saved. "
            "Save again to replace that."
        )
    return result


class _Name(BaseModel):
    name: str = Field(title="the name")


def renamed(current: str) -> str:
    """The name that the `rename` macro's form asks for."""
    return merged(_Name(name=name_from_form()), _Name(name=current)).name


def described(before: BaseModel, after: BaseModel) -> str:
    """The differences, for the audit log."""
    return "; ".join(_differences(before, after, ""))


def _posted_shown() -> dict[str, Any]:
    try:
        return dict(json.loads(request.form.get("shown", "{}")))
    except (ValueError, TypeError, RecursionError):
        raise InputError("The form is damaged. Open the page afresh and try again.") from None


def _merged(shown: Options, posted: Options, current: Options, group: str, conflicts: list[str]) -> Options:
    changes = {}
    for name, mine in posted:
        was, stored, title = getattr(shown, name), getattr(current, name), group + _title(posted, name)
        if all(isinstance(value, BaseModel) for value in (was, mine, stored)):
            changes[name] = _merged(was, mine, stored, f"{title}: ", conflicts)
        elif mine != was:
            if stored not in (was, mine):
                conflicts.append(f"{title} to {_worded(stored)}")
                # The refusal shows the user this value. Some models are frozen, so it is set directly.
                vars(shown)[name] = stored
            changes[name] = mine
    return current.model_copy(update=changes)


def _differences(before: BaseModel, after: BaseModel, group: str) -> Iterator[str]:
    for name, new in after:
        old, title = getattr(before, name), group + _title(after, name)
        if isinstance(old, BaseModel) and isinstance(new, BaseModel):
            yield from _differences(old, new, f"{title}: ")
        elif old != new:
            yield f"{title} from {_worded(old)} to {_worded(new)}"


def _title(model: BaseModel, name: str) -> str:
    return type(model).model_fields[name].title or name.replace("_", " ")


def _worded(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list | tuple):
        value = ", ".join(map(str, value))
    return "none" if value is None or value == "" else str(value)
