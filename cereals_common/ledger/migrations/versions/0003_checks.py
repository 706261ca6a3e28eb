"""Marks, inspections, vendors' standings, classes' descriptions, and ended console sessions."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.add_column("classes", sa.Column("description", sa.Text, nullable=False, server_default=""))
    op.create_table(
        "marks",
        sa.Column("annotation_id", _ID, primary_key=True),
        sa.Column("revision", sa.Integer, nullable=False),
        sa.Column("classes", sa.Integer, nullable=False),
        sa.Column("unsure", sa.Double, nullable=False),
        sa.Column("judged", sa.Integer),
        sa.Column("wrong", sa.Integer),
        sa.Column("usual", sa.Double),
        sa.Column("independent", sa.Boolean),
        sa.Column("disputed", sa.Boolean),
        sa.Column("overpriced", sa.Boolean),
        sa.ForeignKeyConstraint(["annotation_id"], ["annotations.id"], ondelete="CASCADE"),
    )
    op.create_table(
        "standings",
        sa.Column("vendor_id", _ID, sa.ForeignKey("vendors.id"), primary_key=True),
        sa.Column("annotator", sa.Text, primary_key=True),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("since", sa.Double, nullable=False),
    )
    op.create_table(
        "ended_sessions",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("expires_at", sa.Double, nullable=False),
    )
    for name, table, column, known in (
        ("ix_marks_compared", "marks", "annotation_id", "judged"),
        ("ix_tasks_checks", "tasks", "answer_id", "answer_id"),
    ):
        only = sa.text(f"{known} IS NOT NULL")
        op.create_index(name, table, [column], sqlite_where=only, postgresql_where=only)
    _add_inspections()


def _add_inspections() -> None:
    reviewed = sa.Column("reviewed", sa.Boolean, nullable=False, server_default="0")
    op.add_column("annotations", reviewed)
    op.create_table(
        "inspections",
        sa.Column("annotation_id", _ID, primary_key=True),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("revision", sa.Integer, nullable=False),
        sa.Column("classes", sa.Text, nullable=False),
        sa.Column("learnt_from", sa.Integer, nullable=False),
        sa.Column("suspicion", sa.Double, nullable=False),
        sa.Column("given", sa.Integer),
        sa.Column("predicted", sa.Integer),
        sa.Column("findings", sa.Text, nullable=False),
        sa.Column("predictions", sa.Text, nullable=False),
        sa.ForeignKeyConstraint(["annotation_id"], ["annotations.id"], ondelete="CASCADE"),
    )
    op.create_index(
        "ix_inspections_suspicion_annotation_id", "inspections", ["suspicion", "annotation_id"]
    )
