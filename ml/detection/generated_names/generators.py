"""Made-up names in the styles that malware uses, so that training sees far more kinds than any collection holds."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from random import Random
from string import ascii_lowercase as LETTERS
from string import digits as DIGITS

from ml.detection.generated_names.labels import ChosenLabel

VOWELS, CONSONANTS = "aeiou", "bcdfghjklmnpqrstvwxz"
CHEAP_SUFFIXES = {
    **{"com": 36, "net": 20, "org": 9, "info": 7, "biz": 7, "ru": 6, "ddns.net": 3, "dyndns.org": 1, "duckdns.org": 1},
    **dict.fromkeys(("cc", "eu", "in", "pw", "su", "top", "xyz", "ws", "co.uk", "cn", "me", "tk", "online", "us"), 1),
}
_ENDINGS = (
    "us",
    "um",
    "is",
    "it",
    "ur",
    "am",
    "em",
    "ae",
    "as",
    "os",
    "es",
    "ibus",
    "orum",
    "ent",
    "ia",
    "i",
    "o",
    "a",
)
_NAMES_A_FAMILY = 25
Style = Callable[[Random, Sequence[str]], Callable[[], str]]
"""Given English words, commonest first, it draws one family's parameters and returns what makes its labels."""


def _lengths(rng: Random, least: int, usual: int, most: int) -> Callable[[], int]:
    shortest = int(rng.triangular(least, most, usual))
    return partial(rng.randint, shortest, shortest + rng.choice((0, 2, 4, 8)))


def letters(rng: Random, _: Sequence[str]) -> Callable[[], str]:
    alphabet, length = LETTERS[: rng.choice((25, 26))], _lengths(rng, 5, 6, rng.choice((10, 16, 28)))
    return lambda: "".join(rng.choices(alphabet, k=length()))


def encoded(rng: Random, _: Sequence[str]) -> Callable[[], str]:
    """Hashes and counters in base 16, 32 or 36."""
    alphabet = rng.choice((DIGITS + "abcdef", LETTERS + "234567", LETTERS + DIGITS, LETTERS * 2 + DIGITS))
    length = _lengths(rng, 7, 10, 34)
    return lambda: "".join(rng.choices(alphabet, k=length()))


def skewed(rng: Random, _: Sequence[str]) -> Callable[[], str]:
    """Poor arithmetic leaves only some letters, or favours some."""
    alphabet = rng.choice((LETTERS[::2], LETTERS[: rng.randint(6, 16)], rng.choices(LETTERS, k=rng.randint(10, 40))))
    length = _lengths(rng, 8, 10, 22)
    return lambda: "".join(rng.choices(alphabet, k=length()))


def alternating(rng: Random, _: Sequence[str]) -> Callable[[], str]:
    """Consonants and vowels in turn, now and then two of a kind."""
    kinds = (rng.choice((CONSONANTS, CONSONANTS, rng.sample(CONSONANTS, 14))), VOWELS + rng.choice(("", "y")))
    doubling = (rng.choice((0, 0, 0.15, 0.3)), rng.choice((0, 0, 0.2, 0.5)))
    length, starts = _lengths(rng, 7, 8, 18), rng.choice(((0,), (0, 1)))

    def make() -> str:
        size, first = length(), rng.choice(starts)
        turns = ((first + step) % 2 for step in range(size))
        return "".join("".join(rng.choices(kinds[turn], k=1 + (rng.random() < doubling[turn]))) for turn in turns)[
            :size
        ]

    return make


def fragments(rng: Random, words: Sequence[str]) -> Callable[[], str]:
    """Syllables cut from words, or their stems with Latin endings."""
    latin, length = rng.random() < 0.5, _lengths(rng, 12, 14, 22)

    def piece() -> str:
        word = words[rng.randrange(200, 20_000)]
        return word[: rng.randint(2, 7)] + rng.choice(_ENDINGS) if latin else word[: rng.randint(2, 4)]

    return lambda: _joined(piece, length())


def word_pairs(rng: Random, words: Sequence[str]) -> Callable[[], str]:
    known = [word for word in rng.sample(words[60 : rng.choice((1200, 2500, 5000, 10_000))], 120) if len(word) > 3]
    joints = rng.choice((("",), ("",), ("", "-")))
    return lambda: rng.choice(joints).join(rng.sample(known, 2))


def word_chains(rng: Random, words: Sequence[str]) -> Callable[[], str]:
    """Words from a list, until the name is long enough."""
    known = [word for word in rng.sample(words[60 : rng.choice((1500, 3000, 6000, 12_000))], 200) if len(word) > 2]
    joint, length = rng.choice(("", "", "", "", "-")), _lengths(rng, 12, 16, 27)
    return lambda: _joined(lambda: rng.choice(known) + joint, length()).rstrip("-")


def prose(rng: Random, words: Sequence[str]) -> Callable[[], str]:
    """Words drawn from a text, so that short and common ones abound. Some families cut words in half."""
    shortest, cutting, length = rng.choice((2, 3, 3, 4)), rng.choice((0, 0, 0.3)), _lengths(rng, 12, 15, 24)

    def piece() -> str:
        while len(word := words[int(15_000 ** rng.random()) - 1]) < shortest:
            pass
        return word[: max(2, len(word) // 2)] if rng.random() < cutting else word

    return lambda: _joined(piece, length())


def decorated(rng: Random, words: Sequence[str]) -> Callable[[], str]:
    """A fixed word with a random part before or after it."""
    word, order = words[rng.randrange(100, 8000)], rng.choice((1, -1))
    alphabet, length = rng.choice((LETTERS, DIGITS + "abcdef", LETTERS + DIGITS)), _lengths(rng, 5, 6, 10)
    return lambda: "".join((word, "".join(rng.choices(alphabet, k=length())))[::order])


def _joined(piece: Callable[[], str], length: int) -> str:
    label = ""
    while len(label) < length:
        label += piece()
    return label


STYLES: dict[Style, int] = {
    **{letters: 28, encoded: 8, skewed: 6, alternating: 16, fragments: 6},
    **{word_pairs: 9, word_chains: 13, prose: 12, decorated: 2},
}
"""With each one's share in percent."""


def generated(rng: Random, words: Sequence[str], usual_suffixes: Sequence[str], count: int) -> Iterator[ChosenLabel]:
    """A quarter of the names take their suffix from popular names, so that no suffix proves a name innocent."""
    cheap, weights = list(CHEAP_SUFFIXES), list(accumulate(CHEAP_SUFFIXES.values()))
    pools = (usual_suffixes, sorted(set(usual_suffixes)))
    for style in rng.choices(list(STYLES), list(STYLES.values()), k=count // _NAMES_A_FAMILY):
        make = style(rng, words)
        for suffix in rng.choices(cheap, cum_weights=weights, k=_NAMES_A_FAMILY):
            yield ChosenLabel(make()[:63], rng.choice(rng.choice(pools)) if rng.random() < 0.25 else suffix)
