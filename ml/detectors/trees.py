"""Boosted trees: one booster says whether a flow is an attack, and a second names the family."""

from typing import TYPE_CHECKING, Any, Self

import lightgbm
import numpy as np

from ml.detectors.contract import Detection, Detector
from ml.progress import Progress

if TYPE_CHECKING:
    from ml.preparation.task import Task

MOST_ROWS = 500_000
# Below this, threads spend longer waiting for each other than working.
THREADED_ROWS = 100_000
ROUNDS = 150
SETTINGS = {"verbosity": -1, "deterministic": True, "force_col_wise": True, "lambda_l2": 1.0, "min_data_in_leaf": 5}


class Trees(Detector):
    pathway = "trees"
    scale = "log-odds of attack"
    effort = 1.0

    def __init__(self, files: dict[str, bytes]) -> None:
        super().__init__(files)
        self._attack = lightgbm.Booster(model_str=files["attack.txt"].decode())
        self._family = lightgbm.Booster(model_str=files["family.txt"].decode())

    @classmethod
    def fit(cls, task: "Task", epochs: int, progress: Progress) -> Self:
        train, validation = (part.sample(MOST_ROWS, task.seed) for part in (task.train, task.validation))
        counts = np.bincount(train.targets)

        def boost(name: str, targets: list[np.ndarray], weights: np.ndarray | None, done: float, **goal: Any) -> bytes:
            def report(state: lightgbm.callback.CallbackEnv) -> None:
                loss, validation_loss = (result[2] for result in state.evaluation_result_list or [])
                progress.epoch(name, {"loss": loss, "val_loss": validation_loss})
                progress.advance(done + state.iteration / ROUNDS / 2)

            learning = lightgbm.Dataset(train.inputs, targets[0], weight=weights)
            booster = lightgbm.train(
                {**SETTINGS, **goal, "seed": task.seed, "num_threads": 0 if len(train.targets) > THREADED_ROWS else 1},
                learning,
                ROUNDS,
                valid_sets=[learning, learning.create_valid(validation.inputs, targets[1])],
                callbacks=[report, lightgbm.early_stopping(20, verbose=False)],
            )
            return booster.model_to_string().encode()

        attack = boost("attack trees", [train.targets > 0, validation.targets > 0], None, 0.0, objective="binary")
        family = boost(
            "family trees",
            [train.targets, validation.targets],
            np.sqrt(counts.max() / counts)[train.targets],
            0.5,
            objective="multiclass",
            num_class=len(task.classes),
        )
        return cls({"attack.txt": attack, "family.txt": family})

    def detect(self, inputs: np.ndarray) -> Detection:
        scores = np.asarray(self._attack.predict(inputs, raw_score=True))
        return Detection(scores, lambda rows: np.asarray(self._family.predict(inputs[rows])))
