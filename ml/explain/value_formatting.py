"""Formats values with their units for display."""

import math
from typing import Any

_SECONDS = {"s": 1.0, "ms": 1e-3, "µs": 1e-6}


def format_value(value: Any) -> str:
    """A value for people: whole numbers in full, others to four digits."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "missing"
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if abs(value) >= 1000 and abs(value) < 1e15 else f"{value:.4g}"


def format_with_unit(value: Any, unit: str) -> str:
    """A value with its unit. A time takes the largest unit that keeps it above one."""
    if value is None or isinstance(value, str) or math.isnan(value):
        return format_value(value)
    if unit in _SECONDS and value:
        seconds = value * _SECONDS[unit]
        unit = next((name for name, length in _SECONDS.items() if abs(seconds) >= length), "µs")
        value = seconds / _SECONDS[unit]
    if value == 1 and unit in ("bytes", "packets", "flows"):
        unit = unit.removesuffix("s")
    return f"{format_value(value)} {unit}".rstrip()


def format_range(low: float, high: float, unit: str) -> str:
    """A range, with its unit once unless its ends take different ones."""
    if low == high:
        return format_with_unit(low, unit)
    start = format_with_unit(low, unit) if unit in _SECONDS and low else format_value(low)
    return f"{start} to {format_with_unit(high, unit)}"
