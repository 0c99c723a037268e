"""Encrypt webhooks' secrets"""

from urllib.parse import urlsplit

import sqlalchemy as sa
from alembic import op

from app.store.encryption import encrypted

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    connection = op.get_bind()
    op.add_column("destinations", sa.Column("encrypted_path", sa.Text(), server_default="", nullable=False))
    for name in ("secret", "authorization"):
        op.alter_column("destinations", name, new_column_name=f"encrypted_{name}")
    columns = ("id", "kind", "address", "encrypted_path", "encrypted_secret", "encrypted_authorization")
    table = sa.table("destinations", *map(sa.column, columns))
    for row in connection.execute(table.select()).all():
        values = {name: encrypted(getattr(row, name)) for name in columns[-2:]}
        if row.kind != "file":
            url = urlsplit(row.address)
            path = (url.path + f"?{url.query}" * bool(url.query)) * (row.kind == "webhook")
            values |= {"address": f"{url.scheme}://{url.netloc}", "encrypted_path": encrypted(path * (path != "/"))}
        connection.execute(table.update().where(table.c.id == row.id).values(values))
    # Both databases keep the bytes of earlier and deleted rows, until the file that holds them is written anew.
    if connection.dialect.name == "postgresql":
        op.alter_column("destinations", "address", type_=sa.Text(), postgresql_using="address || ''")
    elif connection.scalar(sa.text("SELECT seq FROM sqlite_sequence WHERE name = 'destinations'")):
        connection.info["erase"] = True
