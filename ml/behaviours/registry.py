"""Every behaviour. Where two claim a flow of a file, the earlier one has it."""

from ml.behaviours.rule import Behaviour

BEHAVIOURS: tuple[Behaviour, ...] = ()
