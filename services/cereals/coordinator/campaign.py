"""A round's view of the ledger. Each stage ends with one transaction that moves the round on."""

from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection

from cereals.scorer_client import PrelabelCall, ScorerClient
from cereals_common.errors import BadInputError, CerealsError
from cereals_common.geometry.shapes import Shape
from cereals_common.ledger import (
    charges,
    holdout,
    labels,
    models,
    pace,
    pool,
    rounds,
    steering,
    tasks,
)
from cereals_common.project import Project
from cereals_common.quality.progress import stopping_scores
from cereals_common.records import Bought, PlannedTask, PoolImage
from cereals_common.round import CampaignState, Ending, LabelTotals, Plan, round_seed
from cereals_common.selection import sizing, spending
from cereals_common.steering import Steering
from cereals_common.tasks.pace import fit_pace

Ids = NDArray[np.int64]

_SHARDS_PER_REPLICA = 8
SMALLEST_SHARD = 16


@dataclass
class LedgerCampaign:
    """One round of a project, which a killed coordinator can take up at any stage."""

    project: Project
    round: rounds.Round
    scorer: ScorerClient
    report: Callable[[str, int, int], None]
    after_stage: Callable[[str], None]
    """Is told each stage that is committed, and may interrupt the round by raising."""
    validation: Callable[[Plan, Sequence[PlannedTask]], list[PlannedTask]]
    """Gives the validation tasks to publish beside a round's own."""
    most_questions: int | None = None
    selectable: Ids = field(init=False)
    bought: Bought = field(init=False)
    steered: Steering = field(init=False)
    """All three as `state` last read them."""

    def state(self) -> CampaignState:
        ledger, settings = self.project.ledger, self.project.settings
        with ledger.read() as tx:
            model = models.current(tx) if self.round.step == "train" else self.round.model_id
            annotation_ids = labels.current(tx, validation=False) if model else []
            self.selectable, self.bought = steering.selectable_ids(tx), tasks.bought(tx)
            seed = round_seed(settings, self.round.number)
            self.steered = steering.for_round(tx, self.selectable, seed)
            answers = [*labels.answers(tx, annotation_ids, outdated=True)]
            validation = {*holdout.validation_ids(tx)}
            return CampaignState(
                settings,
                self.round.number,
                pool.PoolView(ledger, self.selectable),
                self.bought,
                LabelTotals.of(labels.patches(tx, annotation_ids, outdated=True), answers),
                charges.totals(tx, settings).uncommitted,
                tasks.predicted_and_real(tx),
                answers,
                {point: n for point, n in tasks.asked(tx).items() if point[0] not in validation},
                fit_pace(pace.timed(tx)),
                self.most_questions,
                self.steered,
            )

    def mious(self) -> list[float]:
        """Each round's mIoU on today's validation labels; none while many of those are out."""
        with self.project.ledger.read() as tx:
            history, returned = models.history(tx), rounds.validation_returned(tx)
        if returned < self.project.settings.round.returned_share:
            return []
        scores = stopping_scores(history)  # a round may have several models
        return [
            *{each.after_round: scores[each.id] for each in history if each.id in scores}.values()
        ]

    def saved_plan(self) -> Plan | None:
        if self.round.step == "train":
            return None
        return Plan.model_validate_json(self.round.plan or "")

    def save_plan(self, plan: Plan, image_ids: Sequence[int] | None) -> None:
        """Commit the plan, the round's one model, and the shards that it will score."""
        scored = self._images_to_score(image_ids) if plan.scoring else self.selectable[:0]
        shards = self._shards(np.sort(scored))
        with self.project.ledger.begin() as tx:
            model = models.current(tx)
            rounds.add_shards(tx, self.round.number, shards)
            self.advance(
                tx,
                "score",
                model_id=model.id if model else None,
                # Without what is unused, so that release 0.1.0 can read it after a rollback.
                plan=plan.model_dump_json(exclude=_unused(plan)),
                last_scored_id=int(scored[-1]) if len(scored) else None,
            )
        self.after_stage("train")

    def publish(self, plan: Plan, planned: Sequence[PlannedTask]) -> bool:
        project, settings, number = self.project, self.project.settings, self.round.number
        self.report("publishing tasks", 0, 0)
        validation = self.validation(plan, planned)
        images = keep_images(project, [*validation, *planned])
        validation, planned = (
            [task for task in some if all(each.image_id in images for each in task.candidates)]
            for some in (validation, planned)
        )
        prelabels = None
        if settings.tasks.prelabels and plan.scoring and (key := self.model_key(scoring=False)):
            prelabels = [self._prelabel(key, images[task.image_id], task) for task in planned]
        # Before the transaction, which on SQLite holds up every vendor.
        with project.ledger.read() as tx:
            room = len(_with_room(tx, self.selectable, self.bought, planned))
            scale = spending.click_scale(tasks.predicted_and_real(tx)) if plan.scoring else 1
        held = settings.round.approval
        with project.ledger.begin() as tx:
            count = tasks.publish(
                tx, planned, settings, number, "train", held, prelabels, scale, validation
            )
            if not count:
                return False
            steering.mark_met(tx, self.steered.wishes, number)
            exhausted = not room and count == len(validation) + len(planned)
            self.advance(tx, "published", note=Ending.POOL_EXHAUSTED.value if exhausted else "")
        self.after_stage("select")
        return True

    def advance(self, tx: Connection, step: rounds.Step, **values: Any) -> None:
        """Move the round to a step, unless another coordinator has moved it."""
        self.round = rounds.advance(tx, self.round, step, **values)

    def model_key(self, scoring: bool = True) -> str | None:
        """The key of the round's model: the one that selects, or else the self-trained one."""
        with self.project.ledger.read() as tx:
            if self.round.step == "train":
                model = models.current(tx)
            else:
                model = models.get(tx, self.round.model_id) if self.round.model_id else None
        return (model.scoring_key if scoring else model.key) if model else None

    def _images_to_score(self, chosen: Sequence[int] | None) -> Ids:
        """Up to `round.max_scored` of the chosen, or of all with room after the last round's."""
        if chosen is not None:
            return np.array(chosen[: self.project.settings.round.max_scored], np.int64)
        with self.project.ledger.read() as tx:
            ids = _with_room(tx, self.selectable, self.bought)
            last = next((r.last_scored_id for r in rounds.history(tx)[::-1] if r.last_scored_id), 0)
        start = int(np.searchsorted(ids, last, side="right"))
        return np.roll(ids, -start)[: self.project.settings.round.max_scored]

    def _shards(self, ids: Ids) -> list[Ids]:
        """Cut the ids into several shards for each replica, so that little is lost with one."""
        frames = sizing.frame_count(pool.PoolView(self.project.ledger, ids))
        size = max(SMALLEST_SHARD, frames // (_SHARDS_PER_REPLICA * self.scorer.replicas))
        size = min(size, self.project.settings.scorer.shard_size)
        size = max(1, size * len(ids) // max(1, frames))  # from frames to images
        return [ids[at : at + size] for at in range(0, len(ids), size)]

    def _prelabel(self, key: str, image: PoolImage, task: PlannedTask) -> list[Shape]:
        regions = [candidate.region for candidate in task.candidates]
        return self.scorer.prelabel(PrelabelCall(model_key=key, image=image, regions=regions))


def keep_images(project: Project, planned: Sequence[PlannedTask]) -> dict[int, PoolImage]:
    """Copy the tasks' images to the store and return them; one that is unreadable is set aside."""
    with project.ledger.read() as tx:
        images = pool.by_id(tx, {each.image_id for task in planned for each in task.candidates})
    reasons = {}

    def keep(image: PoolImage) -> None:
        try:
            project.keep(image)
        except BadInputError as error:
            reasons[image.id] = str(error)

    with ThreadPoolExecutor(8) as threads:
        [*threads.map(keep, images.values())]
    set_aside(project, reasons, len(images), "cannot be read", few=2)
    return {image_id: image for image_id, image in images.items() if image_id not in reasons}


def set_aside(project: Project, reasons: dict[int, str], tried: int, what: str, few: int) -> None:
    """Set bad images aside, unless so many failed that the fault must lie elsewhere.

    An unmounted source or a broken model must not empty the pool. Nor may a `few` bad files stop
    the rounds when they are all that was tried.
    """
    if len(reasons) > max(tried // 2, few):
        raise CerealsError(f"{len(reasons)} of {tried} images {what}: {reasons[min(reasons)]}")
    with project.ledger.begin() as tx:
        pool.set_aside(tx, reasons)


def _unused(plan: Plan) -> dict[str, Any]:
    """The fields of a plan that are new since release 0.1.0, and that say nothing in this one."""
    unused: dict[str, Any] = {} if plan.questions else {"questions": True}
    return unused | (
        {"scoring": {"priorities"}} if plan.scoring and not plan.scoring.priorities else {}
    )


def _with_room(
    tx: Connection, selectable: Ids, bought: Bought, planned: Sequence[PlannedTask] = ()
) -> Ids:
    """The selectable images that have a pixel left to buy, after those planned."""
    taken = Counter({id_: sum(r.pixels for r in regions) for id_, regions in bought.items()})
    for task in planned:
        taken[task.image_id] += task.pixels
    images = pool.by_id(tx, taken).values()
    full = [image.id for image in images if taken[image.id] >= image.height * image.width]
    return selectable[~np.isin(selectable, full)]
