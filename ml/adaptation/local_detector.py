"""A detector that adds trees trained on a site's labels to a base model's score, except within benign exclusions."""

import json
from typing import TYPE_CHECKING, Self

import numpy as np

from ml.adaptation.benign_exclusions import BenignExclusions
from ml.detectors import detector_class
from ml.detectors.contract import Detection
from ml.detectors.onnx_network import GRAPH, OnnxDetector
from ml.detectors.trees import softmax
from ml.models.calibration import THRESHOLD, Calibration
from ml.models.manifest import ModelManifest
from ml.models.model import TrainedModel, detect_all
from ml.runtime.npy import from_npy, to_npy
from ml.runtime.progress import Progress

if TYPE_CHECKING:
    from ml.adaptation.fold_ensemble import FoldEnsemble
    from ml.preparation.task import TrainingTask

FAMILY, TERMS, EXCLUSIONS = "family.onnx", "terms.json", "excuses.npy"
BASE = "older/"
MANIFEST, CALIBRATION = f"{BASE}manifest.json", f"{BASE}calibration.npy"
# Where both models name a family, the site's labels outweigh the base model.
BASE_FAMILY_WEIGHT = 0.5
ALERT_PRIOR = 1.0


def prior_of(scores: np.ndarray) -> np.ndarray:
    """Log-odds from a model's scores by pathway: just enough to rank quiet flows, and 1 to 4 for an alert."""
    strongest = scores.max(axis=1).astype(np.float64)
    return np.where(strongest >= THRESHOLD, ALERT_PRIOR + 6 * (strongest - THRESHOLD), strongest / 5)


class LocalDetector(OnnxDetector):
    """Its inputs begin with those of the older model, whose detectors it holds."""

    pathway = "local"
    scale = "log-odds of attack"
    effort = 1.0

    def __init__(self, files: dict[str, bytes]) -> None:
        super().__init__({name: content for name, content in files.items() if not name.startswith(BASE)})
        self.files, self._terms = files, json.loads(files[TERMS])
        self._exclusions = BenignExclusions.from_bytes(files[EXCLUSIONS])
        manifest = ModelManifest.model_validate_json(files[MANIFEST])
        self._width, self._namers = sum(feature.width for feature in manifest.features), manifest.namers
        self._base_detectors = [detector_class(name)(_within(files, f"{BASE}{name}/")) for name in manifest.detectors]
        benign = from_npy(files[CALIBRATION])
        self._calibration = Calibration(benign, np.array(list(manifest.thresholds.values())))

    @classmethod
    def fit(cls, task: "TrainingTask", epochs: int, progress: Progress) -> Self:
        raise TypeError("It is made from an older model, by `ml.adaptation.label_training.learn`.")

    @classmethod
    def from_base(
        cls,
        base: TrainedModel,
        trust: float,
        exclusions: BenignExclusions,
        attacks: "FoldEnsemble",
        families: "FoldEnsemble | None",
        named: list[int],
        classes: int,
    ) -> Self:
        """`trust` weighs the older model's prior. `families` tells apart those of the `classes` that are `named`."""
        terms = {"trust": trust, "boosters": len(attacks.boosters), "named": named, "classes": classes}
        files = {
            GRAPH: attacks.graph(),
            **({FAMILY: families.graph()} if families else {}),
            EXCLUSIONS: exclusions.as_bytes(),
            TERMS: json.dumps(terms).encode(),
            MANIFEST: base.manifest.model_dump_json().encode(),
            CALIBRATION: to_npy(base.calibration.benign),
        }
        for name, detector in zip(base.manifest.detectors, base.detectors, strict=True):
            files |= {f"{BASE}{name}/{file}": content for file, content in detector.files.items()}
        return cls(files)

    def detect(self, inputs: np.ndarray) -> Detection:
        terms, shared = self._terms, np.ascontiguousarray(inputs[:, : self._width])
        found = detect_all(self._base_detectors, shared, None)
        priors = prior_of(self._calibration.scores(np.column_stack([each.scores for each in found])))
        alerts = np.flatnonzero(priors >= ALERT_PRIOR)
        priors[alerts[self._exclusions.contains(shared[alerts])]] = 0
        upheld = (priors >= ALERT_PRIOR) & bool(terms["trust"])
        namers = [each.families for each in found if each.families]

        def named(rows: np.ndarray) -> np.ndarray:
            chances = np.zeros((len(rows), terms["classes"]))
            chances[:, terms["named"]] = 1.0
            if FAMILY in self.files:
                chances[:, terms["named"]] = softmax(self.run(inputs[rows], FAMILY)[0] / terms["boosters"])
            if base := [families(rows) for families in namers[: self._namers]]:
                chances[:, : base[0].shape[1]] += BASE_FAMILY_WEIGHT * upheld[rows, None] * np.mean(base, axis=0)
            return chances / chances.sum(axis=1, keepdims=True)

        return Detection(terms["trust"] * priors + self.run(inputs)[0][:, 0] / terms["boosters"], named)


def _within(files: dict[str, bytes], folder: str) -> dict[str, bytes]:
    return {name.removeprefix(folder): content for name, content in files.items() if name.startswith(folder)}
