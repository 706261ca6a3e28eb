"""Tables for what checks and inspections have found, and for who may work."""

from sqlalchemy import Boolean, Column, Double, ForeignKey, Index, Integer, Table, Text, text

from cereals_common.ledger.schema.base import Id, Now, metadata
from cereals_common.ledger.schema.work import tasks

# A row for each submission that the supervisor has seen. All of it can be worked out again.
marks = Table(
    "marks",
    metadata,
    Column("annotation_id", Id, ForeignKey("annotations.id", ondelete="CASCADE"), primary_key=True),
    Column("revision", Integer, nullable=False),
    # How many classes it can be marked on, and the share of it that is "unsure".
    Column("classes", Integer, nullable=False),
    Column("unsure", Double, nullable=False),
    # The fields of `marking.Mark` and `marking.Judgement`, null until it has been compared.
    Column("judged", Integer),
    Column("wrong", Integer),
    Column("usual", Double),
    Column("independent", Boolean),
    Column("disputed", Boolean),
    Column("overpriced", Boolean),
    Index(
        "ix_marks_compared",
        "annotation_id",
        sqlite_where=text("judged IS NOT NULL"),
        postgresql_where=text("judged IS NOT NULL"),
    ),
)

# What models that never saw an annotation make of it. All of it can be worked out again.
inspections = Table(
    "inspections",
    metadata,
    Column("annotation_id", Id, ForeignKey("annotations.id", ondelete="CASCADE"), primary_key=True),
    Column("created_at", Double, nullable=False, default=Now()),
    # The annotation's revision and the project's classes then, and the annotations to learn from.
    Column("revision", Integer, nullable=False),
    Column("classes", Text, nullable=False),
    Column("learnt_from", Integer, nullable=False),
    # Those of the first finding.
    Column("suspicion", Double, nullable=False),
    Column("given", Integer),
    Column("predicted", Integer),
    # The fields of `findings.Inspection`, as JSON.
    Column("findings", Text, nullable=False),
    Column("predictions", Text, nullable=False),
    Index(None, "suspicion", "annotation_id"),
)

standings = Table(
    "standings",
    metadata,
    Column("vendor_id", Id, ForeignKey("vendors.id"), primary_key=True),
    Column("annotator", Text, primary_key=True),  # empty for the vendor as a whole
    Column("state", Text, nullable=False),  # active, named, suspended or exempt
    Column("reason", Text, nullable=False, default=""),
    Column("since", Double, nullable=False, default=0),  # earlier work is not held against it
)

# Console sessions that were signed out, kept until their cookies would have expired.
ended_sessions = Table(
    "ended_sessions",
    metadata,
    Column("id", Text, primary_key=True),
    Column("expires_at", Double, nullable=False),
)

Index(
    "ix_tasks_checks",
    tasks.c.answer_id,
    sqlite_where=text("answer_id IS NOT NULL"),
    postgresql_where=text("answer_id IS NOT NULL"),
)
