"""The files that commands read and write."""

from pathlib import Path
from typing import Any

import click

flow_files = click.argument(
    "files", metavar="FILE...", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path)
)
existing_file = click.Path(exists=True, dir_okay=False, path_type=Path)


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


table_output = click.option("--out", required=True, type=Output(), help="A .parquet or .csv file.")
