"""The pool, and one image with its maps, prediction and labels."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import Field
from sqlalchemy import Connection

from cereals.console.rounds import find_round
from cereals.console.visit import PAGE_SIZE, Number, Text, Visiting
from cereals_common.geometry.regions import Region
from cereals_common.ledger import browsing, classes, models, rounds, steering
from cereals_common.report.overlays import View
from cereals_common.selection.shards import Shard

router = APIRouter()
_SIDE = 1024
_ROUND_TABS = 5
MOST_PREDICTED = 2**25
"""The most pixels to predict for a page, which holds up the scorer for as long."""
Coordinate = Annotated[int, Field(ge=0, le=10**9)]


def _predicted_view(size_hw: tuple[int, int]) -> View:
    """The part of an image whose prediction is shown: all of it, or the middle of a huge one."""
    if (whole := Region.whole(size_hw)).pixels <= MOST_PREDICTED:
        return View(whole, _SIDE)
    middle = Region.whole((_SIDE, _SIDE)).shifted(*((side - _SIDE) // 2 for side in size_hw))
    return View.around([middle], size_hw, _SIDE)


def shard_with(tx: Connection, number: int, image_id: int) -> Shard | None:
    """The shard with a round's maps of an image, or None if it made or keeps none."""
    for row in rounds.shards_of(tx, number, holding=image_id):
        if row.maps_key and row.summary_key and image_id in row.image_ids:
            return Shard(row.maps_key, row.summary_key)
    return None


@router.get("/images")
def show_pool(visit: Visiting, first: Number = 1, name: Text | None = None) -> Response:
    with visit.project.ledger.read() as tx:
        entries = browsing.entries(tx, first, PAGE_SIZE + 1, name)
    views = [View(Region.whole(entry.image.size_hw), 320) for entry in entries]
    return visit.page("pool.html", entries=entries, views=views, first=first, name=name or None)


@router.get("/images/{image_id}")
def show_image(
    visit: Visiting,
    image_id: Number,
    number: Annotated[Number | None, Query(alias="round")] = None,
    y: Coordinate | None = None,
    x: Coordinate | None = None,
) -> Response:
    settings = visit.project.settings
    with visit.project.ledger.read() as tx:
        entry, history = browsing.entry(tx, image_id), rounds.history(tx)
        # The rounds that retention keeps, and one under way.
        recent = [each.number for each in history[-settings.retention.rounds - 1 :]]
        mapped = [each for each in recent if shard_with(tx, each, image_id)]
        outcomes = browsing.on_image(tx, image_id)
        picked = [each.task.round_number for each in outcomes]
        number = number or max(picked or mapped or recent, default=None)
        round_, plan = find_round(tx, number) if number else (None, None)
        has_maps = bool(number and shard_with(tx, number, image_id))
        own_model = round_.model_id if round_ and has_maps else None
        return visit.page(
            "image.html",
            entry=entry,
            view=View(Region.whole(entry.image.size_hw), _SIDE),
            number=number,
            numbers=sorted({*mapped, *picked[-_ROUND_TABS:], number or 0} - {0}),
            plan=plan,
            has_maps=has_maps,
            expired=bool(number and not rounds.shards_of(tx, number, holding=2**62)),
            kept_rounds=settings.retention.rounds,
            fusion=plan and plan.fusion,
            model=models.get(tx, own_model) if own_model else models.current(tx),
            predicted=_predicted_view(entry.image.size_hw),
            has_scorer=visit.site.scorer is not None,
            outcomes=outcomes,
            picks=[r for o in outcomes if o.task.round_number == number for r in o.task.regions],
            others=[r for o in outcomes if o.task.round_number != number for r in o.task.regions],
            is_labelled=bool(browsing.labels_on(tx, image_id)),
            answers=browsing.answers_on(tx, image_id),
            classes=classes.listing(tx),
            spot=None if y is None or x is None else (y, x),
            wishes=[each for each in steering.summary(tx).wishes if each.image_id == image_id],
        )
