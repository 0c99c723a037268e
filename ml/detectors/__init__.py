"""Detectors, by name. Modules load on first use, so scoring imports only what its model needs."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ml.detectors.contract import Detector

DETECTORS = {
    "autoencoder": "ml.detectors.autoencoder:Autoencoder",
    "cnn-gru": "ml.detectors.cnn_gru:CnnGru",
    "trees": "ml.detectors.trees:Trees",
}


def detector_class(name: str) -> "type[Detector]":
    return resolve_name(DETECTORS[name])
