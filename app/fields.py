"""An options model's fields, in the terms that forms and flags need."""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ValidationError


@dataclass(frozen=True)
class Field:
    name: str
    title: str
    description: str
    kind: str
    """A JSON Schema type."""
    choices: list[str]
    default: Any
    least: float | None
    most: float | None


def fields_of(model: type[BaseModel]) -> list[Field]:
    fields = []
    for name, schema in model.model_json_schema()["properties"].items():
        # An optional field is "any of" its own type and null.
        schema = schema | schema.get("anyOf", [{}])[0]
        fields.append(
            Field(
                name,
                model.model_fields[name].title or name,
                schema.get("description", ""),
                schema.get("type", "object"),
                schema.get("enum") or schema.get("items", {}).get("enum", []),
                model.model_fields[name].get_default(call_default_factory=True),
                schema.get("minimum", schema.get("exclusiveMinimum")),
                schema.get("maximum", schema.get("exclusiveMaximum")),
            )
        )
    return fields


def first_problem(error: ValidationError) -> str:
    """A validation error as one sentence."""
    problem = error.errors()[0]
    place = " ".join(str(part).replace("_", " ") for part in problem["loc"]) or "the options"
    message = problem["msg"].removeprefix("Value error, ").rstrip(".")
    return f"Check {place}: {message[0].lower()}{message[1:]}."
