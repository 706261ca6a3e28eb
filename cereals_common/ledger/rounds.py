"""Rounds and their shards: the state from which a killed coordinator goes on."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, delete, func, insert, select, update

from cereals_common.errors import UnavailableError
from cereals_common.ledger.schema.base import Now
from cereals_common.ledger.schema.pool import rounds, shards
from cereals_common.ledger.schema.work import annotations, tasks
from cereals_common.ledger.task import OPEN

Step = Literal["train", "score", "select", "published"]


@dataclass(frozen=True)
class Round:
    number: int
    step: Step
    started_at: float
    step_started_at: float
    model_id: int | None
    plan: str | None
    images_scored: int
    scoring_seconds: float
    last_scored_id: int | None
    note: str


@dataclass(frozen=True)
class ShardRow:
    """A shard's fixed membership, and its two objects once it is scored."""

    image_ids: NDArray[np.int64]
    maps_key: str | None
    summary_key: str | None


def history(tx: Connection) -> list[Round]:
    return [Round(*row) for row in tx.execute(select(rounds).order_by(rounds.c.number))]


def latest(tx: Connection) -> Round | None:
    row = tx.execute(select(rounds).order_by(rounds.c.number.desc()).limit(1)).first()
    return Round(*row) if row else None


def published_count(tx: Connection) -> int:
    query = select(func.count()).where(rounds.c.step == "published")
    return tx.execute(query).scalar_one()


def now(tx: Connection) -> float:
    return tx.execute(select(Now())).scalar_one()


def queued_questions(tx: Connection) -> int:
    """Count the questions, or regions, in the tasks that wait for anyone to take them."""
    return sum(map(len, tx.scalars(select(tasks.c.candidates).where(tasks.c.state == "queued"))))


def check_counts(tx: Connection, number: int) -> Counter[str]:
    """Count a round's checks in each state."""
    return Counter(tx.scalars(select(tasks.c.state).filter_by(round_number=number, kind="check")))


def validation_returned(tx: Connection) -> float:
    """The share of the validation tasks that are no longer out; 1 if there are none."""
    states = tx.scalars(select(tasks.c.state).where(tasks.c.kind == "validation")).all()
    return 1 - sum(state in OPEN for state in states) / max(1, len(states))


def seconds_for_latest(tx: Connection, count: int) -> float:
    """The time in which the latest `count` annotations came in; infinite if there are fewer."""
    latest = select(Now() - annotations.c.created_at).order_by(annotations.c.id.desc())
    seconds = tx.scalar(latest.offset(count - 1).limit(1))
    return math.inf if seconds is None else seconds


def start(tx: Connection) -> None:
    tx.execute(insert(rounds).values(number=published_count(tx) + 1, step="train"))


def advance(tx: Connection, round_: Round, step: Step, **values: Any) -> Round:
    """Move a round on from the step that it was read at, and return it as it is now.

    Failing when it has moved already undoes the whole transaction, so even a coordinator that lost
    its lock without knowing cannot publish a round twice.
    """
    unmoved = update(rounds).where(rounds.c.number == round_.number, rounds.c.step == round_.step)
    moved = unmoved.values(step=step, step_started_at=Now(), **values).returning(*rounds.c)
    if not (row := tx.execute(moved).first()):
        raise UnavailableError(f"another coordinator has moved round {round_.number} on")
    return Round(*row)


def discard(tx: Connection, number: int) -> None:
    """Forget a round that found nothing to publish."""
    drop_shards(tx, number)
    tx.execute(delete(rounds).where(rounds.c.number == number, rounds.c.step != "published"))


def add_shards(tx: Connection, number: int, members: Sequence[NDArray[np.int64]]) -> None:
    for image_ids in members:
        row = {"first_image_id": int(image_ids[0]), "image_ids": image_ids.astype("<i8").tobytes()}
        tx.execute(insert(shards).values(round_number=number, **row))


def shards_of(tx: Connection, number: int, holding: int | None = None) -> list[ShardRow]:
    """A round's shards in order, or only the one in whose run an image's id falls."""
    query = select(shards).where(shards.c.round_number == number)
    if holding is None:
        query = query.order_by(shards.c.first_image_id)
    else:
        query = query.where(shards.c.first_image_id <= holding)
        query = query.order_by(shards.c.first_image_id.desc()).limit(1)
    return [
        ShardRow(np.frombuffer(row.image_ids, "<i8"), row.maps_key, row.summary_key)
        for row in tx.execute(query)
    ]


def commit_shard(
    tx: Connection, number: int, shard: ShardRow, images_scored: int, seconds: float
) -> None:
    this = (shards.c.round_number == number) & (shards.c.first_image_id == int(shard.image_ids[0]))
    keys = {"maps_key": shard.maps_key, "summary_key": shard.summary_key}
    if tx.execute(update(shards).where(this, shards.c.maps_key.is_(None)).values(keys)).rowcount:
        totals = {
            "images_scored": rounds.c.images_scored + images_scored,
            "scoring_seconds": rounds.c.scoring_seconds + seconds,
        }
        tx.execute(update(rounds).where(rounds.c.number == number).values(totals))


def drop_shards(tx: Connection, number: int) -> None:
    tx.execute(delete(shards).where(shards.c.round_number == number))


def numbers_with_shards(tx: Connection) -> list[int]:
    return [*tx.scalars(select(shards.c.round_number).distinct().order_by(shards.c.round_number))]
