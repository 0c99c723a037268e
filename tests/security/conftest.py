from functools import partial

import pytest
from werkzeug.security import generate_password_hash

from app.accounts import users


@pytest.fixture(scope="module", autouse=True)
def quick_hashes():
    """These tests check hundreds of passwords."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(users, "generate_password_hash", partial(generate_password_hash, method="pbkdf2:sha256:1"))
        yield
