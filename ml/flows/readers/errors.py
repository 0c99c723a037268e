"""Refusals that a caller can act on."""

from ml.errors import InputError


class NotFlows(InputError):
    """A file holds something else. Inside a folder or an archive, it is passed over."""


class NeedsMapping(NotFlows):
    """A file is a table, but no reader knows its columns."""
