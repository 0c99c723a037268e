"""Measures the tables of docs/results.md, papers.md, explanations.md and site-baseline.md, and rewrites them there.

python -m benchmarks.results [TABLE]... [--folder FOLDER]

Each finished training is kept, so an interrupted run goes on from where it stopped.
"""

import argparse
import hashlib
import sys
from pathlib import Path

from benchmarks.results import markdown
from benchmarks.results.run import Run
from benchmarks.results.tables import TABLES
from benchmarks.speed.inputs import REFERENCE

ROOT = Path(__file__).parents[2]


def source_digest() -> str:
    """Changes with the library or the measurements, so that no run resumes from the steps of other code."""
    files = sorted(path for folder in ("ml", "benchmarks/results") for path in (ROOT / folder).rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:12]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"Any of {', '.join(TABLES)}. All if none is named.")
    parser.add_argument("--folder", type=Path, help="Keeps the steps. By default, one for this version of the code.")
    arguments = parser.parse_args()
    if unknown := set(arguments.tables) - set(TABLES):
        parser.error(f"there is no table named {unknown.pop()}")
    if not REFERENCE.is_dir():
        parser.error(f"there is no reference data in {REFERENCE}; name its folder in FLOWGLASS_REFERENCE_DATA")
    run = Run(REFERENCE, arguments.folder or Path(sys.prefix, "results", source_digest()))
    run.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.tables or TABLES:
        page, measure = TABLES[name]
        text = markdown.table(measure(run))
        markdown.replace_table(markdown.DOCS / page, name, text)
        print(f"\n{name}, in docs/{page}\n\n{text}", flush=True)


if __name__ == "__main__":
    main()
