"""The baselines that the papers compare with. They are calibrated and tested as recipes are, but never saved."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.special import logit
from sklearn.covariance import EllipticEnvelope
from sklearn.ensemble import AdaBoostClassifier, IsolationForest, RandomForestClassifier
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import SGDOneClassSVM
from sklearn.neighbors import LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from ml.detectors.contract import Detection, TrainableDetector
from ml.detectors.schedule import TrainingConfig
from ml.models.calibration import Calibration
from ml.models.false_alarm_budget import MAX_CALIBRATION_FLOWS
from ml.models.manifest import ModelManifest
from ml.models.model import BENIGN_SAMPLE, TrainedModel, detect_all
from ml.models.train_options import NONE, TrainOptions
from ml.preparation.examples import Examples
from ml.preparation.splits import Split
from ml.preparation.task import TrainingTask, make_task
from ml.runtime.progress import Progress
from ml.studies.options import StudyOptions
from ml.studies.trials import FittedVariant, Variant, fit_recipe

MAX_ROWS = 200_000
# Each network baseline is one of the ensemble's learners on its own.
LEARNERS = {"mlp": "feed-forward", "cnn": "cnn", "lstm": "lstm"}
RNN_CONFIG = TrainingConfig(5e-3, epochs=12)
RNN_UNITS, RNN_STEP = 64, 8
Predictor = Callable[[np.ndarray], np.ndarray]


class _Baseline(TrainableDetector):
    pathway, scale, effort = "baseline", "its own", 1.0

    def __init__(self, detect: Callable[[np.ndarray], Detection]) -> None:
        super().__init__({})
        self._detect = detect

    @classmethod
    def fit(cls, task: TrainingTask, epochs: int, progress: Progress) -> Self:
        raise TypeError("A baseline is made from a function that is already fitted.")

    def detect(self, inputs: np.ndarray) -> Detection:
        return self._detect(inputs)


def baseline_variant(name: str, options: StudyOptions) -> Variant:
    if name in LEARNERS:
        return Variant(_learner_options(name, options.train_options()))
    return Variant(options.train_options(), partial(_fit_classifier, name))


def anomaly_baselines(task: TrainingTask, budget: float, progress: Progress) -> dict[str, TrainedModel]:
    """The hybrid paper's four, with its settings, fitted like its autoencoder on every known class."""
    seed = task.seed
    width = task.validation.inputs.shape[1]
    estimators = {
        "Isolation Forest": (IsolationForest(n_estimators=200, random_state=seed), 50_000),
        "Local Outlier Factor": (LocalOutlierFactor(20, novelty=True), 20_000),
        "Elliptic Envelope": (EllipticEnvelope(support_fraction=0.9, random_state=seed), 3_000),
        "SGD one-class SVM": (
            make_pipeline(
                Nystroem(gamma=1 / width, n_components=300, random_state=seed),
                SGDOneClassSVM(nu=0.05, random_state=seed),
            ),
            50_000,
        ),
    }
    models = {}
    for name, (estimator, most) in estimators.items():
        with warnings.catch_warnings():
            # Flow tables have tied rows and collinear columns. These estimators warn about that, and still work.
            warnings.simplefilter("ignore")
            estimator.fit(task.train.sample(most, seed).inputs)
        models[name] = _calibrated(task, partial(_anomaly_scores, estimator), budget)
        progress.advance(len(models) / len(estimators))
    return models


def _anomaly_scores(estimator: Any, inputs: np.ndarray) -> Detection:
    return Detection(-estimator.score_samples(inputs).astype(np.float64))


def _learner_options(name: str, options: TrainOptions) -> TrainOptions:
    others = [learner for learner in LEARNERS.values() if learner != LEARNERS[name]]
    changes = {"recipe": "ensemble", "selector": NONE, "balancer": NONE, "without": ["gate", "attention", *others]}
    return options.model_copy(update=changes)


