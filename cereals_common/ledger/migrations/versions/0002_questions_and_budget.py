"""Questions, rates for shapes and answers, the budget, and who may not have a task.

Release 0.1.0 runs on this schema, since every new column has a default.
"""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_ZEROED = {
    "tasks": ["per_shape", "per_answer", "expected_price", "expected_clicks", "priority"],
    "leases": ["per_shape", "per_answer"],
    "annotations": ["answer_count", "revision"],
    "tallies": ["expected", "expected_clicks"],
}


def upgrade() -> None:
    for table, names in _ZEROED.items():
        for name in names:
            op.add_column(table, sa.Column(name, sa.BigInteger, nullable=False, server_default="0"))
    op.add_column("tasks", sa.Column("type", sa.Text, nullable=False, server_default="regions"))
    op.add_column("tasks", sa.Column("masked", sa.Boolean, nullable=False, server_default="1"))
    op.add_column("annotations", sa.Column("shape_count", sa.BigInteger))
    op.add_column("models", sa.Column("evaluation", sa.JSON))
    op.add_column("vendors", sa.Column("turned_away_at", sa.Double))
    op.add_column("activity", sa.Column("first_at", sa.Double))
    op.add_column("activity", sa.Column("first_done", sa.BigInteger))
    op.drop_index("ix_tasks_state_skips_id", "tasks")
    queue = ["state", "type", "priority", "skips", "id"]
    op.create_index(f"ix_tasks_{'_'.join(queue)}", "tasks", queue)
    with op.batch_alter_table("charges") as charges:
        charges.add_column(sa.Column("sequence", sa.BigInteger, nullable=False, server_default="0"))
        charges.drop_constraint("pk_charges", type_="primary")
        charges.create_primary_key("pk_charges", ["annotation_id", "is_reversal", "sequence"])

    op.create_table(
        "answers",
        _reference("answers", "annotation_id", "annotations"),
        sa.Column("position", sa.Integer, nullable=False),
        _reference("answers", "image_id", "images"),
        *(sa.Column(name, sa.Integer, nullable=False) for name in ("y", "x", "class_id")),
        sa.Column("weight", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("annotation_id", "position", name="pk_answers"),
    )
    op.create_index("ix_answers_image_id", "answers", ["image_id"])
    op.create_table(
        "exclusions",
        _reference("exclusions", "task_id", "tasks"),
        _reference("exclusions", "vendor_id", "vendors"),
        sa.Column("until", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("task_id", "vendor_id", name="pk_exclusions"),
    )
    op.create_table(
        "campaign",
        sa.Column("id", sa.Integer, autoincrement=False),
        sa.Column("total", sa.Text),
        sa.Column("settings_total", sa.Text),
        sa.Column("is_over", sa.Boolean, nullable=False),
        sa.Column("margin", sa.Integer),
        sa.PrimaryKeyConstraint("id", name="pk_campaign"),
    )
    # A project that has classes already was made with a margin of 32, and must show no more.
    op.execute("INSERT INTO campaign VALUES (1, NULL, NULL, false, (SELECT max(32) FROM classes))")
    # Only the maximum price of a task that is already open is known.
    op.execute("UPDATE tallies SET expected = reserved, expected_clicks = reserved_clicks")
    op.execute(
        "UPDATE tasks SET expected_price = max_price, expected_clicks = max_clicks"
        " WHERE state IN ('held', 'queued', 'leased')"
    )


def _reference(table: str, name: str, target: str) -> sa.Column[int]:
    key = sa.ForeignKey(f"{target}.id", name=f"fk_{table}_{name}")
    return sa.Column(name, _ID, key, nullable=False)
