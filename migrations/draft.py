"""Drafts a migration from what changed in `app/store/tables`: `python migrations/draft.py "What it does"`."""

import sys
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config

if __name__ == "__main__":
    folder = Path(__file__).parent
    with sa.create_engine("sqlite://").begin() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(folder))
        command.upgrade(config, "head")
        number = len(list(folder.glob("versions/*.py"))) + 1
        command.revision(config, sys.argv[1], autogenerate=True, rev_id=f"{number:04}")
