"""An options model's fields, in the terms that forms and flags need."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ValidationError


@dataclass(frozen=True)
class OptionField:
    name: str
    title: str
    description: str
    kind: str
    """A JSON Schema type."""
    choices: list[str]
    default: Any
    least: float | None
    most: float | None


def fields_of(model: type[BaseModel]) -> list[OptionField]:
    fields = []
    for name, schema in model.model_json_schema()["properties"].items():
        # An optional field is "any of" its own type and null.
        schema = schema | schema.get("anyOf", [{}])[0]
        fields.append(
            OptionField(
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


def first_problem(error: ValidationError, titles: Mapping[str, str] | None = None) -> str:
    """A validation error as one sentence. A form gives the `titles` by which it shows its fields."""
    problem = error.errors()[0]
    parts = [
        f"(item {part + 1})" if isinstance(part, int) else (titles or {}).get(part, part.replace("_", " "))
        for part in problem["loc"]
    ]
    place = " ".join(parts) or "the options"
    message = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should").rstrip(".")
    message = message.partition(", unable to parse")[0]
    return f"Check {place}: {message[0].lower()}{message[1:]}."
