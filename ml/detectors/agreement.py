"""Fisher's method: combines a classifier and novelty, so that a flow that both find slightly unusual can alert."""

import json
from collections.abc import Sequence
from typing import Self

import numpy as np

from ml.detectors.contract import Combiner, Detection
from ml.detectors.tail_probability import Rarity
from ml.runtime.npy import from_npy, to_npy

BENIGN, MEMBERS = "benign-scores.npy", "members.json"


class AgreementCombiner(Combiner):
    pathway = "agreement"
    scale = "summed rarity among benign flows"

    def __init__(self, files: dict[str, bytes]) -> None:
        super().__init__(files)
        benign = from_npy(files[BENIGN])
        self._rarity = Rarity(benign)
        self.members: list[int] = json.loads(files[MEMBERS]) if MEMBERS in files else list(range(benign.shape[1]))
        """The positions, in the model, of the detectors that it combines."""

    @classmethod
    def fit_to(cls, benign: Sequence[Detection]) -> Self:
        # Classifiers trained on the same labels make the same errors, so two would outweigh the unsupervised detectors.
        classifiers = [at for at, each in enumerate(benign) if each.families]
        members = [at for at in range(len(benign)) if at not in classifiers[1:]]
        scores = np.column_stack([benign[at].scores for at in members])
        return cls({BENIGN: to_npy(scores), MEMBERS: json.dumps(members).encode()})

    def combine(self, found: Sequence[Detection]) -> Detection:
        return Detection(self._rarity.of(np.column_stack([found[at].scores for at in self.members])).sum(axis=1))
