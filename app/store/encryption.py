"""Encrypts the secrets that Flowglass must be able to read again, so that the database and backups hold none in clear.

The key lies among the stored files, where every machine reaches it. `files.NAME` does not match it, so no backup does.
"""

from cryptography.fernet import Fernet, InvalidToken

from app.store import files

KEY = "encryption-key"


def encrypted(text: str) -> str:
    """The first call makes the key, so the caller must hold a site-wide lock. Empty text stays empty."""
    if not text:
        return ""
    try:
        key = files.read(KEY)
    except FileNotFoundError:
        store_key(key := Fernet.generate_key())
    return Fernet(key).encrypt(text.encode()).decode()


def decrypted(token: str) -> str | None:
    """None if its key is not here, as after a restore on another machine."""
    try:
        return token and Fernet(files.read(KEY)).decrypt(token).decode()
    except (FileNotFoundError, InvalidToken, ValueError):
        return None


def store_key(key: bytes) -> None:
    with files.storing(KEY) as path:
        path.touch(mode=0o600)
        path.write_bytes(key)
