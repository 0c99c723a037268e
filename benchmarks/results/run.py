"""One run of the measurements: where its data is, and its finished steps, which let it resume."""

import json
import re
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from ml.flows.readers import read_flows
from ml.runtime.atomic_files import atomic_write

CIC_TRAIN, CIC_TEST = "cicids2017/train.csv.gz", "cicids2017/test.csv.gz"
CIC_CORRECTED = "cicids2017/corrected-with-hosts.csv.gz"
UNSW_TRAIN, UNSW_TEST = "unsw-nb15/train.csv", "unsw-nb15/test.zip"
UNSW_ORDERED = ("unsw-nb15/ordered-1.csv", "unsw-nb15/ordered-2.csv")


@dataclass
class Run:
    data: Path
    folder: Path

    def paths(self, *names: str) -> list[Path]:
        return [self.data / name for name in names]

    def flows(self, *names: str) -> pa.Table:
        return pa.concat_tables(read_flows(self.paths(*names)))

    def path(self, *words: object, suffix: str = "") -> Path:
        """Where to keep something, named after what made it."""
        return self.folder / (re.sub(r"[^\w.+]+", "-", " ".join(map(str, words))) + suffix)

    def step(self, measure: Callable[..., Any], *arguments: object) -> Any:
        """The result of `measure(self, *arguments)`, which is computed once and kept as JSON."""
        path = self.path(measure.__name__, *arguments, suffix=".json")
        if not path.exists():
            began, figures = time.process_time(), measure(self, *arguments)
            with atomic_write(path) as scratch:
                scratch.write_text(json.dumps(figures, default=float))
            print(f"{path.stem}: {time.process_time() - began:.0f} s of CPU", file=sys.stderr, flush=True)
        return json.loads(path.read_text())
