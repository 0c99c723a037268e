"""Fisher's combination of a model's other detectors: a flow that each finds a little odd is very odd."""

import io
from collections.abc import Sequence
from typing import Self

import numpy as np

from ml.detectors.contract import Combiner, Detection
from ml.evaluation.calibration import Rarity

BENIGN = "benign-scores.npy"


class Agreement(Combiner):
    pathway = "agreement"
    scale = "summed rarity among benign flows"

    def __init__(self, files: dict[str, bytes]) -> None:
        super().__init__(files)
        self._rarity = Rarity(np.load(io.BytesIO(files[BENIGN]), allow_pickle=False))

    @classmethod
    def fit_to(cls, benign: Sequence[Detection]) -> Self:
        file = io.BytesIO()
        np.save(file, np.column_stack([each.scores for each in benign]))
        return cls({BENIGN: file.getvalue()})

    def combine(self, found: Sequence[Detection]) -> Detection:
        return Detection(self._rarity.of(np.column_stack([each.scores for each in found])).sum(axis=1))
