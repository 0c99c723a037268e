"""Counts the records in one file that did not become flows."""

from ml.errors import InputError
from ml.flows.receipt import Receipt

# A few bad records in a long log are skipped. With more than this, the file is refused.
MAX_DAMAGED_SHARE = 0.01
ALWAYS_TOLERATED = 2


class SkipCounter:
    """Writes one file's skipped records and notes to the receipt."""

    def __init__(self, name: str, receipt: Receipt | None = None) -> None:
        self.name = name
        self.receipt = receipt or Receipt()
        self.flows = 0
        self._damaged = 0
        self._example = ""

    def note(self, sentence: str) -> None:
        if sentence not in self.receipt.notes:
            self.receipt.notes.append(sentence)

    def skip(self, reason: str, count: int = 1) -> None:
        """Count records that are not flows by design, such as headers and other event types."""
        if count:
            self.receipt.skipped[reason] += count

    def damage(self, reason: str, count: int, example: str) -> None:
        """Count records that should have been flows but are unreadable. `example` describes the first of them."""
        self.skip(reason, count)
        self._damaged += count
        self._example = self._example or printable(example)

    def too_damaged(self, pending: int = 0) -> bool:
        """Whether too much of the file is damaged, even if `pending` more records become flows."""
        records = self.flows + pending + self._damaged
        return self._damaged > max(ALWAYS_TOLERATED, MAX_DAMAGED_SHARE * records) or 0 < self._damaged == records

    def check(self) -> None:
        if self.too_damaged():
            raise InputError(
                f"{self.name} has unreadable records, {self._damaged:,} so far ({self._example}): "
                "correct them or export the file again."
            )

    def close(self) -> None:
        self.check()
        if self._damaged:
            self.note(f"Unreadable records skipped in {self.name}: {self._damaged:,} ({self._example}).")


def printable(text: str) -> str:
    """Text from a file, with escapes for control characters that a terminal would act on or a database refuse."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def quoted(text: object) -> str:
    """A cell or line, short and printable enough for a message."""
    text = str(text)
    return repr(text if len(text) <= 60 else text[:57] + "...")
