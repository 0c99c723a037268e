"""Recipes: named combinations of a feature selector, a balancer and detectors."""

from dataclasses import dataclass

from ml.detectors import DETECTORS

SELECTOR, BALANCER, CROSS_VALIDATION = "selector", "balancer", "cross-validation"


@dataclass(frozen=True)
class Recipe:
    summary: str
    detectors: tuple[str, ...]
    selector: str | None = None
    balancer: str | None = None
    cross_validated: bool = False
    """Whether out-of-fold scores of its training flows help to set its thresholds."""
    needs_labels: bool = True
    """If not, it learns what is normal from all the flows that it is given."""

    @property
    def shares(self) -> dict[str, float]:
        """Each detector's share of the false-alarm budget."""
        total = sum(DETECTORS[name].share for name in self.detectors)
        return {name: DETECTORS[name].share / total for name in self.detectors}

    @property
    def published(self) -> bool:
        """Whether any of its detectors comes from a paper."""
        return any(DETECTORS[name].published for name in self.detectors)

    @property
    def parts(self) -> list[str]:
        """What an ablation may leave out: any detector but the first, their layers, and the steps around them."""
        layers = [part for name in self.detectors for part in DETECTORS[name].parts]
        steps = {SELECTOR: self.selector, BALANCER: self.balancer, CROSS_VALIDATION: self.cross_validated}
        return list(dict.fromkeys([*self.detectors[1:], *layers, *filter(steps.get, steps)]))


RECIPES = {
    "fused": Recipe(
        "Boosted trees, a small network and the distance to benign flows, alone and in agreement. Takes a minute.",
        detectors=("trees", "dense", "novelty", "agreement"),
        cross_validated=True,
    ),
    "site-baseline": Recipe(
        "Learns your own network's normal traffic and each host's habits, with no labels. Takes seconds.",
        detectors=("novelty",),
        needs_labels=False,
    ),
    "hybrid": Recipe(
        "A CNN-GRU with attention names known attacks, and an autoencoder flags unfamiliar flows. Takes minutes.",
        detectors=("cnn-gru", "autoencoder"),
        selector="forest",
    ),
    "sequence": Recipe(
        "Convolutions, a BiLSTM and attention read each flow after its host's 19 earlier ones. Takes minutes.",
        detectors=("sequence",),
        balancer="smote",
    ),
    "ensemble": Recipe(
        "A gate weighs a CNN, an LSTM and a feed-forward network for each flow. Takes minutes.",
        detectors=("ensemble",),
        selector="imoa",
        balancer="wgan-gp",
    ),
    "lenet-lstm": Recipe(
        "LeNet-5 joined with an LSTM, trained on classes that a GAN has balanced. Takes minutes.",
        detectors=("lenet-lstm",),
        balancer="igan",
    ),
    "trees": Recipe("Boosted trees (LightGBM), the baseline for every other recipe. Takes seconds.", ("trees",)),
}
DEFAULT_RECIPE = "fused"
BASELINE_RECIPE = "trees"
PARTS = list(
    dict.fromkeys(
        [
            *(part for recipe in RECIPES.values() for part in recipe.parts),
            *(part for listing in DETECTORS.values() for part in listing.parts),
        ]
    )
)
"""What can be left out of any recipe, or of a detector that is named in place of a recipe's."""
