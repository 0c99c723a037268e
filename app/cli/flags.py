"""Flags that commands share, and flags made from options models."""

import functools
import inspect
import json
from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import click
from pydantic import BaseModel, ValidationError

from app.option_fields import OptionField, fields_of, first_problem
from ml.models.train_options import SelectOptions

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

_YES_OR_NO = "[true|false]"

as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON and nothing else on stdout.")
capture_order = click.option(
    "--capture-order",
    type=click.BOOL,
    default=False,
    metavar=_YES_OR_NO,
    help=SelectOptions.model_fields["capture_order"].description,
)


def flags_for(model: type[BaseModel], parameter: str) -> Decorator:
    """Add one flag per field of `model`, and pass the validated options as `parameter`."""
    # A command's own options matter more than those that it inherits, so its help lists them first.
    fields = sorted(fields_of(model), key=lambda field: field.name not in inspect.get_annotations(model))

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(command)
        def collect(**arguments: Any) -> Any:
            given = {field.name: arguments.pop(field.name) for field in fields}
            try:
                options = model(**{name: value for name, value in given.items() if value not in (None, ())})
            except ValidationError as error:
                raise click.UsageError(first_problem(error)) from error
            return command(**arguments, **{parameter: options})

        for field in reversed(fields):
            _option(field)(collect)
        return collect

    return decorate


def _option(field: OptionField) -> Decorator:
    several = field.kind == "array"
    usual = ", ".join(field.default) if several else field.default
    default = "" if usual is False or usual in (None, "", {}) else f"  [default: {usual}]"
    kinds = {"integer": click.INT, "number": click.FLOAT, "boolean": click.BOOL, "object": JsonOptions()}
    return click.option(
        f"--{field.name.replace('_', '-')}",
        type=click.Choice(field.choices) if field.choices else kinds.get(field.kind, click.STRING),
        multiple=several,
        metavar=_YES_OR_NO if field.kind == "boolean" else None,
        help=field.description + " Repeat it for several." * several + default,
    )


class JsonOptions(click.ParamType):
    """A JSON file, checked against an options model if one is named. That is imported only when it is needed."""

    name = "file.json"

    def __init__(self, model: str = "") -> None:
        self._model = model

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            document = json.loads(Path(value).read_bytes())
            return resolve_name(self._model).model_validate(document) if self._model else document
        except ValidationError as error:
            self.fail(first_problem(error), param, ctx)
        except (OSError, ValueError) as error:
            self.fail(f"expected a JSON file: {error}.", param, ctx)
