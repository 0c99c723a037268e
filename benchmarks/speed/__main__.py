"""Times every feature beside its peer, and prints the tables of docs/speed.md. Run it on a quiet machine.

python -m benchmarks.speed [PART]... [--folder FOLDER]
"""

import argparse
import os
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.speed import commands, events, networks, pages, site, zeek
from benchmarks.speed.inputs import Inputs

PARTS = {
    "peers": commands.peers,
    "events": events.events,
    "zeek": zeek.zeek,
    "memory": commands.memory,
    "networks": networks.networks,
    "growth": commands.growth,
    "uploads": lambda inputs: site.site(inputs, site.uploads),
    "jobs": lambda inputs: site.site(inputs, site.jobs),
    "pages": lambda inputs: site.site(inputs, pages.pages),
    "questions": lambda inputs: site.site(inputs, site.questions),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"Any of {', '.join(PARTS)}. All if none is named.")
    parser.add_argument("--folder", type=Path, help="Keeps the inputs and the trained models for another run.")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part named {unknown.pop()}")
    with nullcontext(arguments.folder) if arguments.folder else TemporaryDirectory() as folder:
        Path(folder).mkdir(parents=True, exist_ok=True)
        inputs = Inputs(Path(folder).resolve())
        source = "CICIDS2017 rows" if inputs.real else "synthetic rows, since there is no reference data"
        print(f"On {len(os.sched_getaffinity(0))} cores, with {source}.")
        for part in arguments.parts or PARTS:
            PARTS[part](inputs)


if __name__ == "__main__":
    main()
