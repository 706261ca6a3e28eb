"""A round's heavy steps, done by the trainer, the scorer and the selector."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from cereals.coordinator.campaign import SMALLEST_SHARD, LedgerCampaign, set_aside
from cereals.coordinator.indexing import Indexer, index_of
from cereals.coordinator.training import retrain
from cereals.coordinator.validation import (
    choose_validation,
    validation_questions,
    validation_regions,
)
from cereals.scorer_client import PredictCall, RankCall, ScoreCall, ScorerClient
from cereals.selector_client import SelectorClient
from cereals_common.errors import NotFoundError
from cereals_common.geometry.regions import Region
from cereals_common.learning.index import CellQuery, Index, Points, Ranked
from cereals_common.ledger import holdout, pool, rounds
from cereals_common.ledger.rounds import Round, ShardRow
from cereals_common.project import Project
from cereals_common.records import Bought, Candidate, PlannedTask
from cereals_common.round import Ending, Plan, run_round
from cereals_common.scoring.shard import Scored
from cereals_common.selection.draws import Place
from cereals_common.selection.search import Query
from cereals_common.selection.shards import Shard
from cereals_common.strategies import strategy_of
from cereals_common.strategies.screening import fits_cache

INDEX_SECONDS = 15


@dataclass(frozen=True)
class Steps:
    """A project's trainer, scorer and selector. Any of their work may be repeated."""

    project: Project
    fit: Callable[[int], None]
    """Trains the model with this id."""
    scorer: ScorerClient
    selector: SelectorClient
    report: Callable[[str, int, int], None]

    @cached_property
    def indexer(self) -> Indexer:
        return Indexer(self.project, self.scorer, self.report)

    def run(
        self,
        round_: Round,
        after_stage: Callable[[str], None],
        most_questions: int | None = None,
        index_seconds: float = INDEX_SECONDS,
    ) -> Ending | None:
        """Take a round from where it stands until it is published, or say why it cannot be."""
        project, strategy = self.project, strategy_of(self.project.settings.selection)

        def validation(plan: Plan, planned: Sequence[PlannedTask]) -> list[PlannedTask]:
            if strategy.asks_questions:
                return validation_questions(project, round_.number, planned, compute)
            return validation_regions(project, campaign.bought, plan.vertex_density)

        campaign = LedgerCampaign(
            project, round_, self.scorer, self.report, after_stage, validation, most_questions
        )
        compute = RemoteCompute(self, campaign, index_seconds)
        try:
            return run_round(strategy, campaign, compute)
        except NotFoundError:  # maps or a model are gone, as after a restore; both can be remade
            with project.ledger.begin() as tx:
                rounds.drop_shards(tx, round_.number)
                campaign.advance(tx, "train", images_scored=0, scoring_seconds=0)
            raise


