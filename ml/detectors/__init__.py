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
    """The parts that an ablation may leave out. The detector finds the user's choice in `TrainingTask.without`."""
    share: float = 0.85
    """Its share of the false-alarm budget, relative to the model's other detectors."""
    combines: bool = False
    """Whether it reads the other detectors' scores, and so must come after them."""
    published: bool = False
    """Whether it comes from a paper, and trains as the paper does if `TrainingTask.published` is set."""


WINDOW = "window"
"""The part of a detector that reads each flow together with its host's earlier flows."""
DETECTORS = {
    "agreement": DetectorEntry("ml.detectors.agreement:AgreementCombiner", share=1.3, combines=True),
    "autoencoder": DetectorEntry("ml.detectors.autoencoder:Autoencoder", share=0.15, published=True),
    "cnn-gru": DetectorEntry("ml.detectors.cnn_gru:CnnGru", ("attention", "gru", "squeeze-excitation"), published=True),
    "dense": DetectorEntry("ml.detectors.dense:Dense", ("attention",), share=0.15),
    "ensemble": DetectorEntry(
        "ml.detectors.ensemble:Ensemble", ("gate", "attention", "cnn", "lstm", "feed-forward"), published=True
    ),
    "lenet-lstm": DetectorEntry("ml.detectors.lenet_lstm:LenetLstm", ("extractor", "lenet", "lstm"), published=True),
    "novelty": DetectorEntry("ml.detectors.novelty:Novelty", share=0.6),
    "sequence": DetectorEntry("ml.detectors.sequence:Sequence", (WINDOW, "attention", "cnn", "lstm"), published=True),
    "trees": DetectorEntry("ml.detectors.trees:Trees"),
}
# Detectors that adaptation adds to a model. No recipe trains them.
ADAPTED = {"local": DetectorEntry("ml.adaptation.local_detector:LocalDetector")}


def detector_class(name: str) -> "type[AlertPathway]":
    return resolve_name((DETECTORS | ADAPTED)[name].path)
