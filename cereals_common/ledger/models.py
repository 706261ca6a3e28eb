"""The models that were trained, each with what it was made from and how good it is."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from pydantic import BaseModel
from sqlalchemy import Connection, Row, func, insert, select, update

from cereals_common.errors import NotFoundError
from cereals_common.ledger.schema.pool import models
from cereals_common.ledger.schema.work import annotations
from cereals_common.quality.progress import Evaluation, deserves_promotion
from cereals_common.settings.inpainting import InpaintingSettings
from cereals_common.settings.model import ModelSettings
from cereals_common.settings.training import TrainingSettings


class TrainingOrder(BaseModel, frozen=True, defer_build=True):
    """All that decides a model."""

    model: ModelSettings
    training: TrainingSettings
    classes: tuple[str, ...]
    annotation_ids: tuple[int, ...]
    validation_ids: tuple[int, ...]
    pool_sample_ids: tuple[int, ...]
    seed: int
    final: bool = False
    """Whether it is worth the time to fine-tune the encoder too."""
    inpainting: InpaintingSettings | None = None
    """For an inpainter."""
    edits: str = ""
    """Changes with the user's own code and weights, and when an answer is taken back."""
    bare_share: float = 0
    """Of the images that it is to fill, those without any label."""
    priorities: tuple[float, ...] = ()

    @property
    def sha256(self) -> str:
        """A hash that is equal for orders that differ only in their random draws."""
        afterwards = {"inpainting": {"agreement", "threshold", "publish_above"}}
        idle = {"seed": True, "pool_sample_ids": True, "final": True}
        chosen = self.model_dump_json(exclude={**idle, **afterwards})
        return hashlib.sha256(chosen.encode()).hexdigest()


@dataclass(frozen=True)
class FitResult:
    """What training gave."""

    key: str
    scoring_key: str
    miou: float | None
    iou: Sequence[float | None]
    cost_error: float | None
    evaluation: Evaluation


@dataclass(frozen=True)
class Model:
    """A row of `models`, without its order. `key` is None until it is trained."""

    id: int
    created_at: float
    after_round: int
    clicks: int
    pixels: int
    spent: str
    recipe_sha256: str
    key: str | None
    scoring_key: str | None
    miou: float | None
    iou: list[float | None] | None
    cost_error: float | None
    promoted: bool
    evaluation: Evaluation | None
    """None for a model of release 0.1.0."""

    @classmethod
    def read(cls, row: Row[Any]) -> "Model":
        """From a row of `_MODELS`."""
        known = row.evaluation and Evaluation.model_validate(row.evaluation)
        return cls(**{**row._asdict(), "evaluation": known})


_MODELS = select(*(models.c[name] for name in Model.__dataclass_fields__))


def add(
    tx: Connection,
    order: TrainingOrder,
    after_round: int,
    clicks: int,
    pixels: int,
    spent: Decimal,
) -> Model:
    """Order a model, unless the latest of its kind has the same labels and settings."""
    inpainter = order.inpainting is not None
    alike = _MODELS.where(models.c.inpainter == inpainter)
    latest = tx.execute(alike.order_by(models.c.id.desc()).limit(1)).first()
    same = latest and latest.recipe_sha256 == order.sha256
    if latest and same and (not order.final or order_of(tx, latest.id).final):
        return Model.read(latest)
    row = insert(models).values(
        recipe=order.model_dump_json(),
        recipe_sha256=order.sha256,
        inpainter=inpainter,
        after_round=after_round,
        clicks=clicks,
        pixels=pixels,
        spent=str(spent),
    )
    return get(tx, tx.execute(row.returning(models.c.id)).scalar_one())


def revisions(tx: Connection) -> int:
    """Count the times that annotators have corrected their answers, which keep their ids."""
    return int(tx.scalar(select(func.sum(annotations.c.revision))) or 0)


