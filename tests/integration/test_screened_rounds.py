"""Rounds of regions on a pool that does not fit the cache, where the index picks what is scored."""

from collections import Counter
from contextlib import ExitStack
from itertools import islice

import pytest
from sqlalchemy import select

from cereals.coordinator.indexing import Indexer, index_of
from cereals.coordinator.training import retrain
from cereals.scorer_client import EmbedCall, IndexCall, RankCall
from cereals_common.experiments.oracle import Oracle
from cereals_common.experiments.simulation import RunConfig, rounds
from cereals_common.learning.features import FeatureCache
from cereals_common.ledger import models, pool, tasks
from cereals_common.ledger.schema import work
from cereals_common.storage.store import FolderStore
from tests.integration.test_coordinator import Campaign
from tests.support.direct import task_counts

SCREENED = {"selection": {"scored_share": 0.3, "region_size": 24}, "validation": {"images": 0}}


@pytest.fixture
def start(tmp_path, scenes):
    with ExitStack() as stack:
        yield lambda **sections: Campaign(tmp_path, scenes, stack, **SCREENED | sections)


def sent(campaign, kind):
    return [call for call in campaign.coordinator.steps.scorer.sent if isinstance(call, kind)]


def test_only_the_promising_and_a_few_others_get_maps_as_in_simulation(start, tmp_path):
    campaign = start()
    campaign.play(1)
    assert not sent(campaign, EmbedCall), "the cold start reads only the index"
    campaign.coordinator.run(1)

    scored = {image.id for call in campaign.scored() for image in call.images}
    [ranking] = sent(campaign, RankCall)
    promising = campaign.coordinator.steps.scorer.rank(ranking).points[:, 0]
    assert len(scored) == 8 and len(promising) == 6 and scored > {*promising}
    indexed = Counter(image.id for call in sent(campaign, IndexCall) for image in call.images)
    assert indexed == Counter(range(1, 25))
    oracle = Oracle(campaign.dataset, FeatureCache(None, 0), FolderStore(tmp_path / "simulated"))
    [_, second] = islice(rounds(oracle, RunConfig(campaign.project.settings)), 2)
    query = select(work.tasks.c.candidates).filter_by(round_number=2).order_by(work.tasks.c.id)
    published = campaign.read(lambda tx: [(c.image_id, c.region) for [c] in tx.scalars(query)])
    assert published == [(pick.image_id, pick.region) for pick in second.picks]
    assert {image_id for image_id, _ in published} <= scored


def test_rounds_go_on_from_an_index_that_has_only_begun(start, monkeypatch):
    campaign = start(budget={"round": "1500 clicks"}, scorer={"shard_size": 4})
    campaign.coordinator._index_seconds = 0
    campaign.coordinator.run(1)
    indexed = index_of(campaign.project, campaign.read(pool.selectable_ids)).image_ids

    assert len(indexed) == 4 and len(campaign.read(tasks.bought)) > 8
    campaign.answer()
    monkeypatch.setattr(Indexer, "extend", lambda *_: False)
    campaign.coordinator.run(1)
    order = campaign.read(models.order_of, campaign.read(models.current).id)
    assert order.pool_sample_ids == tuple(indexed)
    assert len(indexed) < sum(len(call.images) for call in campaign.scored()) < 24


def test_a_model_of_other_features_than_the_indexs_scores_random_images(start):
    campaign = start()
    campaign.play(1)
    steps = campaign.coordinator.steps
    model = retrain(campaign.project, steps.fit)
    steps.scorer.calls._model(model.scoring_key).fingerprint = "of release 0.1.0"
    campaign.coordinator.run(1)

    assert not len(steps.scorer.rank(*sent(campaign, RankCall)).points)
    assert sum(len(call.images) for call in campaign.scored()) == 8


def test_the_papers_strategy_scores_everything_and_makes_no_index(start):
    campaign = start(selection={"strategy": "cereals"}, training={"steps": 20, "cache_gb": 0})
    campaign.play(1)
    campaign.coordinator.run(1)

    assert sum(len(call.images) for call in campaign.scored()) == 23
    assert not sent(campaign, IndexCall) and task_counts(campaign.project, 2)["queued"]
