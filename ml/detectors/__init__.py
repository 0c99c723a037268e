"""Detectors, by name. Modules load on first use, so scoring imports only what its model needs.

One that no recipe names is trained with `flowglass train --detectors NAME`.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from ml.detectors.contract import AlertPathway


class DetectorEntry(NamedTuple):
    """What forms and recipes need to know of a detector without loading it."""

    path: str
    parts: tuple[str, ...] = ()
    """What it can be built without. It finds the user's choice in `Task.without`."""
    share: float = 0.85
    """Its claim on the false-alarm budget, relative to the model's other detectors."""
    combines: bool = False
    """Whether it reads the other detectors' scores, and so must come after them."""


DETECTORS = {
    "agreement": DetectorEntry("ml.detectors.agreement:AgreementCombiner", share=1.3, combines=True),
    "autoencoder": DetectorEntry("ml.detectors.autoencoder:Autoencoder", share=0.15),
    "cnn-gru": DetectorEntry("ml.detectors.cnn_gru:CnnGru", ("attention", "gru", "squeeze-excitation")),
    "dense": DetectorEntry("ml.detectors.dense:Dense", ("attention",), share=0.15),
    "ensemble": DetectorEntry("ml.detectors.ensemble:Ensemble", ("gate", "attention", "cnn", "lstm", "feed-forward")),
    "lenet-lstm": DetectorEntry("ml.detectors.lenet_lstm:LenetLstm", ("extractor", "lenet", "lstm")),
    "novelty": DetectorEntry("ml.detectors.novelty:Novelty", share=0.6),
    "sequence": DetectorEntry("ml.detectors.sequence:Sequence", ("window", "attention", "cnn", "lstm")),
    "trees": DetectorEntry("ml.detectors.trees:Trees"),
}
# What adapting adds to a model. No recipe trains it.
ADAPTED = {"local": DetectorEntry("ml.adaptation.local_detector:LocalDetector")}


def detector_class(name: str) -> "type[AlertPathway]":
    return resolve_name((DETECTORS | ADAPTED)[name].path)
