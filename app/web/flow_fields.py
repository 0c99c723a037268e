from typing import Any

from ml.flows import table
from ml.flows.dialects import describe


def field_sections(fields: dict[str, Any]) -> dict[str, list[tuple[table.Column, Any]]]:
    """A flow's fields with their descriptions, as `flows/fields.html` shows them."""
    from ml.flows.host_context import CONTEXT

    def described(names: Any) -> list[tuple[table.Column, Any]]:
        return [(CONTEXT.get(name) or describe(name), fields[name]) for name in names if name in fields]

    return {
        "Flow": described(table.COMMON),
        "What the hosts were doing": described(CONTEXT),
        "The source's own columns": described(filter(table.dialect_of, fields)),
    }
