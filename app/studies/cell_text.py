"""How a result's figures read, on a page and in every export."""

from decimal import Decimal

from app.web import formatting
from ml.studies.result import Cell, CellFormat, Estimate


def cell_parts(cell: Cell, form: CellFormat) -> tuple[str, str]:
    """A cell's figure, and its spread or interval if it has one."""
    if not isinstance(cell, Estimate):
        return cell if isinstance(cell, str) else figure_text(cell, form), ""
    detail = ""
    if cell.deviation is not None:
        detail = f"± {cell.deviation * 100:.2f}" if form in ("share", "points") else f"± {_two_digits(cell.deviation)}"
    elif cell.low is not None:
        detail = f"{figure_text(cell.low, form)} to {figure_text(cell.high, form)}"
    return figure_text(cell.value, form), detail


def _two_digits(value: float) -> str:
    return f"{Decimal(f'{value:.2g}'):,f}"


def figure_text(value: float | None, form: CellFormat) -> str:
    if value is None:
        return formatting.NOTHING
    match form:
        case "count":
            return formatting.count(value)
        case "share":
            return formatting.share(value)
        case "points":
            return f"{value * 100:+z.2f}".replace("-", "−")
        case "p":
            return "<0.001" if value < 0.001 else f"{value:.3f}"
        case "seconds":
            return formatting.span(value)
        case "bytes":
            return f"{value / 1e6:,.{int(value < 1e7)}f} MB"
    return f"{value:,.0f}" if abs(value) >= 1000 or value.is_integer() else f"{value:#.4g}"


def settings_text(options: dict[str, object]) -> str:
    """The options that have a value, as one line."""
    values = {name: ", ".join(value) if isinstance(value, list) else value for name, value in options.items()}
    shown = (name for name, value in values.items() if value not in (None, "") and value is not False)
    return "; ".join(f"{name.replace('_', ' ')}: {values[name]}" for name in shown)
