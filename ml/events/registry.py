"""The parsers, in the order in which they are asked. The commonest protocols come first, and loose tests last."""

from ml.events.parser import Parser

PARSERS: tuple[type[Parser], ...] = ()
