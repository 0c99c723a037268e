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
