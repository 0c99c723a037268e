"""Arguments that commands share, and flags made from options models."""

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from pydantic import BaseModel, ValidationError

from app.fields import Field, fields_of, first_problem

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

flow_files = click.argument(
    "files", metavar="FILE...", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path)
)
existing_file = click.Path(exists=True, dir_okay=False, path_type=Path)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON and nothing else on stdout.")


class Output(click.Path):
    """A file to write. Checked before the work starts, so that a slip costs neither the work nor an input."""

    def __init__(self) -> None:
        super().__init__(dir_okay=False, writable=True, path_type=Path)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        path = Path(str(super().convert(value, param, ctx)))
        if not path.parent.is_dir():
            self.fail(f"the folder {path.parent} does not exist.", param, ctx)
        return path


def refuse_overwriting(inputs: list[Path | None], outputs: list[Path | None]) -> None:
    taken = {path.resolve() for path in inputs if path}
    for path in filter(None, outputs):
        if path.resolve() in taken:
            raise click.UsageError(f"{path} is already an input or an output of this command; choose another name.")
        taken.add(path.resolve())


def flags_for(model: type[BaseModel], parameter: str) -> Decorator:
    """Add one flag per field of `model`, and pass the validated options as `parameter`."""
    fields = fields_of(model)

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


def _option(field: Field) -> Decorator:
    default = f"  [default: {field.default}]" if field.default not in (None, [], {}) else ""
    kinds = {"integer": click.INT, "number": click.FLOAT, "boolean": click.BOOL, "object": JsonOptions()}
    return click.option(
        f"--{field.name.replace('_', '-')}",
        type=click.Choice(field.choices) if field.choices else kinds.get(field.kind, click.STRING),
        multiple=field.kind == "array",
        help=field.description + default,
    )


class JsonOptions(click.ParamType):
    """A JSON file, checked against an options model if one is given."""

    name = "file.json"

    def __init__(self, model: type[BaseModel] | None = None) -> None:
        self._model = model

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            document = json.loads(Path(value).read_bytes())
            return self._model.model_validate(document) if self._model else document
        except ValidationError as error:
            self.fail(first_problem(error), param, ctx)
        except (OSError, ValueError) as error:
            self.fail(f"expected a JSON file: {error}.", param, ctx)
