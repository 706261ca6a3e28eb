"""The photographs and overlays that pages show. Each is fetched by itself, so no page waits."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated, Literal

import numpy as np
from fastapi import APIRouter, Depends, Response
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt

from cereals.console.images import MOST_PREDICTED, shard_with
from cereals.console.rounds import find_round
from cereals.console.visit import Number, Site, Visit, Visiting
from cereals.scorer_client import PrelabelCall
from cereals_common.data.images import encode_jpeg
from cereals_common.errors import NotFoundError, UnavailableError, UsageError
from cereals_common.geometry.raster import rasterise
from cereals_common.geometry.regions import Region
from cereals_common.ledger import browsing, classes, inspections, labels, models, pool, rounds
from cereals_common.records import PoolImage
from cereals_common.report.overlays import View, heat_png, labels_png
from cereals_common.selection.bounds import extremes
from cereals_common.selection.fusion import Extremes, fuse
from cereals_common.selection.maps import quantise
from cereals_common.selection.shards import Shard, read_maps, read_summary
from cereals_common.selection.windows import WindowAxis, sum_windows

router = APIRouter()
_UNCHANGING = {"Cache-Control": "private, max-age=3600"}


def _image(visit: Visiting, image_id: Number) -> PoolImage:
    with visit.project.ledger.read() as tx:
        image = pool.get(tx, image_id)
    if not image.uri:
        raise NotFoundError("this image was erased")
    return image


ImageFromPath = Annotated[PoolImage, Depends(_image)]


def _view(
    image: ImageFromPath,
    top: NonNegativeInt = 0,
    left: NonNegativeInt = 0,
    bottom: Number = 10**9,
    right: Number = 10**9,
    side: Annotated[int, Field(ge=1, le=2048)] = 1024,
) -> View:
    if not (box := Region(top, left, bottom, right).overlap(Region.whole(image.size_hw))):
        raise UsageError(f"that box is outside the image, which is {image.width}×{image.height}")
    return View(box, side)


ViewFromQuery = Annotated[View, Depends(_view)]


@router.get("/images/{image_id}/photo.jpg")
def photo(visit: Visiting, image: ImageFromPath, view: ViewFromQuery) -> Response:
    with visit.site.decoding:
        jpeg = encode_jpeg(visit.project.pictures.crop(image, view.box, view.size_hw), 90)
    return Response(jpeg, headers=_UNCHANGING, media_type="image/jpeg")


@router.get("/images/{image_id}/labels.png")
def label_overlay(
    visit: Visiting, image: ImageFromPath, view: ViewFromQuery, annotation: Number | None = None
) -> Response:
    """A PNG of the image's labels, or of one annotation's whatever its verdict."""
    with visit.site.decoding, visit.project.ledger.read() as tx:
        ids = [annotation] if annotation else browsing.labels_on(tx, image.id)
        drawn = labels.patches(tx, ids, outdated=True)
        return _overlay_png(visit, ((patch.region, patch.labels) for patch in drawn), view)


@router.get("/images/{image_id}/opinion.png")
def opinion_overlay(
    visit: Visiting, image: ImageFromPath, view: ViewFromQuery, annotation: Number
) -> Response:
    """A PNG of what the model that inspected an annotation predicts in its regions."""
    with visit.project.ledger.read() as tx:
        if not (found := inspections.get(tx, annotation)):
            raise NotFoundError(f"submission {annotation} has not been inspected")
    own = ((each.region, each.grid) for each in found.predictions if each.image_id == image.id)
    return _overlay_png(visit, own, view)


@router.get("/images/{image_id}/prediction.png")
def prediction_overlay(
    visit: Visiting, image: ImageFromPath, view: ViewFromQuery, model: Number
) -> Response:
    site = visit.site
    with visit.project.ledger.read() as tx:
        key = models.get(tx, model).scoring_key
    if not (site.scorer and key):
        raise NotFoundError("a prediction needs a scorer and a trained model")
    if view.box.pixels > MOST_PREDICTED:
        raise UsageError(f"ask for the prediction of at most {MOST_PREDICTED:,} pixels")
    if not site.predicting.acquire(blocking=False):
        raise UnavailableError("the scorer is busy; reload the page in a while")
    try:
        shapes = site.scorer(PrelabelCall(model_key=key, image=image, regions=[view.box]))
        return _overlay_png(visit, [(view.box, rasterise(shapes, view.box))], view)
    finally:
        site.predicting.release()


@router.get("/images/{image_id}/rounds/{number}/{kind}.png")
def heatmap(
    visit: Visiting,
    image: ImageFromPath,
    number: Number,
    kind: Literal["information", "cost", "fused"],
) -> Response:
    project = visit.project
    with project.ledger.read() as tx:
        plan, shard = find_round(tx, number)[1], shard_with(tx, number, image.id)
    if not (plan and shard):
        raise NotFoundError(f"round {number} has no maps of this image")
    maps = read_maps(project.store, shard, image.id)
    values: NDArray[np.floating] = maps.clicks if kind == "cost" else maps.information
    if kind == "fused":
        query = plan.query(count=1)
        scale = _round_extremes(visit, number) if query.scaled else Extremes()
        windows = sum_windows(quantise(maps, image.size_hw), query.region_size)
        scores = fuse(windows.information, windows.clicks, query, scale)
        values = scores[np.ix_(_centred_windows(windows.rows), _centred_windows(windows.columns))]
    return Response(heat_png(values), media_type="image/png")


def _overlay_png(
    visit: Visit, pieces: Iterable[tuple[Region, NDArray[np.uint8]]], view: View
) -> Response:
    with visit.project.ledger.read() as tx:
        colours = [entry.colour for entry in classes.listing(tx)]
    return Response(labels_png(pieces, colours, view), media_type="image/png")


def _centred_windows(axis: WindowAxis) -> NDArray[np.int64]:
    """For each cell along an axis, the index of the window most nearly centred on it."""
    centres = np.arange(0, axis.side, axis.cell) + axis.cell // 2
    return ((centres - (axis.length - axis.cell) // 2) // axis.cell).clip(0, axis.count - 1)


def _round_extremes(visit: Visit, number: int) -> Extremes:
    with visit.project.ledger.read() as tx:
        rows = rounds.shards_of(tx, number)
    shards = tuple(Shard(r.maps_key, r.summary_key) for r in rows if r.maps_key and r.summary_key)
    return _extremes(visit.site, shards)


@lru_cache(maxsize=8)
def _extremes(site: Site, shards: tuple[Shard, ...]) -> Extremes:
    return extremes(read_summary(site.project.store, shard) for shard in shards)
