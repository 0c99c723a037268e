"""What is timed. Tables are drawn from rows that no model learnt, and captures are synthetic."""

import os
import sys
from functools import cached_property
from pathlib import Path

import pandas as pd

from benchmarks.meter_traffic import write_capture
from benchmarks.recipes_large import write_large
from benchmarks.speed.timing import FLOWGLASS, peer, run
from ml.flows.receipt import SYNTHETIC_FILES
from tests.synthetic import write_cicids

REFERENCE = Path(os.environ.get("FLOWGLASS_REFERENCE_DATA", Path(__file__).parents[3] / "shared" / "data")).resolve()
ROWS = (100, 100_000, 1_000_000)
PACKETS = (2_000, 200_000, 2_000_000)
"""Start-up, and two sizes to show growth."""
_BYTES_PER_PACKET = 500


class Inputs:
    """Each is made on first use, and kept in the folder."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.real = folder, (REFERENCE / "cicids2017").is_dir()

    def sample(self, part: str) -> Path:
        if self.real:
            return REFERENCE / "cicids2017" / f"{part}.csv.gz"
        rows, seed = (48_000, 1) if part == "train" else (16_000, 2)
        path = self.folder / f"{part}.csv.gz"
        return path if path.exists() else write_cicids(path, rows, seed)

    def table(self, rows: int) -> Path:
        if not (path := self.folder / f"{rows}.csv").exists():
            write_large(self.sample("test"), path, rows)
            os.sync()
        return path

    def unlabelled_table(self, rows: int) -> Path:
        """With four decimals, as many exports have. pandas reads those faster than the published digits."""
        if not (path := self.folder / f"{rows}-unlabelled.csv").exists():
            flows = pd.read_csv(self.sample("test")).drop(columns="Label")
            flows.round(4).to_csv(sample := self.folder / "unlabelled.csv", index=False)
            write_large(sample, path, rows)
            os.sync()
        return path

    def capture(self, packets: int) -> Path:
        if not (path := self.folder / f"{packets}.pcap").exists():
            write_capture(path, "site", packets)
            if packets < PACKETS[1]:
                os.truncate(path, packets * _BYTES_PER_PACKET)
            os.sync()
        return path

    @cached_property
    def model(self) -> Path:
        if not (path := self.folder / "fused.flowglass").exists():
            run(FLOWGLASS, "train", self.sample("train"), "--out", path)
        # The first use of a kernel compiles it.
        run(FLOWGLASS, "score", self.capture(PACKETS[0]), "--model", path, "--out", self.folder / "scored.parquet")
        return path

    @cached_property
    def remembering_model(self) -> Path:
        """One that reads each flow with earlier ones. Only its cost matters, so it learns the demo for one epoch."""
        if not (path := self.folder / "sequence.flowglass").exists():
            run(FLOWGLASS, "demo", self.folder)
            options = ("--recipe", "sequence", "--features", "native+context", "--epochs", 1, "--out", path)
            run(FLOWGLASS, "train", self.folder / SYNTHETIC_FILES[1], *options)
        return path

    @cached_property
    def booster(self) -> Path:
        if not (path := self.folder / "booster.txt").exists():
            run(*peer("train", self.sample("train"), path))
        return path

    @cached_property
    def nfstream(self) -> Path:
        """An interpreter that has NFStream, which Flowglass itself does not use."""
        uv, python = (sys.executable, "-m", "uv", "--quiet"), self.folder / "nfstream" / "bin" / "python"
        if not python.exists():
            run(*uv, "venv", "--python", sys.executable, python.parents[1])
            run(*uv, "pip", "install", "--python", python, "--compile-bytecode", "nfstream>=6.6")
        return python
