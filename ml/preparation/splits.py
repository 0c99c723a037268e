"""Dividing examples into training, validation and test parts."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ml.errors import InputError
from ml.flows.labels import class_key
from ml.preparation.examples import Examples

MIN_BENIGN = 20
MIN_SAMPLED = 50
TRAIN, VALIDATION, TEST, UNUSED = range(4)


class SplitOptions(Protocol):
    """The training options that decide a split."""

    sample: int | None
    withhold: list[str]
    seed: int

    @property
    def split(self) -> str: ...

    @property
    def split_by(self) -> str: ...


@dataclass
class Split:
    """Positions in the examples. Flows with equal inputs are never in different parts."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


def split_examples(examples: Examples, options: SplitOptions) -> Split:
    """Split by class or by time. Withheld classes, and any flow identical to one of theirs, go to the test part."""
    duplicates = _DuplicateGroups(examples, options)
    shares = _shares(options)
    if options.split_by == "time":
        return duplicates.split(_by_time(examples.places["end"][duplicates.rows], duplicates.numbers, shares))
    parts = np.empty(len(duplicates.classes), dtype=np.int8)
    for members in duplicates.shuffled_classes():
        # A class with one distinct flow only trains, and one with two is also tested.
        tested = max(round(len(members) * shares[TEST]), len(members) >= 2)
        validated = max(round(len(members) * shares[VALIDATION]), len(members) >= 3)
        parts[members] = np.repeat([TEST, VALIDATION, TRAIN], [tested, validated, len(members) - tested - validated])
    return duplicates.split(parts[duplicates.numbers])


def folds(examples: Examples, options: SplitOptions, count: int) -> list[Split]:
    """Stratified folds: each flow is tested in one of them, and flows of withheld classes in all.

    What a fold does not test is divided between training and validation in the proportions of `options.split`.
    """
    duplicates = _DuplicateGroups(examples, options)
    shares = _shares(options)
    parts = np.full((count, len(duplicates.classes)), TRAIN, dtype=np.int8)
    assigned = 0
    for members in duplicates.shuffled_classes():
        fold_numbers = (assigned + np.arange(len(members))) % count
        assigned += len(members)
        for fold in range(count):
            rest = duplicates.random.permutation(members[fold_numbers != fold])
            validated = max(round(len(rest) * shares[VALIDATION] / (1 - shares[TEST])), len(rest) >= 2)
            parts[fold, members[fold_numbers == fold]] = TEST
            parts[fold, rest[:validated]] = VALIDATION
    return [duplicates.split(fold[duplicates.numbers]) for fold in parts]


def stratified_sample(targets: np.ndarray, size: int, random: np.random.Generator) -> np.ndarray:
    """Sorted positions of about `size` rows in class proportions, without losing the rare classes."""
    if size >= len(targets):
        return np.arange(len(targets))
    picked = []
    for target in np.unique(targets):
        members = np.flatnonzero(targets == target)
        picked.append(random.permutation(members)[: max(MIN_SAMPLED, round(len(members) * size / len(targets)))])
    return np.sort(np.concatenate(picked))


class _DuplicateGroups:
    """The sampled examples, grouped into sets of flows with equal inputs."""

    def __init__(self, examples: Examples, options: SplitOptions) -> None:
        self.random = np.random.default_rng(options.seed)
        self.rows = stratified_sample(examples.targets, options.sample or len(examples.targets), self.random)
        self._targets = examples.targets[self.rows]
        # Groups are numbered by first appearance, not by hash, so one flow's values cannot change where others go. For
        # a site baseline, duplicates are not grouped: normal traffic repeats, and thresholds set without repeats are
        # too high.
        keys = examples.fingerprints[self.rows] if len(examples.classes) > 1 else self.rows
        _, firsts, numbers = np.unique(keys, return_index=True, return_inverse=True)
        self.numbers = np.argsort(np.argsort(firsts))[numbers]
        self.classes = self._targets[np.sort(firsts)]
        withheld = np.isin(self._targets, _withheld(examples.classes, options.withhold))
        self._withheld = np.isin(self.numbers, self.numbers[withheld])
        if (benign := int((self.classes == 0).sum())) < MIN_BENIGN:
            raise InputError(f"Setting thresholds needs at least {MIN_BENIGN} distinct benign flows, not {benign}.")

    def shuffled_classes(self) -> list[np.ndarray]:
        return [self.random.permutation(np.flatnonzero(self.classes == target)) for target in np.unique(self.classes)]

    def split(self, parts: np.ndarray) -> Split:
        """The split that puts each sampled flow in the given part, unless it is withheld."""
        parts = np.where(self._withheld, TEST, parts)
        if self._targets.any() and not self._targets[parts == TRAIN].any():
            raise InputError(
                "No attack is left to train on: each one is withheld, identical to a benign flow or, in a split by "
                "time, too late."
            )
        for part, name in {TRAIN: "training", VALIDATION: "validation"}.items():
            if self._targets[parts == part].all():
                raise InputError(f"The {name} part has no benign flow of its own; split by class, or add benign flows.")
        if not (parts == TEST).any():
            raise InputError("Every flow of the test part repeats an earlier one; split by class.")
        return Split(*(self.rows[parts == part] for part in (TRAIN, VALIDATION, TEST)))


def _shares(options: SplitOptions) -> np.ndarray:
    return np.array([int(share) for share in options.split.split("/")]) / 100


def _by_time(ends: np.ndarray, duplicates: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Each flow's part. One without a time, or equal to a flow of an earlier part, is left out."""
    if np.isnan(ends).all():
        raise InputError(
            "These flows have no times to split by; split by class, or say that they are in capture order."
        )
    cuts = np.nanquantile(ends, np.cumsum(shares)[:TEST])
    parts = np.where(np.isnan(ends), UNUSED, np.searchsorted(cuts, ends))
    earliest = np.full(duplicates.max() + 1, UNUSED)
    np.minimum.at(earliest, duplicates, parts)
    return np.where(parts == earliest[duplicates], parts, UNUSED)


def _withheld(classes: list[str], names: list[str]) -> list[int]:
    attacks = {class_key(name): index for index, name in enumerate(classes) if index}
    for name in names:
        if class_key(name) not in attacks:
            raise InputError(f"There is no attack class {name!r} to withhold; the data has {', '.join(classes[1:])}.")
    return [attacks[class_key(name)] for name in names]
