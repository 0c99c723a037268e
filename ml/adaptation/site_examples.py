"""A site's flows, a few of them labelled, encoded with the features and classes of the model to be adapted."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from ml.adaptation.local_detector import prior_of
from ml.flows.labels import class_key
from ml.flows.model_inputs import input_columns, model_inputs
from ml.flows.table import BENIGN
from ml.models.model import TrainedModel
from ml.preparation.encoding import fit_features, to_values
from ml.preparation.examples import true_families
from ml.preparation.pieces import scored_rows
from ml.preparation.task import DataPart

MAX_FLOWS = 20_000
UNLABELLED = -1


@dataclass
class SiteExamples:
    """One row for each flow, or for each piece if the model reads pieces."""

    part: DataPart
    """The model's features come first. A target is an index into `classes`, or `UNLABELLED`."""
    classes: list[str]
    """The model's classes, then those that only the labels have."""
    groups: dict[str, str | None]
    priors: np.ndarray
    """The base model's log-odds of attack for each row."""
    flows: np.ndarray
    """The flow that each row belongs to."""

    @classmethod
    def of(cls, model: TrainedModel, flows: pa.Table, *, native: bool) -> Self:
        rows, parents = scored_rows(flows)
        features, values = model.manifest.features, model.scorer().read(flows)[0]
        priors = prior_of(model.assess(values).scores)
        own = [name for name in input_columns(rows.schema, "native") if name not in model.columns]
        if native and model.dialect is None and own:
            table = model_inputs(rows, own)
            added = fit_features(table, keep_constant=True)
            features, values = [*features, *added], np.hstack([values, to_values(added, table)])

        names = true_families(flows).to_pylist()
        classes, groups = {class_key(name): name for name in model.manifest.classes}, dict(model.groups)
        for name in sorted(set(names) - {None, BENIGN}):
            groups.setdefault(classes.setdefault(class_key(name), name), flows["group"][names.index(name)].as_py())
        places = {name: list(classes).index(class_key(name)) for name in set(names) - {None}}
        targets = np.array([places.get(name, UNLABELLED) for name in names])
        owners = np.arange(flows.num_rows) if parents is None else parents
        return cls(DataPart(features, values, targets[owners]), list(classes.values()), groups, priors, owners)

    @property
    def labelled(self) -> np.ndarray:
        return self.part.targets != UNLABELLED
