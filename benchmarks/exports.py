"""What it costs to export 50,000 incidents, to queue them for a destination, and to deliver them to a file.

    python -m benchmarks.exports FOLDER

FOLDER is a store that `benchmarks.triage` has made. A copy of it is used. Times are this process's CPU seconds.
"""

import argparse
import gc
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
import sqlalchemy as sa

from app.destinations.setup import DestinationOptions, add_destination
from app.exports.formats import FORMATS, Export
from app.store import outbox
from app.store.database import db
from tests.integrations.site import turn
from tests.serving import make_app


@contextmanager
def timed(name: str) -> Iterator[None]:
    began = time.process_time()
    yield
    held = psutil.Process().memory_info().rss / 1e6
    print(f"{name:28} {time.process_time() - began:5.1f} s   {held:4.0f} MB resident", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--format", action="append", choices=FORMATS)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        with timed("Start"):
            app = make_app(shutil.copytree(arguments.folder, Path(scratch, "data")))
            gc.freeze()  # As the web process does.
        for form in arguments.format or FORMATS:
            with app.app_context(), timed(f"Export as {form}"):
                print(f"{sum(chunk.count(10) for chunk in Export(format=form).chunks()):,} lines")
        with app.app_context():
            add_destination(DestinationOptions(name="file", kind="file", address="all"), "ada")
            for activity in ("create", "update", "update"):
                with timed(f"Queue a {activity} of each"):
                    outbox.announce(sa.true(), activity)
                    db.session.commit()
            waiting = sum(outbox.backlogs().values())
        with timed(f"Deliver {waiting:,} as ECS"):
            while turn(app):
                pass


if __name__ == "__main__":
    main()
