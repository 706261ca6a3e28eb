"""Where classes came from, their examples, which of them each label knew, and steering."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    for column in (
        sa.Column("comes_from", sa.JSON, nullable=False, server_default="[]"),
        sa.Column("merged_into", sa.Integer),
        sa.Column("added_at", sa.Double),
        sa.Column("merged_at", sa.Double),
        sa.Column("priority", sa.Double, nullable=False, server_default="1"),
    ):
        op.add_column("classes", column)
    for table in ("annotations", "vendors"):
        op.add_column(table, sa.Column("class_count", sa.Integer))
    op.create_table(
        "class_examples",
        sa.Column("id", _ID, primary_key=True),
        sa.Column("class_id", sa.Integer, sa.ForeignKey("classes.id"), nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("image_id", _ID, sa.ForeignKey("images.id")),
        sa.Column("jpeg", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "folders",
        sa.Column("url", sa.Text, primary_key=True),
        sa.Column("preferred", sa.Boolean, nullable=False),
    )
    op.create_table(
        "wishes",
        sa.Column("id", _ID, primary_key=True),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("image_id", _ID, sa.ForeignKey("images.id"), nullable=False),
        sa.Column("y", sa.Integer),
        sa.Column("x", sa.Integer),
        sa.Column("round_number", sa.Integer),
    )
