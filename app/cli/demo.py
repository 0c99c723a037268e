"""The command that makes data to try Flowglass on."""

from datetime import UTC, datetime
from pathlib import Path

import click

from app.cli.terminal import print_line, progress_bar


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, writable=True, path_type=Path))
def demo(folder: Path) -> None:
    """Write synthetic traffic to try the commands on.

    FOLDER gets a capture of a made-up site under seven attacks, and the day before's flows with their labels.
    """
    from ml.demo import write_days

    folder.mkdir(parents=True, exist_ok=True)
    with progress_bar() as progress:
        capture, labelled = write_days(folder, datetime.now(UTC).replace(microsecond=0), progress)
    print_line(f"Wrote the capture {capture} and the labelled flows {labelled}. Both are synthetic.", err=True)
