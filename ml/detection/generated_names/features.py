"""What the network reads: a label's characters, how usual they are in popular names, and the words that they spell."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from ml.detection.generated_names.labels import ChosenLabel

ALPHABET = "abcdefghijklmnopqrstuvwxyz0123456789-_"
SYMBOLS = len(ALPHABET) + 1
"""Symbol 0 stands before a label and after it."""
INPUTS = ("characters", "per_character", "per_name", "suffix")
PER_CHARACTER, PER_NAME = 12, 29
_CODES = bytes.maketrans(ALPHABET.encode(), bytes(range(1, SYMBOLS)))
_VOWELS = [ALPHABET.index(vowel) + 1 for vowel in "aeiou"]
_ORDERS, _SLOTS = 5, 4_194_301
_SMOOTHING = (1, 10, 10, 8, 6)
"""For each n-gram length, how many observations the estimate from shorter n-grams is worth."""
_UNKNOWN_COST = 11.0


@dataclass(frozen=True)
class NameStatistics:
    """Counts over popular names. They hold no name."""

    ngrams: np.ndarray
    """How often each n-gram occurs, by `_slots`."""
    words: np.ndarray
    """English words, the commonest first."""
    word_uses: np.ndarray
    suffixes: np.ndarray

    @classmethod
    def counted(cls, popular: Sequence[ChosenLabel], words: Sequence[str], suffixes: Sequence[str]) -> "NameStatistics":
        made = cls(np.zeros(_SLOTS, np.int32), np.array(words, "S"), np.zeros(len(words), np.int32), np.array(suffixes))
        for rows in by_length(popular):
            for ngrams, contexts in _slots(_codes([popular[row].label for row in rows])):
                np.add.at(made.ngrams, np.append(ngrams, contexts), 1)
        uses = Counter(rank for each in popular for _, rank in made.split(each.label) if rank >= 0)
        made.word_uses[list(uses)] = list(uses.values())
        return made

    @classmethod
    def load(cls, path: Path) -> "NameStatistics":
        with np.load(path) as arrays:
            return cls(**arrays)

    def save(self, path: Path) -> None:
        np.savez_compressed(
            path, ngrams=self.ngrams, words=self.words, word_uses=self.word_uses, suffixes=self.suffixes
        )

    @cached_property
    def _ranks(self) -> dict[str, int]:
        """The beginning of a word has -1, so that a search can stop where no word goes on."""
        words = self.words.astype(str).tolist()
        ranks = dict(zip(words, range(len(words)), strict=True))
        for word in words:
            while (word := word[:-1]) and word not in ranks:
                ranks[word] = -1
        return ranks

    def split(self, label: str) -> list[tuple[int, int]]:
        """The likeliest division into words by Zipf's law, as lengths and ranks. A character in no word has rank -1."""
        ranks, size = self._ranks, len(label)
        costs, first = [0.0] * (size + 1), [(1, -1)] * size
        for start in range(size - 1, -1, -1):
            best = costs[start + 1] + _UNKNOWN_COST
            for end in range(start + 1, size + 1):
                if (rank := ranks.get(label[start:end])) is None:
                    break
                if rank >= 0 and (cost := costs[end] + math.log(10 * rank + 50)) < best:
                    best, first[start] = cost, (end - start, rank)
            costs[start] = best
        parts, at = [], 0
        while at < size:
            parts.append(first[at])
            at += first[at][0]
        return parts

    def inputs(self, names: Sequence[ChosenLabel], counted: bool = False) -> list[np.ndarray]:
        """`INPUTS` for labels of one length.

        Names that were `counted` are taken out of the counts, so that in training they look like names never seen.
        """
        codes = _codes([name.label for name in names])
        count, size = codes.shape
        chance, surprises = np.full((count, size + 1), 1 / SYMBOLS), []
        for (ngrams, contexts), weight in zip(_slots(codes), _SMOOTHING, strict=True):
            seen, tried = (self.ngrams[slots] - counted * _repeats(slots) for slots in (ngrams, contexts))
            chance = (np.minimum(seen, tried) + weight * chance) / (tried + weight)
            surprises.append(-np.log(chance) / 3 - 1)
        surprise = np.stack(surprises, -1)

        lengths, ranks = np.array([part for name in names for part in self.split(name.label)]).T
        known = ranks >= 0
        rarity = np.where(known, np.log(ranks + 10) / 4 - 1.5, 1.5)
        use = known * np.log1p((self.word_uses[ranks] - counted).clip(0)) / 3
        each = np.repeat(np.stack([known, np.log(lengths), rarity, use, lengths >= 4], -1), lengths, 0)
        edges = np.zeros((count * size, 2))
        edges[lengths.cumsum() - lengths, 0] = edges[lengths.cumsum() - 1, 1] = 1
        words = np.hstack([edges, each]).reshape(count, size, -1)
        per_character = np.concatenate([surprise[:, :-1], words], -1)

        starts = words[..., 0]
        per_name = np.column_stack(
            [
                *(per_character.mean(1), surprise.sum(1) / 8, surprise[:, -1, 2::2]),
                *(np.full(count, math.log(size) - 2.3), np.log(starts.sum(1)), words[..., 3].min(1)),
                *(words[..., 4].max(1), words[..., 5].min(1), words[..., 5].max(1)),
                (starts * (words[..., 5] * 3 + words[..., 4] * 4 - 4.5)).sum(1) / 5,
                *(np.isin(codes, _VOWELS).mean(1), (codes > 26).mean(1), (1 / _repeats(codes)).mean(1)),
            ]
        )
        numbers = {suffix: number for number, suffix in enumerate(self.suffixes.tolist(), 2)}
        suffixes = [numbers.get(name.suffix, int("." in name.suffix)) for name in names]
        return [codes.astype("i4"), per_character.astype("f4"), per_name.astype("f4"), np.array(suffixes, "i4")]


def by_length(names: Sequence[ChosenLabel | None], most: int = 1024) -> Iterator[list[int]]:
    """Batches of the places of equally long labels, which need no padding."""
    places = defaultdict(list)
    for place, name in enumerate(names):
        if name:
            places[len(name.label)].append(place)
    for same in places.values():
        yield from (same[at : at + most] for at in range(0, len(same), most))


def _codes(labels: list[str]) -> np.ndarray:
    return np.frombuffer("".join(labels).encode().translate(_CODES), np.uint8).reshape(len(labels), -1)


def _repeats(values: np.ndarray) -> np.ndarray:
    """How often each value occurs in its row."""
    return (values[:, :, None] == values[:, None, :]).sum(2)


def _slots(codes: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each n-gram length, where the n-gram that ends at each character is counted, and where its context is."""
    padded = np.pad(codes.astype(np.int64), ((0, 0), (_ORDERS - 1, 1)))
    own = padded[:, _ORDERS - 1 :]
    context = np.ones_like(own)
    for back in range(1, _ORDERS + 1):
        yield (context * 41 + own + 1) % _SLOTS, context * 41 % _SLOTS
        if back < _ORDERS:
            context = context * 41 + padded[:, _ORDERS - 1 - back : -back] + 1
