from tests.readers.conftest import saved

__all__ = ["saved"]
