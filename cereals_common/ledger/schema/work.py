"""Tables for vendors, their tasks, the labels that come back, and money."""

import json
from dataclasses import astuple
from decimal import Decimal
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
    TypeDecorator,
    text,
)

from cereals_common.geometry.regions import Region
from cereals_common.ledger.schema.base import Id, Now, metadata
from cereals_common.records import Candidate
from cereals_common.settings.money import PLACES

STATES = ("held", "queued", "leased", "done", "skipped", "withdrawn")
"""A task's states. A held one waits for approval; a withdrawn one has given its pixels back."""
VERDICTS = ("accepted", "rejected", "withdrawn", "late")
"""An annotation's verdicts. Only accepted ones give labels."""


class Money(TypeDecorator[Decimal]):
    """A decimal kept as whole millionths, since SQLite would add decimals as floats."""

    impl = BigInteger
    cache_ok = True

    def process_bind_param(self, value: Decimal | None, dialect: Dialect) -> int | None:
        return None if value is None else int(value * 10**PLACES)

    def process_result_value(self, value: Any, dialect: Dialect) -> Decimal | None:
        return None if value is None else Decimal(value) / 10**PLACES


class Candidates(TypeDecorator[tuple[Candidate, ...]]):
    """A task's regions or questions, with what the model expected of each, as JSON."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: tuple[Candidate, ...] | None, dialect: Dialect) -> str:
        # A weight of 1 is left out, so that release 0.1.0 can read every drawn task.
        rows = [astuple(each)[: -1 if each.weight == 1 else None] for each in value or ()]
        return json.dumps(rows, default=_plain)

    def process_result_value(self, value: Any, dialect: Dialect) -> tuple[Candidate, ...]:
        rows = json.loads(value or "[]")
        return tuple(Candidate(image, Region(*box), *rest) for image, box, *rest in rows)


def _plain(numpy_scalar: Any) -> Any:
    return numpy_scalar.item()


def _required(**types: Any) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name, kind in types.items()]


def _zeroed(**types: Any) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False, server_default="0") for name, kind in types.items()]


def _only(condition: str) -> dict[str, Any]:
    return {"sqlite_where": text(condition), "postgresql_where": text(condition)}


# One row.
campaign = Table(
    "campaign",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    # The total budget in force, as typed, or "none". Until one is stored, the settings' holds.
    Column("total", Text),
    # What the settings said when they were last heeded, so that only a change to them counts.
    Column("settings_total", Text),
    Column("is_over", Boolean, nullable=False),
    # Stands in for an unset `tasks.margin`.
    Column("margin", Integer),
)

vendors = Table(
    "vendors",
    metadata,
    Column("id", Id, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    Column("revoked", Boolean, nullable=False, default=False),
    # When it last asked for work and found every task leased to others.
    Column("turned_away_at", Double),
    # How many classes there were when it last read them; null if none has been added since.
    Column("class_count", Integer),
)

tokens = Table(
    "tokens",
    metadata,
    Column("sha256", Text, primary_key=True),
    Column("vendor_id", Id, ForeignKey("vendors.id"), nullable=False),
    Column("expires_at", Double),
)

# The request ids that each vendor has used, and a hash of what it asked with each.
requests = Table(
    "requests",
    metadata,
    Column("vendor_id", Id, ForeignKey("vendors.id"), primary_key=True),
    Column("request_id", Text, primary_key=True),
    *_required(digest=LargeBinary),
)

tasks = Table(
    "tasks",
    metadata,
    Column("id", Id, primary_key=True),
    # What vendors call it. It is random, so that it tells nothing of the task's kind or rank.
    Column("name", Text, nullable=False, unique=True),
    Column("type", Text, nullable=False, server_default="regions"),
    # The image of its first candidate.
    Column("image_id", Id, ForeignKey("images.id"), nullable=False, index=True),
    # Rank counts from 1, in the order that the round chose its tasks.
    *_required(round_number=Integer, rank=Integer, kind=Text, state=Text),
    *_required(candidates=Candidates, pixels=BigInteger),
    # The rates when it was published, the most that it pays, and what it is expected to.
    *_required(currency=Text, fee=Money, per_click=Money, max_price=Money, max_clicks=BigInteger),
    *_zeroed(per_shape=Money, per_answer=Money, expected_price=Money, expected_clicks=BigInteger),
    Column("margin", Integer),  # null shows the whole image
    # Whether all is hidden that lies further than the margin from every region.
    Column("masked", Boolean, nullable=False, server_default="1"),
    *_zeroed(priority=BigInteger),  # the lowest is leased first
    Column("prelabel", LargeBinary),
    Column("skips", Integer, nullable=False, default=0),
    # Annotations: a check's known answer, and the rejected work that rework starts from.
    Column("answer_id", Id),
    Column("rework_id", Id),
    # The one lease that holds it.
    Column("lease_id", Id),
    Column("vendor_id", Id),
    Column("expires_at", Double),
    CheckConstraint(f"state IN {STATES}", name="state"),
    CheckConstraint("kind IN ('train', 'validation', 'check')", name="kind"),
    CheckConstraint("(state = 'leased') = (lease_id IS NOT NULL)", name="lease"),
    Index(None, "state", "type", "priority", "skips", "id"),
    Index(None, "round_number", "rank"),
    Index(None, "expires_at", "vendor_id", **_only("expires_at IS NOT NULL")),
)

leases = Table(
    "leases",
    metadata,
    Column("id", Id, primary_key=True),
    Column("task_id", Id, ForeignKey("tasks.id"), nullable=False, index=True),
    Column("vendor_id", Id, ForeignKey("vendors.id"), nullable=False),
    *_required(token=Text, request_id=Text, fee=Money, per_click=Money),
    *_zeroed(per_shape=Money, per_answer=Money),
    Column("created_at", Double, nullable=False, default=Now()),
    Column("skip_reason", Text),
    Index(None, "request_id", "vendor_id"),
    Index(None, "task_id", "id", **_only("skip_reason IS NOT NULL")),
)

# A vendor is not given a task until this time, so that another gets it.
exclusions = Table(
    "exclusions",
    metadata,
    Column("task_id", Id, ForeignKey("tasks.id"), primary_key=True),
    Column("vendor_id", Id, ForeignKey("vendors.id"), primary_key=True),
    *_required(until=Double),
)

annotations = Table(
    "annotations",
    metadata,
    Column("id", Id, primary_key=True),
    Column("image_id", Id, ForeignKey("images.id"), nullable=False, index=True),
    Column("created_at", Double, nullable=False, default=Now()),
    Column("verdict", Text, nullable=False, default="accepted"),
    Column("reason", Text, nullable=False, default=""),
    # Imported, or accepted in review: fit to be a known answer.
    Column("trusted", Boolean, nullable=False, default=False),
    # An import that was accepted in review, which `trusted` cannot show.
    Column("reviewed", Boolean, nullable=False, server_default="0"),
    Column("is_check", Boolean, nullable=False, default=False),
    Column("agreement", Double),  # a check's share of pixels that match the known answer
    # Each answer counts as a click, and as no pixel. A revision has corrected the answers.
    *_required(clicks=BigInteger, pixels=BigInteger),
    *_zeroed(answer_count=BigInteger, revision=BigInteger),
    Column("shape_count", BigInteger),
    # How many classes its author could choose from; null if that is all of today's.
    Column("class_count", Integer),
    # An import has none of these.
    Column("task_id", Id, ForeignKey("tasks.id"), index=True),
    Column("lease_id", Id, ForeignKey("leases.id"), unique=True),
    Column("vendor_id", Id, ForeignKey("vendors.id")),
    Column("annotator", Text, nullable=False, default=""),
    Column("seconds", Double),
    Column("digest", LargeBinary),
    # For each shape, the one region that it counts in, or null for all of them.
    Column("scopes", JSON),
    # As drawn, shifted to the image's frame.
    *_required(shapes=LargeBinary),
    CheckConstraint(f"verdict IN {VERDICTS}", name="verdict"),
    Index(None, "vendor_id", "id"),
    Index(None, "vendor_id", "annotator", "id"),
    Index(None, "verdict", "id"),
    Index("ix_annotations_trusted", "id", **_only("trusted")),
    Index(
        "ix_annotations_checks",
        "vendor_id",
        "annotator",
        "agreement",
        **_only("agreement IS NOT NULL"),
    ),
    Index("uq_annotations_accepted", "task_id", unique=True, **_only("verdict = 'accepted'")),
)

# An annotation's labels, region by region, in the order of its task's candidates.
patches = Table(
    "patches",
    metadata,
    Column("annotation_id", Id, ForeignKey("annotations.id"), primary_key=True),
    Column("position", Integer, primary_key=True),
    *_required(top=Integer, left=Integer, bottom=Integer, right=Integer, clicks=BigInteger),
    *_required(labels=LargeBinary),  # zlib of the class ids, row by row
    Column("vertices_xy", LargeBinary),  # little-endian float32
)

# A sheet's answers, in the order of its questions.
answers = Table(
    "answers",
    metadata,
    Column("annotation_id", Id, ForeignKey("annotations.id"), primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("image_id", Id, ForeignKey("images.id"), nullable=False, index=True),
    *_required(y=Integer, x=Integer, class_id=Integer, weight=Double),
)

# Only ever appended to. A reversal repeats its charge with the signs turned.
charges = Table(
    "charges",
    metadata,
    Column("annotation_id", Id, ForeignKey("annotations.id"), primary_key=True),
    Column("is_reversal", Boolean, primary_key=True),
    # Counts from 0, since work whose rejection is undone is charged again.
    Column("sequence", BigInteger, primary_key=True, server_default="0"),
    Column("task_id", Id, ForeignKey("tasks.id"), nullable=False),
    Column("vendor_id", Id, ForeignKey("vendors.id"), nullable=False),
    Column("created_at", Double, nullable=False, default=Now()),
    *_required(currency=Text, amount=Money, clicks=BigInteger, paid_clicks=BigInteger),
    Index(None, "vendor_id", "task_id"),
)

# Running sums, changed with the rows that they count, so that totals need no scan. Only their sum
# over vendor_id and by_vendor means anything, except that charges go under their own vendor.
tallies = Table(
    "tallies",
    metadata,
    Column("round_number", Integer, primary_key=True),
    Column("currency", Text, primary_key=True),
    Column("vendor_id", Id, primary_key=True),
    Column("by_vendor", Boolean, primary_key=True),
    *_required(**dict.fromkeys(STATES, BigInteger)),
    *_required(spent=Money, clicks=BigInteger, paid_clicks=BigInteger, pixels=BigInteger),
    # The maximum prices of the open tasks, and their expected ones.
    *_required(reserved=Money, reserved_clicks=BigInteger, reserved_pixels=BigInteger),
    *_zeroed(expected=Money, expected_clicks=BigInteger),
)
