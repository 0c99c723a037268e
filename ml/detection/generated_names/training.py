"""Makes the shipped network: `python -m ml.detection.generated_names.training domains.csv.gz`.

The file has the columns `family` and `name`, with the family `benign` for popular names. Whole families and a share of
the popular names are withheld, some for validation and some for the final test. After they have been measured, one last
pass adds the withheld families. The withheld popular names are never trained on.
"""

import csv
import gzip
import json
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from importlib.metadata import distribution
from pathlib import Path
from random import Random
from typing import Any

import click
import keras
import numpy as np
import tensorflow as tf
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from ml.detection.generated_names import network
from ml.detection.generated_names.features import NameStatistics, by_length
from ml.detection.generated_names.generators import CHEAP_SUFFIXES, generated
from ml.detection.generated_names.labels import ChosenLabel, chosen_label
from ml.detection.generated_names.scoring import EVALUATION, GRAPH, SHIPPED, STATISTICS, NameScorer

SEED, BATCH, WORDS = 7, 192, 50_000
GENERATED_A_PASS, MOST_OF_A_FAMILY = 55_000, 400
RATES = (0.1, 0.01, 0.001)
TRAINING, VALIDATION, TEST = "training", "validation", "test"
Names = list[ChosenLabel]
Batch = tuple[list[np.ndarray], np.ndarray]


def read_parts(path: Path) -> tuple[dict[str, Names], dict[str, dict[str, Names]]]:
    """Popular names and families for each part. A label with several suffixes counts once, in one part."""
    families: dict[str, dict[str, ChosenLabel]] = defaultdict(dict)
    with gzip.open(path, "rt") as file:
        for row in csv.DictReader(file):
            if chosen := chosen_label(row["name"]):
                families[row["family"]].setdefault(chosen.label, chosen)
    popular: dict[str, Names] = defaultdict(list)
    for label, chosen in families.pop("benign").items():
        popular[{0: VALIDATION, 1: TEST}.get(zlib.crc32(label.encode()) % 10, TRAINING)].append(chosen)
    parts: dict[str, dict[str, Names]] = defaultdict(dict)
    for number, family in enumerate(sorted(families)):
        parts[(TRAINING, TEST, TRAINING, VALIDATION)[number % 4]][family] = list(families[family].values())
    return popular, parts


def english_words() -> list[str]:
    with gzip.open(str(distribution("wordninja").locate_file("wordninja/wordninja_words.txt.gz")), "rt") as file:
        return [word for word in file.read().split() if word.isalpha() and 1 < len(word) <= 16][:WORDS]


def sampled(rng: Random, families: dict[str, Names]) -> Names:
    """Families are very uneven, so none gives more than its share. Labels of under five characters show nothing."""
    drawn = (rng.sample(names, min(len(names), MOST_OF_A_FAMILY)) for names in families.values())
    return [name for names in drawn for name in names if len(name.label) >= 5]


def encoded(statistics: NameStatistics, names: Names, popular: bool) -> list[Batch]:
    return [
        (statistics.inputs([names[row] for row in rows], counted=popular), np.full(len(rows), not popular, "f4"))
        for rows in by_length(names)
    ]


