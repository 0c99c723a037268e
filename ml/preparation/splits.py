"""Dividing examples into training, validation and test parts."""

from dataclasses import dataclass

import numpy as np

from ml.errors import InputError
from ml.options import SelectOptions
from ml.preparation.examples import Examples

FEWEST_BENIGN = 20
FEWEST_SAMPLED = 50
TRAIN, VALIDATION, TEST = range(3)


@dataclass
class Split:
    """Positions in the examples. Flows with equal inputs are always in the same part."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


def split_examples(examples: Examples, options: SelectOptions) -> Split:
    """Split class by class. Withheld classes, and any flow identical to one of theirs, go to the test part."""
    random = np.random.default_rng(options.seed)
    chosen = stratified_sample(examples.targets, options.sample or len(examples.targets), random)
    targets = examples.targets[chosen]
    # Twins are numbered by first appearance, not by hash, so a flow's values have no say in where others land.
    _, firsts, twins = np.unique(examples.fingerprints[chosen], return_index=True, return_inverse=True)
    twins = np.argsort(np.argsort(firsts))[twins]
    twin_classes = targets[np.sort(firsts)]

    shares = np.array([int(share) for share in options.split.split("/")]) / 100
    parts = np.empty(len(firsts), dtype=np.int8)
    for target in np.unique(twin_classes):
        members = random.permutation(np.flatnonzero(twin_classes == target))
        # A class with one distinct flow only trains, and one with two is also tested.
        tested = max(round(len(members) * shares[TEST]), len(members) >= 2)
        validated = max(round(len(members) * shares[VALIDATION]), len(members) >= 3)
        parts[members] = np.repeat([TEST, VALIDATION, TRAIN], [tested, validated, len(members) - tested - validated])
    parts[twins[np.isin(targets, _withheld(examples.classes, options.withhold))]] = TEST

    benign = int((twin_classes == 0).sum())
    if benign < FEWEST_BENIGN:
        raise InputError(f"Setting thresholds needs at least {FEWEST_BENIGN} distinct benign flows, not {benign}.")
    split = Split(*(chosen[parts[twins] == part] for part in (TRAIN, VALIDATION, TEST)))
    if not examples.targets[split.train].any():
        raise InputError("No attack is left to train on: each one is withheld or identical to a benign flow.")
    return split


def stratified_sample(targets: np.ndarray, size: int, random: np.random.Generator) -> np.ndarray:
    """Sorted positions of about `size` rows in class proportions, without losing the rare classes."""
    if size >= len(targets):
        return np.arange(len(targets))
    picked = []
    for target in np.unique(targets):
        members = np.flatnonzero(targets == target)
        picked.append(random.permutation(members)[: max(FEWEST_SAMPLED, round(len(members) * size / len(targets)))])
    return np.sort(np.concatenate(picked))


def _withheld(classes: list[str], names: list[str]) -> list[int]:
    attacks = {name.casefold(): index for index, name in enumerate(classes) if index}
    for name in names:
        if name.casefold() not in attacks:
            raise InputError(f"There is no attack class {name!r} to withhold; the data has {', '.join(classes[1:])}.")
    return [attacks[name.casefold()] for name in names]
