"""Studies, by name. Each is a module with `run(context) -> StudyFindings`, loaded on first use."""

from typing import Any, NamedTuple

from ml.models.recipes import BASELINE_RECIPE


class Study(NamedTuple):
    title: str
    question: str
    module: str
    fields: tuple[str, ...]
    """The options that it reads, in the order that a form shows them."""
    defaults: dict[str, Any] = {}  # noqa: RUF012
    sources: dict[str, str] = {}  # noqa: RUF012
    """What it reads besides the labelled flows, each with a description."""


_RECIPE = ("recipe", "selector", "balancer")
_PROTOCOL = ("false_alarms", "sample", "seed", "training", "epochs", "split", "split_by", "capture_order")

STUDIES = {
    "compare": Study(
        "Compare",
        "How do recipes and baselines differ on the same folds?",
        "compare",
        ("recipes", "baselines", "folds", "features", *_PROTOCOL),
    ),
    "ablation": Study(
        "Ablation",
        "What does each part of a recipe add?",
        "ablation",
        (*_RECIPE, "steps", "parts", "folds", "withhold", "features", *_PROTOCOL),
        {"folds": 3},
    ),
    "unseen": Study(
        "Unseen attacks",
        "Is an attack class detected when no fitted step has seen it?",
        "unseen",
        (*_RECIPE, "withhold", "choose", "features", *_PROTOCOL),
    ),
    "cross-domain": Study(
        "Cross-domain",
        "Does a model trained on one source work on another, untouched or adapted?",
        "cross_domain",
        (*_RECIPE, "adapt", *_PROTOCOL),
        {"features": "core"},
        {"target": "Labelled flows from another source, to test on."},
    ),
    "selection": Study(
        "Selection",
        "Which selector keeps the fewest features at the least cost?",
        "selection",
        ("recipe", "selectors", "folds", "keep", "features", *_PROTOCOL),
        {"recipe": BASELINE_RECIPE},
    ),
    "balancing": Study(
        "Balancing",
        "Do generated flows help a model to name the rare classes?",
        "balancing",
        ("recipe", "balancers", "folds", "features", *_PROTOCOL),
        {"recipe": BASELINE_RECIPE},
    ),
    "packet-loss": Study(
        "Packet loss",
        "What happens to false alarms and recall when a capture loses packets?",
        "packet_loss",
        (*_RECIPE, "lose", "features", *_PROTOCOL),
        {},
        {"benign": "A packet capture of harmless traffic.", "attack": "A packet capture of an attack."},
    ),
}
