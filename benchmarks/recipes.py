"""Trains recipes on the public samples and measures them on the test files, printing one JSON line for each.

python -m benchmarks.recipes DATA --out FOLDER hybrid:cic sequence:unsw sequence:ordered
python -m benchmarks.recipes DATA --out FOLDER --seed 0 --seed 1 fused:cic-strict site-baseline:iot23
"""

import argparse
import json
import resource
import time
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pyarrow as pa

from ml.evaluation.metrics import evaluate
from ml.flows.readers import read_flows
from ml.flows.storage import write_table
from ml.flows.table import BENIGN
from ml.models.archive import SUFFIX, save_model
from ml.models.evaluation_report import EvaluationReport
from ml.models.train_options import TrainOptions
from ml.training import train

CIC = "cicids2017/train.csv.gz"
IOT23 = "logs/zeek-iot23-34-1.conn.log.labeled"
ORDERED = ["unsw-nb15/ordered-1.csv", "unsw-nb15/ordered-2.csv"]
WITHHELD = ["DoS Slowhttptest", "Heartbleed", "Infiltration"]
# The training files, the test file (without one, the split's own test part), and any options.
CASES: dict[str, tuple[list[str], str | None, dict[str, Any]]] = {
    "cic": ([CIC], "cicids2017/test.csv.gz", {}),
    "cic-strict": ([CIC], "cicids2017/test.csv.gz", {"false_alarms": 0.005}),
    "cic-withheld": ([CIC], "cicids2017/test.csv.gz", {"withhold": WITHHELD}),
    "cic-paper": ([CIC], "cicids2017/test.csv.gz", {"withhold": WITHHELD, "false_alarms": 0.04}),
    "unsw": (["unsw-nb15/train.csv"], "unsw-nb15/test.zip", {}),
    "ordered": (ORDERED, None, {"split_by": "time"}),
    "ordered-alone": (ORDERED, None, {"split_by": "time", "without": ["window"]}),
}
# How many attack flows hide among those that a site baseline learns from.
SITES = {"iot23": 0, "iot23-mixed": 5}


def figures(evaluation: EvaluationReport) -> dict[str, Any]:
    binary, multiclass = evaluation.binary.metrics, evaluation.multiclass.metrics
    return {
        "flows": evaluation.flows,
        **{name: binary[name] for name in ("recall", "false_positive_rate", "accuracy", "average_precision")},
        "named": multiclass["accuracy"],
        "macro_f1": multiclass["macro_f1"],
        "macro_f1_large": fmean(row.f1 or 0 for row in evaluation.multiclass.classes if row.support >= 100),
        "alerted": alerted(evaluation),
    }


def alerted(evaluation: EvaluationReport) -> dict[str, Any]:
    """For each class, the share of its flows that alert, and their number."""
    return {row.name: [row.alerted, row.support] for row in evaluation.multiclass.classes if row.support}


def measure(data: Path, stem: Path, case: str, chosen: dict[str, Any]) -> dict[str, Any]:
    files, test, choices = CASES[case]
    options, began = TrainOptions(**chosen | choices), time.process_time()
    trained = train(read_flows([data / file for file in files]), ", ".join(Path(file).name for file in files), options)
    costs = {"seconds": round(trained.report.seconds), "cpu_seconds": round(time.process_time() - began)}
    save_model(trained.model, trained.report, stem.with_suffix(SUFFIX))
    own = trained.report.evaluation
    evaluation = evaluate(trained.model, read_flows([data / test]), test) if test else own
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    return {**costs, "peak_megabytes_so_far": peak, **figures(evaluation), "own_test_part": alerted(own)}


def own_site(data: Path, stem: Path, mixed_in: int, chosen: dict[str, Any]) -> dict[str, Any]:
    """Learn the earlier half of a capture's benign flows, and a few attack flows, without labels. Score the rest."""
    flows = pa.concat_tables(read_flows([data / IOT23])).sort_by("time")
    benign = flows["group"].to_numpy() == BENIGN
    earlier, later = np.array_split(np.flatnonzero(benign), [benign.sum() // 2])
    learnt = np.union1d(earlier, np.random.default_rng(chosen["seed"]).choice(np.flatnonzero(~benign), mixed_in))
    write_table([flows.take(learnt).drop_columns(["label", "group"])], path := stem.with_suffix(".parquet"))
    trained = train(read_flows([path]), path.name, TrainOptions(**chosen))
    save_model(trained.model, trained.report, stem.with_suffix(SUFFIX))
    alerts = trained.model.score(flows)["alert"].to_numpy()
    services = flows.select(["protocol", "dst_port"]).to_pandas().groupby(["protocol", "dst_port"], dropna=False)
    numbers = services.ngroup().to_numpy()
    usual = later[np.isin(numbers[later], numbers[earlier])]
    groups = {"attacks": alerts[~benign], "later_on_known_services": alerts[usual], "later": alerts[later]}
    return {name: [each.mean(), len(each)] for name, each in groups.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="The folder that holds cicids2017/, unsw-nb15/ and logs/.")
    parser.add_argument("runs", nargs="+", metavar="RECIPE:CASE", help=f"A case is {', '.join(CASES | SITES)}.")
    parser.add_argument("--out", type=Path, required=True, help="The folder for the models.")
    parser.add_argument("--seed", type=int, action="append", help="Repeat it for several. 0 if unset.")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for run, seed in product(arguments.runs, arguments.seed or [0]):
        recipe, case = run.split(":")
        chosen = {"recipe": recipe, "seed": seed}
        stem = arguments.out / f"{recipe}-{case}-{seed}"
        if case in SITES:
            found = own_site(arguments.data, stem, SITES[case], chosen)
        else:
            found = measure(arguments.data, stem, case, chosen)
        print(json.dumps({**chosen, "case": case, **found}), flush=True)


if __name__ == "__main__":
    main()
