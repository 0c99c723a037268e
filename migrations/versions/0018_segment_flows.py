"""Count the flows of the segments that were stored without a count"""

import sqlalchemy as sa
from alembic import op

revision = "0018"
down_revision = "0017"


def upgrade() -> None:
    connection = op.get_bind()
    for file in connection.scalars(sa.text("SELECT file FROM segments WHERE flows IS NULL")).all():
        count = sa.text("UPDATE segments SET flows = :flows WHERE file = :file")
        connection.execute(count, {"flows": _flows_in(file), "file": file})
    with op.batch_alter_table("segments") as batch_op:
        batch_op.alter_column("flows", existing_type=sa.BigInteger(), nullable=False)


def _flows_in(file: str) -> int:
    # Every start loads every migration, and only this rare step needs these.
    import pyarrow.parquet as pq

    from app.store.files import path_of

    try:
        return pq.read_metadata(path_of(file)).num_rows
    except (FileNotFoundError, ValueError):
        # A lost or damaged file has no flows to show, and must not stop the upgrade.
        return 0
