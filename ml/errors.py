"""The one error that users are meant to read."""


class InputError(Exception):
    """A file, option or request cannot be used.

    The message is one sentence that says what was expected, what came and what to do. Pages and commands show it as
    it is.
    """