def _fit_classifier(
    name: str, examples: Examples, split: Split, options: TrainOptions, progress: Progress
) -> FittedVariant:
    task = make_task(examples, split, options.seed)
    if name == "majority-vote":
        learners = [
            fit_recipe(examples, split, _learner_options(learner, options), progress.span(done / len(LEARNERS))).model
            for done, learner in enumerate(LEARNERS, 1)
        ]
        predict: Predictor = partial(_vote, learners)
    elif name == "rnn":
        predict = _fit_rnn(task, options.epochs, progress)
    else:
        estimator = {
            "random-forest": RandomForestClassifier(200, n_jobs=-1, random_state=task.seed),
            "adaboost": AdaBoostClassifier(
                DecisionTreeClassifier(max_depth=4), n_estimators=50, random_state=task.seed
            ),
        }[name]
        part = task.train.sample(MAX_ROWS, task.seed)
        predict = estimator.fit(part.inputs, part.targets).predict_proba

    def detect(inputs: np.ndarray) -> Detection:
        chances = predict(inputs).astype(np.float64)
        if name == "adaboost":
            # Its probabilities all lie near 1 / classes. This undoes the division that puts them there.
            chances = chances ** (len(task.classes) * (len(task.classes) - 1))
            chances /= chances.sum(axis=1, keepdims=True)
        return Detection(-logit(chances[:, 0].clip(1e-12, 1 - 1e-12)), chances.__getitem__)

    return FittedVariant(_calibrated(task, detect, options.false_alarms), task)


def _vote(learners: list[TrainedModel], inputs: np.ndarray) -> np.ndarray:
    """Each class's share of the votes. Mean probability breaks ties, so that a threshold can fall between them."""
    detections = [detect_all(learner.detectors[:1], inputs, None)[0] for learner in learners]
    chances = np.array([found.families(np.arange(len(inputs))) for found in detections if found.families])
    votes = np.eye(chances.shape[2])[chances.argmax(axis=2)]
    return (0.9 * votes + 0.1 * chances).mean(axis=0)


def _fit_rnn(task: TrainingTask, epochs: int, progress: Progress) -> Predictor:
    """A plain recurrent layer, which reads a flow's inputs a few at a time."""
    from ml.detectors import keras_training  # isort: skip
    from keras import Input, layers, losses, models, ops

    keras_training.set_seed(task.seed)
    width = task.train.inputs.shape[1]
    flow = Input((width,))
    steps = layers.Reshape((-1, RNN_STEP))(ops.pad(flow, [(0, 0), (0, -width % RNN_STEP)]))
    network = models.Model(
        flow, layers.Dense(len(task.classes), "softmax")(layers.SimpleRNN(RNN_UNITS, unroll=True)(steps))
    )
    loss, held = (
        losses.SparseCategoricalCrossentropy(),
        task.validation.sample(keras_training.MAX_VALIDATION_ROWS, task.seed),
    )

    def predict(inputs: np.ndarray) -> np.ndarray:
        return keras_training.predict(network, inputs)[0]

    def validate() -> dict[str, float]:
        return {"val_loss": float(loss(held.targets, predict(held.inputs)))}

    def batch_of(rows: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        return task.train.inputs[rows], [task.train.targets[rows]]

    training_spec = keras_training.TrainingSpec(
        network, [(1.0, loss)], RNN_CONFIG, len(task.train.targets), batch_of, validate
    )
    keras_training.train("RNN", training_spec, epochs, task.seed, progress)
    return predict


def _calibrated(task: TrainingTask, detect: Callable[[np.ndarray], Detection], budget: float) -> TrainedModel:
    held = task.validation.take(np.flatnonzero(task.validation.targets == 0)).sample(MAX_CALIBRATION_FLOWS, task.seed)
    calibration = Calibration.within(detect(held.inputs).scores[:, None], [1.0], budget)
    manifest = ModelManifest.model_construct(
        data="the study's flows", features=task.features, classes=task.classes, groups={}
    )
    benign = held.values[:BENIGN_SAMPLE]
    return TrainedModel(manifest, [_Baseline(detect)], calibration, benign, benign[:1], np.zeros(1, np.uint64))