@dataclass(frozen=True)
class RemoteCompute:
    """One round's fitting, scoring and searching, by the services."""

    steps: Steps
    campaign: LedgerCampaign
    index_seconds: float
    """How long the round may spend on extending the index."""

    def fit(self) -> None:
        project = self.steps.project
        self.steps.report("training", 0, 0)
        holdout.spread(project.ledger, project.settings.validation)  # an ingest may be cut short
        choose_validation(project, strategy_of(project.settings.selection).asks_questions)
        self.steps.indexer.forget()
        if self.steps.indexer.extend(self.index_seconds):
            self.steps.report("training", 0, 0)
        retrain(project, self.steps.fit, resume=True)

    def score(self, plan: Plan) -> None:
        """Score the shards that have no maps yet, committing each as it comes back."""
        if self.campaign.round.step == "score":
            self._score_shards(plan)
            with self.steps.project.ledger.begin() as tx:
                self.campaign.advance(tx, "select")
            self.campaign.after_stage("score")
        self.steps.report("selecting", 0, 0)

    def find(self, query: Query) -> list[Candidate]:
        shards, barred = self._searchable
        return self.steps.selector.find_candidates(shards, query, barred).candidates

    def embed(self, places: Sequence[Place]) -> NDArray[np.float32]:
        return self.steps.scorer.embed(self.campaign.model_key(), places)

    def index(self) -> Index:
        return self._index

    def uncertain(self, query: CellQuery) -> Ranked:
        campaign, index = self.campaign, self._index
        self.steps.report("ranking the index", 0, 0)
        call = RankCall(
            model_key=campaign.model_key(),
            index=index.spec,
            query=query,
            bought={image_id: [*regions] for image_id, regions in campaign.bought.items()},
            held_out=np.setdiff1d(index.image_ids, campaign.selectable).tolist(),
        )
        return self.steps.scorer.rank(call)

    def predict(self, points: Points) -> NDArray[np.float32]:
        key, index = self.campaign.model_key(scoring=False), self._index.spec
        return self.steps.scorer.predict(
            PredictCall(model_key=key, index=index, points=points.tolist())
        )

    @cached_property
    def _index(self) -> Index:
        return index_of(self.steps.project, self.campaign.selectable)

    @cached_property
    def _searchable(self) -> tuple[list[Shard], Bought]:
        """The round's shards, and what is bought or has left the pool since it was scored."""
        with self.steps.project.ledger.read() as tx:
            rows = rounds.shards_of(tx, self.campaign.round.number)
            scored = np.concatenate([np.empty(0, np.int64), *(row.image_ids for row in rows)])
            gone = pool.by_id(tx, scored[~np.isin(scored, self.campaign.selectable)]).values()
        barred = {**self.campaign.bought, **{i.id: [Region.whole(i.size_hw)] for i in gone}}
        return [Shard(row.maps_key or "", row.summary_key or "") for row in rows], barred

    def _score_shards(self, plan: Plan) -> None:
        project, report = self.steps.project, self.steps.report
        with project.ledger.read() as tx:
            shards = rounds.shards_of(tx, self.campaign.round.number)
            few = min(pool.count(tx) // 2, SMALLEST_SHARD)
        waiting = [shard for shard in shards if shard.maps_key is None]
        total = sum(len(shard.image_ids) for shard in shards)
        done = total - sum(len(shard.image_ids) for shard in waiting)
        ids = np.concatenate([np.empty(0, np.int64), *(shard.image_ids for shard in shards)])
        evict = fits_cache(project.settings, pool.PoolView(project.ledger, ids))
        score = partial(self._score_shard, plan, evict)
        mostly_failed: list[tuple[ShardRow, Scored]] = []
        threads, clock = ThreadPoolExecutor(self.steps.scorer.replicas), time.monotonic()
        try:
            report("scoring", done, total)
            calls = {threads.submit(score, shard): shard for shard in waiting}
            for call in as_completed(calls):
                shard, scored = calls[call], call.result()
                if 2 * len(scored.set_aside) > len(shard.image_ids):
                    mostly_failed.append((shard, scored))
                else:
                    self._commit(shard, scored, time.monotonic() - clock)
                done, clock = done + len(shard.image_ids), time.monotonic()
                report("scoring", done, total)
        finally:
            threads.shutdown(cancel_futures=True)
        reasons = {id_: why for _, scored in mostly_failed for id_, why in scored.set_aside.items()}
        set_aside(project, reasons, total, "cannot be scored", few if total < SMALLEST_SHARD else 0)
        for shard, scored in mostly_failed:
            self._commit(shard, scored, 0)

    def _score_shard(self, plan: Plan, evict: bool, shard: ShardRow) -> Scored:
        assert plan.scoring
        with self.steps.project.ledger.read() as tx:
            usable = np.setdiff1d(shard.image_ids, pool.set_aside_ids(tx))
            images = [*pool.by_id(tx, usable).values()]
        key, prefix = self.campaign.model_key(), f"maps/{self.campaign.round.number}/"
        call = ScoreCall(
            model_key=key, images=images, scoring=plan.scoring, prefix=prefix, evict=evict
        )
        return self.steps.scorer.score(call)

    def _commit(self, shard: ShardRow, scored: Scored, seconds: float) -> None:
        shard = replace(shard, maps_key=scored.shard.maps_key, summary_key=scored.shard.summary_key)
        with self.steps.project.ledger.begin() as tx:
            pool.set_aside(tx, scored.set_aside)
            count = len(shard.image_ids) - len(scored.set_aside)
            rounds.commit_shard(tx, self.campaign.round.number, shard, count, seconds)
