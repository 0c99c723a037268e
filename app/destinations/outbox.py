import sqlalchemy as sa


def announce(incidents: sa.ColumnElement[bool], activity: str) -> None:
    """In the current transaction, queue deliveries of the incidents that match: create, update or close."""


def notify(key: str, title: str, text: str) -> None:
    """In the current transaction, queue a notice about Flowglass's own health. A repeated `key` adds nothing."""
