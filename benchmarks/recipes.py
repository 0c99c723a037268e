"""Trains recipes on the public samples and measures them on the test files, printing one JSON line for each.

python -m benchmarks.recipes DATA --out FOLDER hybrid:cic sequence:unsw sequence:ordered
"""

import argparse
import json
import resource
import time
from pathlib import Path
from statistics import fmean
from typing import Any

from ml.evaluation.figures import Evaluation
from ml.evaluation.metrics import evaluate
from ml.flows.readers import read_flows
from ml.model_file import SUFFIX, save_model
from ml.options import TrainOptions
from ml.training import train

ORDERED = ["unsw-nb15/ordered-1.csv", "unsw-nb15/ordered-2.csv"]
WITHHELD = ["DoS Slowhttptest", "Heartbleed", "Infiltration"]
# The training files, the test file (without one, the split's own test part), and any options.
CASES: dict[str, tuple[list[str], str | None, dict[str, Any]]] = {
    "cic": (["cicids2017/train.csv.gz"], "cicids2017/test.csv.gz", {}),
    "cic-strict": (["cicids2017/train.csv.gz"], "cicids2017/test.csv.gz", {"false_alarms": 0.005}),
    "cic-withheld": (["cicids2017/train.csv.gz"], "cicids2017/test.csv.gz", {"withhold": WITHHELD}),
    "unsw": (["unsw-nb15/train.csv"], "unsw-nb15/test.zip", {}),
    "ordered": (ORDERED, None, {"split_by": "time"}),
    "ordered-alone": (ORDERED, None, {"split_by": "time", "without": ["window"]}),
}


def figures(evaluation: Evaluation) -> dict[str, Any]:
    binary, multiclass = evaluation.binary.metrics, evaluation.multiclass.metrics
    return {
        "flows": evaluation.flows,
        **{name: binary[name] for name in ("recall", "false_positive_rate", "accuracy", "average_precision")},
        "named": multiclass["accuracy"],
        "macro_f1": multiclass["macro_f1"],
        "macro_f1_large": fmean(row.f1 or 0 for row in evaluation.multiclass.classes if row.support >= 100),
        "alerted": {row.name: [row.alerted, row.support] for row in evaluation.multiclass.classes if row.support},
    }


def measure(data: Path, out: Path, recipe: str, case: str, seed: int) -> dict[str, Any]:
    files, test, choices = CASES[case]
    options, began = TrainOptions(recipe=recipe, seed=seed, **choices), time.process_time()
    trained = train(read_flows([data / file for file in files]), ", ".join(Path(file).name for file in files), options)
    costs = {"seconds": round(trained.report.seconds), "cpu_seconds": round(time.process_time() - began)}
    save_model(trained.model, trained.report, out / f"{recipe}-{case}{SUFFIX}")
    evaluation = evaluate(trained.model, read_flows([data / test]), test) if test else trained.report.evaluation
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    return {"recipe": recipe, "case": case, **costs, "peak_megabytes_so_far": peak, **figures(evaluation)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="The folder that holds cicids2017/ and unsw-nb15/.")
    parser.add_argument("runs", nargs="+", metavar="RECIPE:CASE", help=f"A case is one of {', '.join(CASES)}.")
    parser.add_argument("--out", type=Path, required=True, help="The folder for the models.")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for run in arguments.runs:
        recipe, case = run.split(":")
        print(json.dumps(measure(arguments.data, arguments.out, recipe, case, arguments.seed)), flush=True)


if __name__ == "__main__":
    main()
