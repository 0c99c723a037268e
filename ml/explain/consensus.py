"""Where SHAP, LIME and attention agree."""

from collections.abc import Mapping
from dataclasses import dataclass

TOP = 5


@dataclass
class Consensus:
    methods: list[str]
    ranks: dict[str, list[int | None]]
    """For each feature in any method's top five, its rank in each method, or None outside that top five."""
    sentence: str


def consensus(weights: Mapping[str, Mapping[str, float]]) -> Consensus:
    """Compare methods by the sizes that each gives to features."""
    tops = [sorted(filter(each.get, each), key=lambda name: -abs(each[name]))[:TOP] for each in weights.values()]
    ranks = {name: [top.index(name) + 1 if name in top else None for top in tops] for names in tops for name in names}
    ranks = dict(sorted(ranks.items(), key=lambda entry: (entry[1].count(None), sum(filter(None, entry[1])))))
    methods = list(weights)
    if len(methods) < 2:
        return Consensus(methods, ranks, f"Only {methods[0]} ranks this flow's features.")
    shared = [name for name, places in ranks.items() if all(places)]
    if len(methods) > 2 and not shared:
        pair = consensus({method: weights[method] for method in methods[:2]}).sentence
        return Consensus(methods, ranks, f"{pair} No feature is in the top five of all {len(methods)} methods.")
    agreed = f"agree on {_listed(shared)}" if shared else "share none of their top five features"
    return Consensus(methods, ranks, f"{_listed(methods)} {agreed}.")


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))
