"""Recipes: named combinations of a feature selector and detectors."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    summary: str
    detectors: dict[str, float]
    """Each detector's name and its share of the false-alarm budget."""
    selector: str | None = None


RECIPES = {
    "hybrid": Recipe(
        "A CNN-GRU with attention names known attacks, and an autoencoder flags unfamiliar flows. Takes minutes.",
        detectors={"cnn-gru": 0.85, "autoencoder": 0.15},
        selector="forest",
    ),
    "trees": Recipe("Boosted trees (LightGBM), the baseline for every other recipe. Takes seconds.", {"trees": 1.0}),
}
DEFAULT_RECIPE = "hybrid"
BASELINE_RECIPE = "trees"
