"""Tables for the pool, its classes, and the models and rounds that work on it."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
    text,
)

from cereals_common.ledger.schema.base import Id, Now, metadata

# One row. Every release reads it, so its two columns never change.
compatibility = Table(
    "compatibility",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("oldest_reader", Text, nullable=False),
)

# One row: what the coordinator is doing, and what it has been told.
activity = Table(
    "activity",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("paused", Boolean, nullable=False),
    Column("doing", Text, nullable=False),
    Column("done", BigInteger, nullable=False),
    Column("total", BigInteger, nullable=False),
    Column("updated_at", Double, nullable=False, default=Now()),
    # When this piece of work was first reported, and how much of it was done by then.
    Column("first_at", Double),
    Column("first_done", BigInteger),
)

classes = Table(
    "classes",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("name", Text, nullable=False, unique=True),
    Column("colour", Text, nullable=False),
    Column("description", Text, nullable=False, server_default=""),
    # The ids of the classes as which this one may have been labelled before it was added.
    Column("comes_from", JSON, nullable=False, server_default="[]"),
    Column("merged_into", Integer),
    Column("added_at", Double),  # null for a class that was there before any work
    Column("merged_at", Double),
    Column("priority", Double, nullable=False, server_default="1"),
    CheckConstraint("id BETWEEN 0 AND 254", name="id"),
)

class_examples = Table(
    "class_examples",
    metadata,
    Column("id", Id, primary_key=True),
    Column("class_id", Integer, ForeignKey("classes.id"), nullable=False),
    Column("name", Text, nullable=False),  # a hash of the picture
    Column("image_id", Id, ForeignKey("images.id")),  # if it was cut from the pool
    Column("jpeg", LargeBinary, nullable=False),
)

# The folders that the owner prefers or, if not `preferred`, leaves out.
folders = Table(
    "folders",
    metadata,
    Column("url", Text, primary_key=True),
    Column("preferred", Boolean, nullable=False),
)

# Images that the owner wants labelled, or wants more like.
wishes = Table(
    "wishes",
    metadata,
    Column("id", Id, primary_key=True),
    Column("kind", Text, nullable=False),  # label or like
    Column("image_id", Id, ForeignKey("images.id"), nullable=False),
    Column("y", Integer),
    Column("x", Integer),
    Column("round_number", Integer),  # the round that met it; null while it waits
)

sources = Table(
    "sources",
    metadata,
    Column("id", Id, primary_key=True),
    Column("url", Text, nullable=False, unique=True),
    Column("every", Integer, nullable=False),
)

images = Table(
    "images",
    metadata,
    Column("id", Id, primary_key=True),
    Column("sha256", Text, nullable=False, unique=True),
    Column("uri", Text, nullable=False),
    Column("source_id", Id, ForeignKey("sources.id"), nullable=False),
    Column("path", Text, nullable=False),
    Column("height", Integer, nullable=False),
    Column("width", Integer, nullable=False),
    Column("look", BigInteger, key="perceptual_hash", nullable=False, default=0),
    # "held-out" images share a group with a validation image.
    Column("role", Text, nullable=False, default="pool"),
    Column("set_aside", Text),
    CheckConstraint("role IN ('pool', 'validation', 'held-out')", name="role"),
    Index(None, "role", "id"),
    Index(
        None,
        "set_aside",
        sqlite_where=text("set_aside IS NOT NULL"),
        postgresql_where=text("set_aside IS NOT NULL"),
    ),
)

# Every file seen in a source. Several may hold one image; a bad one holds none.
files = Table(
    "files",
    metadata,
    Column("source_id", Id, ForeignKey("sources.id"), primary_key=True),
    Column("path", Text, primary_key=True),
    Column("stamp", Text, nullable=False),
    Column("image_id", Id, ForeignKey("images.id"), index=True),
    Column("set_aside", Text),
)

models = Table(
    "models",
    metadata,
    Column("id", Id, primary_key=True),
    Column("created_at", Double, nullable=False, default=Now()),
    # The rounds that had been published when it was trained, and what had been bought by then.
    Column("after_round", Integer, nullable=False),
    Column("clicks", BigInteger, nullable=False),
    Column("pixels", BigInteger, nullable=False),
    Column("spent", Text, nullable=False),
    Column("recipe", Text, nullable=False),
    Column("recipe_sha256", Text, nullable=False),
    # An inpainter is never promoted. Its cut is written when it has filled the whole pool.
    Column("inpainter", Boolean, nullable=False, default=False),
    Column("cut", Text),
    # The rest is written when training ends.
    Column("key", Text),
    Column("scoring_key", Text),
    Column("miou", Double),
    Column("iou", JSON),
    Column("cost_error", Double),
    # Its interval, and how the model before it scored on the same labels.
    Column("evaluation", JSON),
    Column("promoted", Boolean, nullable=False, default=False),
)

rounds = Table(
    "rounds",
    metadata,
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("step", Text, nullable=False),
    Column("started_at", Double, nullable=False, default=Now()),
    Column("step_started_at", Double, nullable=False, default=Now()),
    Column("model_id", Id, ForeignKey("models.id")),
    Column("plan", Text),
    Column("images_scored", BigInteger, nullable=False, default=0),
    Column("scoring_seconds", Double, nullable=False, default=0),
    Column("last_scored_id", Id),
    Column("note", Text, nullable=False, default=""),
    CheckConstraint("step IN ('train', 'score', 'select', 'published')", name="step"),
)

shards = Table(
    "shards",
    metadata,
    Column("round_number", Integer, ForeignKey("rounds.number"), primary_key=True),
    Column("first_image_id", Id, primary_key=True),
    Column("image_ids", LargeBinary, nullable=False),
    # Written together and last, which commits the shard.
    Column("maps_key", Text),
    Column("summary_key", Text),
)
