"""The data directory. SQL names every file, and a file is in place before the row that names it is committed."""

import secrets
import shutil
from pathlib import Path

from app.store.database import settings


def new_name(kind: str, suffix: str = "") -> str:
    """An unused path, relative to the data directory."""
    (settings().data_dir / kind).mkdir(exist_ok=True)
    return f"{kind}/{secrets.token_hex(12)}{suffix}"


def path_of(name: str) -> Path:
    return settings().data_dir / name


def keep(scratch: Path, kind: str) -> str:
    """Move a finished file into the store and return its name there."""
    name = new_name(kind, scratch.suffix)
    scratch.rename(path_of(name))
    return name


def remove(*names: str | None) -> None:
    for path in map(path_of, filter(None, names)):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)


def secret_key() -> str:
    """The key that signs sessions. It is made on first use, and only its owner can read it."""
    path = path_of("secret-key")
    if not path.exists():
        scratch = path_of(new_name("scratch"))
        scratch.touch(mode=0o600)
        scratch.write_text(secrets.token_hex(32))
        try:
            # A link fails if the key exists by now, so processes that start together agree on one key.
            path.hardlink_to(scratch)
        except FileExistsError:
            pass
        finally:
            scratch.unlink()
    return path.read_text()
