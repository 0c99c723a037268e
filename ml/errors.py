"""The errors whose messages users are meant to read."""


class InputError(Exception):
    """A file, option or request cannot be used.

    The message is one sentence that says what was expected, what came and what to do. Pages and commands show it as
    it is.
    """


class NotFlows(InputError):
    """A file does not hold flows. Inside a folder or an archive, it is skipped."""


class NeedsMapping(NotFlows):
    """A file is a table, but no reader knows its columns."""


class NoFlows(NotFlows):
    """A log holds only other records. That is no fault in a slice of a log that is followed."""

    def __init__(self, message: str, skipped: dict[str, int] | None = None) -> None:
        super().__init__(message)
        self.skipped = skipped or {}
