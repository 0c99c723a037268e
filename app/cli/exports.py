"""The command that writes stored incidents in another tool's format."""

import sys
from pathlib import Path
from urllib.parse import parse_qsl
from zoneinfo import ZoneInfo

import click

from app.cli.paths import Output
from app.cli.services import data_dir, settings_from
from app.cli.users import open_store
from ml.errors import InputError
from ml.runtime.atomic_files import atomic_write


@click.command()
@click.option("--format", "form", default="csv", show_default=True, help="Such as csv, eve, ecs, ocsf or cef.")
@click.option("--search", default="", help="The queue's query string, such as 'state=any&severity=high'.")
@click.option("--out", type=Output(), help="A file to write.  [default: stdout]")
@data_dir
def export(form: str, search: str, out: Path | None, data_dir: Path | None) -> None:
    """Write the incidents that match a search."""
    from app.exports.formats import Export
    from app.web.forms import validated

    # Whatever was passed over would widen the export.
    pairs = parse_qsl(search.removeprefix("?"), keep_blank_values=True)
    given = {name: value for name, value in pairs if value}
    if len(dict(pairs)) < len(pairs):
        raise InputError("Give each part of the search once.")
    if unknown := dict(pairs).keys() - Export.model_fields.keys() - {"page"}:
        raise InputError(f"A search has no {min(unknown)}; it has {', '.join(Export.model_fields)}.")
    wanted, settings = validated(Export, given | {"format": form}), settings_from(data_dir)
    if not settings.data_dir.is_dir():
        raise InputError(f"There is no data directory at {settings.data_dir}; name one with --data-dir.")
    chunks = wanted.chunks(ZoneInfo(given.get("zone", "UTC")))
    with open_store(data_dir):
        if out is None:
            sys.stdout.buffer.writelines(chunks)
            return
        with atomic_write(out) as scratch, scratch.open("wb") as file:
            file.writelines(chunks)