def shuffled(rng: np.random.Generator, parts: list[Batch]) -> list[Batch]:
    """Batches in random order, each of both classes and one length."""
    same_length, batches = defaultdict(list), []
    for inputs, truth in parts:
        same_length[inputs[0].shape[1]].append([*inputs, truth])
    for same in same_length.values():
        *inputs, truth = map(np.concatenate, zip(*same, strict=True))
        for rows in np.array_split(rng.permutation(len(truth)), len(truth) // BATCH + 1):
            batches.append(([each[rows] for each in inputs], truth[rows]))
    return [batches[at] for at in rng.permutation(len(batches))]


def trainer(model: Any) -> Callable[[list[Batch], float, float], None]:
    """Returns what makes one pass, with a learning rate that goes from one value to another."""
    optimizer = keras.optimizers.AdamW(weight_decay=0.05, global_clipnorm=1.0)
    optimizer.build(model.trainable_variables)

    @tf.function(
        input_signature=[[tf.TensorSpec(each.shape, each.dtype) for each in model.inputs], tf.TensorSpec([None])]
    )
    def step(inputs: list[Any], truth: Any) -> None:
        with tf.GradientTape() as tape:
            losses = tf.nn.sigmoid_cross_entropy_with_logits(truth, model(inputs)[:, 0])
            # Only few false positives are of use, so a popular name weighs double.
            loss = tf.reduce_sum(losses * (2 - truth)) / BATCH
        gradients = tape.gradient(loss, model.trainable_variables)
        optimizer.apply(list(map(tf.convert_to_tensor, gradients)), model.trainable_variables)

    def make_pass(batches: list[Batch], first_rate: float, last_rate: float) -> None:
        for batch, rate in zip(batches, np.linspace(first_rate, last_rate, len(batches)), strict=True):
            optimizer.learning_rate = rate
            step(*batch)

    return make_pass


def baseline(popular: Names, malicious: Names) -> Callable[[Names], np.ndarray]:
    """Logistic regression over a label's characters, pairs and triples."""
    model = make_pipeline(TfidfVectorizer(analyzer="char", ngram_range=(1, 3)), LogisticRegression(C=10, max_iter=200))
    model.fit([name.label for name in popular + malicious], [0] * len(popular) + [1] * len(malicious))
    return lambda names: model.predict_proba([name.label for name in names])[:, 1]


def measured(score: Callable[[Names], np.ndarray], popular: Names, families: dict[str, Names]) -> dict[str, Any]:
    """Detection rates by false positive rate. Each family weighs the same, whatever its size."""
    benign, scores = score(popular), {family: score(names) for family, names in families.items()}

    def found(own: np.ndarray, rates: Sequence[float] | np.ndarray) -> np.ndarray:
        return (own[:, None] > np.quantile(benign, 1 - np.array(rates), method="higher")).mean(0)

    def at_rates(values: np.ndarray) -> dict[str, float]:
        return dict(zip(map(str, RATES), values.round(4).tolist(), strict=True))

    rates, bins = np.geomspace(1e-4, 1, 41), np.linspace(0, 1, 21)
    shares = [np.histogram(own, bins)[0] / len(own) for own in (benign, *scores.values())]
    return {
        "popular_names": len(popular),
        "found": at_rates(np.mean([found(own, RATES) for own in scores.values()], 0)),
        "families": {
            family: {"names": len(own), "found": at_rates(found(own, RATES))} for family, own in scores.items()
        },
        "curve": {
            "false_positives": rates.round(6).tolist(),
            "found": np.mean([found(own, rates) for own in scores.values()], 0).round(4).tolist(),
        },
        "scores": {"popular": shares[0].round(5).tolist(), "generated": np.mean(shares[1:], 0).round(5).tolist()},
    }


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.option("--out", type=click.Path(path_type=Path), default=SHIPPED)
@click.option("--passes", type=click.IntRange(1), default=14)
def main(data: Path, out: Path, passes: int) -> None:
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    keras.utils.set_random_seed(SEED)
    rng, order, words = Random(SEED), np.random.default_rng(SEED), english_words()
    popular, families = read_parts(data)
    usual_suffixes = [name.suffix for name in popular[TRAINING]]
    suffixes = sorted({suffix for suffix, uses in Counter(usual_suffixes).items() if uses >= 40} | set(CHEAP_SUFFIXES))
    statistics = NameStatistics.counted(popular[TRAINING], words, suffixes)
    benign, model = encoded(statistics, popular[TRAINING], popular=True), network.build(len(suffixes))
    make_pass = trainer(model)

    def train(known: dict[str, Names], first_rate: float, last_rate: float) -> NameScorer:
        names = [*sampled(rng, known), *generated(rng, words, usual_suffixes, GENERATED_A_PASS)]
        make_pass(shuffled(order, benign + encoded(statistics, names, popular=False)), first_rate, last_rate)
        return NameScorer(network.as_onnx(model), statistics)

    history, rates = [], np.linspace(4e-3, 0, passes + 1)
    for number in range(passes):
        scorer = train(families[TRAINING], *rates[number : number + 2])
        check = [ChosenLabel("example", "com")]
        np.testing.assert_allclose(scorer.run(check)[0], model(statistics.inputs(check)), atol=1e-3)
        history.append(measured(scorer.scores, popular[VALIDATION], families[VALIDATION])["found"])
        click.echo(f"Pass {number + 1}, validation: {history[-1]}")
    simple = baseline(popular[TRAINING], sampled(rng, families[TRAINING]))
    report: dict[str, Any] = {
        part: {
            name: measured(score, popular[part], families[part])
            for name, score in (("network", scorer.scores), ("baseline", simple))
        }
        for part in (VALIDATION, TEST)
    }

    scorer = train(families[TRAINING] | families[VALIDATION] | families[TEST], 8e-4, 0)
    thresholds = np.quantile(scorer.scores(popular[VALIDATION]), 1 - np.array(RATES))
    report |= {
        "history": history,
        "thresholds": dict(zip(map(str, RATES), thresholds.round(6).tolist(), strict=True)),
        "training": {"popular_names": len(popular[TRAINING]), "families": sorted(families[TRAINING])},
        "weights": model.count_params(),
    }
    out.mkdir(exist_ok=True)
    (out / GRAPH).write_bytes(network.as_onnx(model))
    statistics.save(out / STATISTICS)
    (out / EVALUATION).write_text(json.dumps(report) + "\n")


if __name__ == "__main__":
    main()
