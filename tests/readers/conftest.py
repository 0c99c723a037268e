import itertools

import pytest


@pytest.fixture
def saved(tmp_path):
    """Write text or bytes to a new file whose name says nothing about its format."""
    numbers = itertools.count(1)

    def save(content, name=None):
        path = tmp_path / (name or f"upload{next(numbers)}")
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save
