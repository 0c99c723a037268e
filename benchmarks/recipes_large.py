"""Time and peak memory of `flowglass train` on as many rows as all of CICIDS2017.

The rows are drawn from the sample with their durations varied, so most are distinct. Accuracy on them means nothing.

python -m benchmarks.recipes_large DATA hybrid
"""

import argparse
import json
import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
from pyarrow import csv

PIECE = 100_000


def write_large(sample: Path, path: Path, rows: int) -> None:
    flows, random = csv.read_csv(sample), np.random.default_rng(0)
    column = flows.column_names.index("Flow Duration")
    plain = csv.WriteOptions(quoting_style="none", quoting_header="none")
    with csv.CSVWriter(path, flows.schema, write_options=plain) as writer:
        for start in range(0, rows, PIECE):
            drawn = flows.take(random.integers(flows.num_rows, size=min(PIECE, rows - start)))
            durations = drawn[column].to_numpy() * random.uniform(0.9, 1, drawn.num_rows)
            varied = pa.array(durations.round()).cast(drawn[column].type)
            writer.write_table(drawn.set_column(column, flows.field(column), varied))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="The folder that holds cicids2017/.")
    parser.add_argument("recipe")
    parser.add_argument("--rows", type=int, default=2_800_000)
    arguments = parser.parse_args()
    with TemporaryDirectory() as folder:
        flows, model = Path(folder, "flows.csv"), Path(folder, "model.flowglass")
        write_large(arguments.data / "cicids2017/train.csv.gz", flows, arguments.rows)
        began, flowglass = time.monotonic(), Path(sys.executable).with_name("flowglass")
        command = [flowglass, "train", flows, "--recipe", arguments.recipe, "--out", model]
        subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
        seconds, used = time.monotonic() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    costs = {"seconds": seconds, "cpu_seconds": used.ru_utime + used.ru_stime, "peak_megabytes": used.ru_maxrss / 1024}
    print(json.dumps({"rows": arguments.rows} | {name: round(cost) for name, cost in costs.items()}))


if __name__ == "__main__":
    main()
