from flask import Flask


def install(app: Flask) -> None:
    """Add the API and its documents."""
