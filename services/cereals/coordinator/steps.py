"""The steps of a round. Each may be repeated, and ends with one transaction that moves it on."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection

from cereals.coordinator.training import retrain
from cereals.coordinator.validation import choose_validation, validation_tasks
from cereals.scorer_client import PrelabelCall, ScoreCall, Scored, ScorerClient
from cereals.selector_client import SelectorClient
from cereals_common import round
from cereals_common.errors import BadInputError, CerealsError, NotFoundError
from cereals_common.geometry.regions import Region
from cereals_common.geometry.shapes import Shape
from cereals_common.ledger import charges, holdout, labels, models, pool, rounds, tasks
from cereals_common.ledger.rounds import Round, ShardRow
from cereals_common.project import Project
from cereals_common.records import Bought, Candidate, PlannedTask, PoolImage
from cereals_common.selection.search import Query
from cereals_common.selection.shards import Shard

Ids = NDArray[np.int64]

POOL_EXHAUSTED, BUDGET_SPENT = "pool exhausted", "budget spent"
_SHARDS_PER_REPLICA = 8
_SMALLEST_SHARD = 16


@dataclass(frozen=True)
class Steps:
    """Each step returns None, or the reason why the round has nothing to publish."""

    project: Project
    fit: Callable[[int], None]
    """Trains the model with this id."""
    scorer: ScorerClient
    selector: SelectorClient
    report: Callable[[str, int, int], None]

    def take(self, round_: Round) -> str | None:
        if round_.step == "train":
            return self.train(round_)
        try:
            return self.score(round_) if round_.step == "score" else self.select(round_)
        except NotFoundError:  # maps or a model are gone, as after a restore; both can be remade
            with self.project.ledger.begin() as tx:
                rounds.drop_shards(tx, round_.number)
                rounds.advance(tx, round_, "train", images_scored=0, scoring_seconds=0)
            raise

    def train(self, round_: Round) -> str | None:
        project, settings = self.project, self.project.settings
        self.report("training", 0, 0)
        holdout.spread(project.ledger, settings.validation)  # an ingest may have been cut short
        choose_validation(project)
        retrain(project, self.fit, resume=True)
        with project.ledger.read() as tx:
            model, history = models.current(tx), models.history(tx)
        by_round = {each.after_round: each.miou for each in history}  # a round may have several
        if reason := round.stop_reason(settings, [*by_round.values()]):
            return reason
        campaign, ids = self._campaign(round_.number, with_labels=model is not None)
        if campaign.left and not campaign.left.amount:
            return BUDGET_SPENT
        if not campaign.pool:
            return POOL_EXHAUSTED
        plan = round.plan_round(settings, campaign)
        scored = self._images_to_score(ids, campaign.bought) if plan.scoring else ids[:0]
        with project.ledger.begin() as tx:
            rounds.add_shards(tx, round_.number, self._shards(np.sort(scored)))
            rounds.advance(
                tx,
                round_,
                "score",
                model_id=model.id if model else None,
                plan=plan.model_dump_json(),
                last_scored_id=int(scored[-1]) if len(scored) else None,
            )
        return None

    def score(self, round_: Round) -> str | None:
        with self.project.ledger.read() as tx:
            shards = rounds.shards_of(tx, round_.number)
        waiting = [shard for shard in shards if shard.maps_key is None]
        total = sum(len(shard.image_ids) for shard in shards)
        done = total - sum(len(shard.image_ids) for shard in waiting)
        doubtful: list[tuple[ShardRow, Scored]] = []
        threads, clock = ThreadPoolExecutor(self.scorer.replicas), time.monotonic()
        try:
            self.report("scoring", done, total)
            calls = {threads.submit(self._score, round_, shard): shard for shard in waiting}
            for call in as_completed(calls):
                shard, scored = calls[call], call.result()
                if 2 * len(scored.set_aside) > len(shard.image_ids):
                    doubtful.append((shard, scored))
                else:
                    self._commit(round_, shard, scored, time.monotonic() - clock)
                done, clock = done + len(shard.image_ids), time.monotonic()
                self.report("scoring", done, total)
        finally:
            threads.shutdown(cancel_futures=True)
        # An unmounted source or a broken model must not empty the pool, but nor may a few bad
        # files stop the rounds when they are all that is left to score.
        reasons = [reason for _, scored in doubtful for reason in scored.set_aside.values()]
        with self.project.ledger.read() as tx:
            least = min(pool.count(tx), 2 * _SMALLEST_SHARD)
        if 2 * len(reasons) > max(total, least):
            raise CerealsError(f"{len(reasons)} of {total} images cannot be scored: {reasons[0]}")
        for shard, scored in doubtful:
            self._commit(round_, shard, scored, 0)
        with self.project.ledger.begin() as tx:
            rounds.advance(tx, round_, "select")
        return None

    def select(self, round_: Round) -> str | None:
        project, settings, number = self.project, self.project.settings, round_.number
        self.report("selecting regions", 0, 0)
        plan, model_key = self._plan(round_)
        campaign, ids = self._campaign(number, with_labels=model_key is not None)
        with project.ledger.read() as tx:
            rows = rounds.shards_of(tx, number)
            barred = {**campaign.bought, **_departed(tx, ids, rows)}
        shards = [Shard(row.maps_key or "", row.summary_key or "") for row in rows]

        def find(query: Query) -> list[Candidate]:
            return self.selector.find_candidates(shards, query, barred).candidates

        embed = partial(self.scorer.embed, model_key)
        planned = round.next_tasks(settings, campaign, plan, find, embed)
        self.report("publishing tasks", 0, 0)
        checked = validation_tasks(project, campaign.bought, plan.vertex_density)
        images = self._keep([*checked, *planned])
        checked, planned = (
            [t for t in some if t.image_id in images] for some in (checked, planned)
        )
        prelabels = None
        if settings.tasks.prelabels and model_key:
            prelabels = [self._prelabel(model_key, images[t.image_id], t) for t in planned]

        # Before the transaction, which on SQLite holds up every vendor.
        with project.ledger.read() as tx:
            room = len(_with_room(tx, ids, campaign.bought, planned))
        held = settings.round.approval
        with project.ledger.begin() as tx:
            count = tasks.publish(tx, checked, settings, number, "validation", held)
            count += tasks.publish(tx, planned, settings, number, "train", held, prelabels)
            if not count:
                return BUDGET_SPENT if planned else POOL_EXHAUSTED
            note = "" if room or count < len(checked) + len(planned) else POOL_EXHAUSTED
            rounds.advance(tx, round_, "published", note=note)
        return None

    def _campaign(self, number: int, with_labels: bool) -> tuple[round.Campaign, Ids]:
        """Where the project stands now, and the ids of its selectable images."""
        ledger, settings = self.project.ledger, self.project.settings
        with ledger.read() as tx:
            annotation_ids = labels.current(tx, validation=False) if with_labels else []
            ids = pool.selectable_ids(tx)
            campaign = round.Campaign(
                number,
                pool.PoolView(ledger, ids),
                tasks.bought(tx),
                round.LabelTotals.of(labels.patches(tx, annotation_ids)),
                settings.budget.round,
                charges.totals(tx, settings).left,
                tasks.predicted_and_real(tx),
            )
        return campaign, ids

    def _plan(self, round_: Round) -> tuple[round.Plan, str | None]:
        """The round's plan, and the key of the one model that makes all its maps."""
        with self.project.ledger.read() as tx:
            key = models.get(tx, round_.model_id).scoring_key if round_.model_id else None
        return round.Plan.model_validate_json(round_.plan or ""), key

    def _images_to_score(self, selectable: Ids, bought: Bought) -> Ids:
        """Up to the cap, going on round the pool from where the last round stopped."""
        with self.project.ledger.read() as tx:
            ids = _with_room(tx, selectable, bought)
            last = next((r.last_scored_id for r in rounds.history(tx)[::-1] if r.last_scored_id), 0)
        start = int(np.searchsorted(ids, last, side="right"))
        return np.roll(ids, -start)[: self.project.settings.round.max_scored]

    def _shards(self, ids: Ids) -> list[Ids]:
        """Several for each replica even in a small pool, so that little is lost with one."""
        size = max(_SMALLEST_SHARD, len(ids) // (_SHARDS_PER_REPLICA * self.scorer.replicas))
        size = min(size, self.project.settings.scorer.shard_size)
        return [ids[at : at + size] for at in range(0, len(ids), size)]

    def _score(self, round_: Round, shard: ShardRow) -> Scored:
        plan, model_key = self._plan(round_)
        assert plan.scoring
        with self.project.ledger.read() as tx:
            usable = np.setdiff1d(shard.image_ids, pool.set_aside_ids(tx))
            images = [*pool.by_id(tx, usable).values()]
        prefix = f"maps/{round_.number}/"
        call = ScoreCall(model_key=model_key, images=images, scoring=plan.scoring, prefix=prefix)
        return self.scorer.score(call)

    def _commit(self, round_: Round, shard: ShardRow, scored: Scored, seconds: float) -> None:
        shard = replace(shard, maps_key=scored.shard.maps_key, summary_key=scored.shard.summary_key)
        with self.project.ledger.begin() as tx:
            pool.set_aside(tx, scored.set_aside)
            count = len(shard.image_ids) - len(scored.set_aside)
            rounds.commit_shard(tx, round_.number, shard, count, seconds)

    def _keep(self, planned: list[PlannedTask]) -> dict[int, PoolImage]:
        """The tasks' images, copied to the store; one that cannot be read is set aside."""
        with self.project.ledger.read() as tx:
            images = pool.by_id(tx, (task.image_id for task in planned))
        reasons = {}

        def keep(image: PoolImage) -> None:
            try:
                self.project.keep(image)
            except BadInputError as error:
                reasons[image.id] = str(error)

        with ThreadPoolExecutor(8) as threads:
            [*threads.map(keep, images.values())]
        if 2 * len(reasons) > len(images) > 2:
            reason = next(iter(reasons.values()))
            raise CerealsError(f"{len(reasons)} of {len(images)} chosen images fail: {reason}")
        with self.project.ledger.begin() as tx:
            pool.set_aside(tx, reasons)
        return {image_id: image for image_id, image in images.items() if image_id not in reasons}

    def _prelabel(self, model_key: str, image: PoolImage, task: PlannedTask) -> list[Shape]:
        regions = [candidate.region for candidate in task.candidates]
        return self.scorer.prelabel(PrelabelCall(model_key=model_key, image=image, regions=regions))


def _departed(tx: Connection, selectable: Ids, shards: Sequence[ShardRow]) -> Bought:
    """The whole of each image that has been set aside or held out since it joined a shard."""
    scored = np.concatenate([np.empty(0, np.int64), *(shard.image_ids for shard in shards)])
    gone = pool.by_id(tx, scored[~np.isin(scored, selectable)])
    return {image.id: [Region.whole(image.size_hw)] for image in gone.values()}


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