def interrupted(tx: Connection, order: TrainingOrder) -> Model | None:
    """The latest model, if its training was cut short and `order` only adds labels to it."""
    latest = tx.execute(_MODELS.order_by(models.c.id.desc()).limit(1)).first()
    if latest is None or latest.iou is not None:
        return None
    ordered = order_of(tx, latest.id)
    labels = {name: getattr(ordered, name) for name in ("annotation_ids", "validation_ids")}
    still_stand = all(set(ids) <= set(getattr(order, name)) for name, ids in labels.items())
    same = order.model_copy(update=labels).sha256 == ordered.sha256
    return Model.read(latest) if still_stand and same else None


def get(tx: Connection, model_id: int) -> Model:
    row = tx.execute(_MODELS.where(models.c.id == model_id)).first()
    if row is None:
        raise NotFoundError(f"there is no model {model_id}")
    return Model.read(row)


def order_of(tx: Connection, model_id: int) -> TrainingOrder:
    query = select(models.c.recipe).where(models.c.id == model_id)
    return TrainingOrder.model_validate_json(tx.execute(query).scalar_one())


def finish(tx: Connection, model_id: int, fit: FitResult, max_drop: float) -> None:
    """Record a fit, and promote it unless its baseline is far better on the same labels."""
    known, promoted = fit.evaluation, True
    if known.baseline_id and known.gain is not None:
        ours, theirs = (
            len(order_of(tx, id_).annotation_ids) for id_ in (model_id, known.baseline_id)
        )
        promoted = deserves_promotion(
            fit.miou or 0, known.gain, ours / theirs, max_drop, known.gain_error
        )
    values = vars(fit) | {"promoted": promoted, "evaluation": known.model_dump()}
    tx.execute(update(models).where(models.c.id == model_id).values(values))
    if promoted and known.baseline_id and (old := get(tx, known.baseline_id).evaluation):
        lean = old.model_dump(exclude={"breakdown"})  # `history` reads thousands of these
        tx.execute(update(models).filter_by(id=known.baseline_id).values(evaluation=lean))


def why_not_promoted(model: Model) -> str:
    """A sentence that says why a trained model was not used."""
    known = model.evaluation
    if not (known and known.gain is not None and known.gain < 0):
        return f"Model {model.id} is not in use: its file was lost, or it scored far too low."
    return (
        f"Model {model.id} is not in use: on the same validation labels its mIoU is "
        f"{-100 * known.gain:.1f} points below that of model {known.baseline_id}. Review the "
        "labels that came between them."
    )


def finish_inpainter(tx: Connection, model_id: int, key: str) -> None:
    tx.execute(update(models).where(models.c.id == model_id).values(key=key))


def set_cut(tx: Connection, model_id: int, cut: str) -> None:
    """Record that an inpainter has filled the pool, and which of its labels are kept."""
    tx.execute(update(models).where(models.c.id == model_id).values(cut=cut))


def last_cut(tx: Connection) -> tuple[int, str] | None:
    """The id and the cut of the latest inpainter that has one."""
    query = select(*models.c["id", "cut"]).where(models.c.cut.is_not(None))
    row = tx.execute(query.order_by(models.c.id.desc()).limit(1)).first()
    return (row.id, row.cut) if row else None


def forget_file(tx: Connection, model_id: int) -> None:
    """Mark a model as still to be trained, because its file is gone."""
    lost = update(models).where(models.c.id == model_id)
    tx.execute(lost.values(key=None, scoring_key=None, promoted=False))


def current(tx: Connection) -> Model | None:
    """The latest model that was promoted."""
    row = tx.execute(_MODELS.where(models.c.promoted).order_by(models.c.id.desc()).limit(1)).first()
    return Model.read(row) if row else None


def history(tx: Connection) -> list[Model]:
    """Every segmenter whose training ended, oldest first."""
    query = _MODELS.where(models.c.iou.is_not(None)).order_by(models.c.id)
    return [Model.read(row) for row in tx.execute(query)]
