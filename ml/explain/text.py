"""One flow's explanation as a few lines of text."""

from collections.abc import Iterator
from typing import Any

from ml.explain.flow import POOR_FIT

MOST_FEATURES = 15


def lines_of(explanation: dict[str, Any]) -> Iterator[str]:
    yield explanation["reason"]
    yield "{family}, score {score:.2f}. The {explains} pathway gives {output:.2f} ({scale}).".format(**explanation)
    if explanation["method"] == "lime":
        yield f"The local model's fit (R squared) is {explanation['fit']:.2f}."
        if explanation["fit"] < POOR_FIT:
            yield "That is too poor to rank features by; use the shap method."
            return
    for feature in explanation["features"][:MOST_FEATURES]:
        value = feature.get("condition") or f"{feature['name']} = {feature['shown']}"
        yield f"{feature['weight']:+8.3f}  {value} (benign: {feature['usual']})"
