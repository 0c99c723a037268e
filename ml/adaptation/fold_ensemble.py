"""Boosted trees for few labels. There are none to spare for validation, so each label is scored out of fold."""

from dataclasses import dataclass
from typing import Any, Self

import lightgbm
import numpy as np

from ml.detectors.trees import as_onnx

FOLDS = 5
ROUNDS = 100
# Random splits on random features prevent overfitting to a few hundred flows.
SETTINGS = {
    "extra_trees": True,
    "feature_fraction": 0.4,
    "num_leaves": 15,
    "min_data_in_leaf": 3,
    "min_data_in_bin": 1,
    "max_bin": 63,
    "lambda_l2": 1.0,
    "feature_pre_filter": False,
    "deterministic": True,
    "force_col_wise": True,
    "num_threads": 1,
    "verbosity": -1,
}


@dataclass
class FoldEnsemble:
    """A booster for each fold. Margins have one column for two classes, and otherwise one for each class."""

    boosters: list[lightgbm.Booster]
    unseen: np.ndarray
    """Each training row's out-of-fold margins."""

    @classmethod
    def of_attacks(cls, inputs: np.ndarray, attacks: np.ndarray, seed: int) -> Self:
        return cls._fit(inputs, attacks, seed, ROUNDS, objective="binary", num_class=1)

    @classmethod
    def of_families(cls, inputs: np.ndarray, targets: np.ndarray, seed: int) -> Self:
        return cls._fit(inputs, targets, seed, ROUNDS // 2, objective="multiclass", num_class=int(targets.max()) + 1)

    @classmethod
    def _fit(cls, inputs: np.ndarray, targets: np.ndarray, seed: int, rounds: int, **goal: Any) -> Self:
        shuffled = np.random.default_rng(seed).permutation(len(targets))
        folds = np.empty(len(targets), int)
        folds[shuffled[np.argsort(targets[shuffled], kind="stable")]] = np.arange(len(targets)) % FOLDS
        boosters, unseen = [], np.empty((len(targets), goal["num_class"]))
        for fold in range(FOLDS):
            own = folds != fold
            # Every booster starts from even odds, even one whose folds lack a class.
            flows = lightgbm.Dataset(inputs[own], targets[own], init_score=np.zeros_like(unseen[own]).squeeze())
            boosters.append(lightgbm.train({**SETTINGS, **goal, "seed": (seed + fold) % 2**31}, flows, rounds))
            unseen[~own] = _margins(boosters[-1], inputs[~own])
        return cls(boosters, unseen)

    def margins(self, inputs: np.ndarray) -> np.ndarray:
        return np.mean([_margins(booster, inputs) for booster in self.boosters], axis=0)

    def graph(self) -> bytes:
        """An ONNX graph of the boosters' summed margins."""
        dumps = [booster.dump_model() for booster in self.boosters]
        return as_onnx(dumps[0] | {"tree_info": [tree for dump in dumps for tree in dump["tree_info"]]})


def _margins(booster: lightgbm.Booster, inputs: np.ndarray) -> np.ndarray:
    return np.asarray(booster.predict(inputs, raw_score=True, num_threads=1)).reshape(len(inputs), -1)
