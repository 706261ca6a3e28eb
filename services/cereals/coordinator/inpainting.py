"""Inpainting the pool with the trainer and the scorer. Each step may be repeated."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from cereals.coordinator.campaign import keep_images, set_aside
from cereals.coordinator.steps import Steps
from cereals.coordinator.training import order_model
from cereals.scorer_client import Hints, InpaintCall
from cereals_common.errors import CerealsError
from cereals_common.geometry.regions import Region
from cereals_common.inpainting.calibration import Threshold, choose_threshold
from cereals_common.inpainting.results import FinishedInpainting, InpaintingResults
from cereals_common.inpainting.uncertainty import LEVELS
from cereals_common.ledger import labels, models, pool, rounds, tasks
from cereals_common.project import Project
from cereals_common.records import Candidate, PlannedTask
from cereals_common.round import LabelTotals
from cereals_common.selection import draws, sizing
from cereals_common.settings.inpainting import InpaintingSettings
from cereals_common.storage.prefetch import ahead

_IMAGES_PER_CALL = 8
_BUSIER = 2
"""Uncertain blocks have more boundaries than the average block, so their price allows for more."""


@dataclass(frozen=True)
class InpaintedPool:
    results: InpaintingResults
    threshold: Threshold
    image_ids: list[int]
    classes: tuple[str, ...]


def inpaint_pool(
    project: Project,
    settings: InpaintingSettings,
    with_steps: Callable[[Callable[[Steps], None]], None],
) -> InpaintedPool:
    """Train unless today's inpainter exists, fill what is not filled yet, and choose the threshold.

    `with_steps` runs work that needs the trainer and the scorer, which are slow to start.
    """
    model, untrained = _order(project, settings)
    results = InpaintingResults(project.store, model.id)

    def compute(steps: Steps) -> None:
        if untrained:
            steps.report("training", 0, 0)
            for image_id in results.image_ids():  # the new calibration would not describe them
                results.delete(image_id)
            steps.fit(model.id)
        _fill(steps, results, settings)

    def selectable() -> set[int]:
        with project.ledger.read() as tx:
            return {*pool.selectable_ids(tx).tolist()}

    if untrained or selectable() - results.image_ids():
        with_steps(compute)
    image_ids = sorted(results.image_ids() & selectable())
    with project.ledger.read() as tx:
        names = models.order_of(tx, model.id).classes
    counts = np.zeros((len(names), LEVELS), np.int64)
    for inpainted in results.read(image_ids):
        counts += inpainted.counts(len(names))
    threshold = choose_threshold(counts, results.calibration(), settings)
    with project.ledger.begin() as tx:
        finished = FinishedInpainting(images=len(image_ids), cut=threshold)
        models.set_cut(tx, results.model_id, finished.model_dump_json())
    results.delete_stale()
    return InpaintedPool(results, threshold, image_ids, names)


def publish_uncertain(project: Project, outcome: InpaintedPool) -> tuple[int, int]:
    """Offer the free blocks that stay uncertain, worst image first; gives tasks offered and due."""
    settings = project.settings
    with project.ledger.read() as tx:
        bought, images = tasks.bought(tx), pool.by_id(tx, outcome.image_ids)
        labelled = LabelTotals.of(labels.patches(tx, labels.current(tx, validation=False)))
    density = sizing.vertex_density(
        labelled.vertices, labelled.pixels - labelled.corrected_pixels, 1
    )

    def uncertain(image_id: int, rejected: NDArray[np.bool_]) -> Iterator[Candidate]:
        grid = draws.block_grid(images[image_id].size_hw, settings.selection.grid)
        for block in draws.unbought(chain(*grid), bought.get(image_id, ())):
            if (share := float(rejected[block.slices].mean())) > settings.inpainting.publish_above:
                whole = block == Region.whole(rejected.shape)
                clicks = sizing.expected_clicks(_BUSIER * density * block.pixels, whole=whole)
                yield Candidate(image_id, block, share, share * block.pixels, clicks)

    planned = []
    for image_id, inpainted in zip(images, outcome.results.read(images), strict=True):
        if blocks := tuple(
            uncertain(image_id, inpainted.kept(outcome.threshold.level) != inpainted.labels)
        ):
            planned.append(PlannedTask(image_id, blocks))
    readable = keep_images(project, planned)
    planned = [task for task in planned if task.image_id in readable]
    planned.sort(key=lambda task: -sum(block.information for block in task.candidates))
    with project.ledger.begin() as tx:
        number, held = rounds.published_count(tx), settings.round.approval
        return tasks.publish(tx, planned, settings, number, held=held), len(planned)


def _order(project: Project, settings: InpaintingSettings) -> tuple[models.Model, bool]:
    """Order an inpainter for today's labels; returns it, and whether it is yet to be trained."""
    if not (model := order_model(project, inpainting=settings)):
        raise CerealsError("there are no labels yet; see `cereals import` and `cereals run`")
    needed = model.key, InpaintingResults(project.store, model.id).hidden_key
    if untrained := not all(key and project.store.exists(key) for key in needed):
        with project.ledger.begin() as tx:
            models.forget_file(tx, model.id)
    return model, untrained


def _fill(steps: Steps, results: InpaintingResults, settings: InpaintingSettings) -> None:
    """Have the scorer inpaint each pool image that has no result yet."""
    ledger = steps.project.ledger
    with ledger.read() as tx:
        key, ids = models.get(tx, results.model_id).key, pool.selectable_ids(tx)
        used = models.order_of(tx, results.model_id).annotation_ids
        annotations = labels.by_image(tx, used)
    waiting = ids[~np.isin(ids, [*results.image_ids()])].tolist()

    def fill(start: int) -> dict[int, str]:
        with ledger.read() as tx:
            images = [
                Hints.of(image, [*labels.patches(tx, annotations.get(image.id, ()))])
                for image in pool.by_id(tx, waiting[start : start + _IMAGES_PER_CALL]).values()
            ]
        steps.report("inpainting", len(ids) - len(waiting) + start, len(ids))
        return steps.scorer.inpaint(
            InpaintCall(
                model_key=key, model_id=results.model_id, passes=settings.passes, images=images
            )
        )

    replicas = steps.scorer.replicas
    replies = ahead(fill, range(0, len(waiting), _IMAGES_PER_CALL), replicas, 2 * replicas)
    unread = {image_id: why for reply in replies for image_id, why in reply.items()}
    set_aside(steps.project, unread, len(ids), "fail", few=0)
