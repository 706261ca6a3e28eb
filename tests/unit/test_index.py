from dataclasses import replace

import numpy as np
import pytest
import torch

from cereals_common.errors import BadInputError, UsageError
from cereals_common.geometry.regions import Region
from cereals_common.learning.index import (
    CellQuery,
    best_of,
    cells_wanted,
    erase,
    open_index,
    shard_batches,
)
from cereals_common.learning.train import train
from cereals_common.models.build import build_model
from cereals_common.models.files import dump_model
from cereals_common.records import NO_LABEL, Answer, PoolImage
from cereals_common.scoring import pipeline
from cereals_common.scoring.indexing import predict_points, uncertain_cells, write_index_shard
from cereals_common.settings import Settings
from cereals_common.settings.model import ModelSettings
from cereals_common.storage.store import FolderStore
from tests.support.models import TINY, Pictures

SETTINGS = Settings(**TINY)
POOL_SIZE = 1150
"""It gives each image 100 cells."""


def extend(store, pictures, images, load=None, settings=SETTINGS):
    spec = open_index(store, settings, pictures.images).spec
    model, load = build_model(spec.model, "ab"), load or pictures.load
    set_aside = write_index_shard(model, images, load, spec, POOL_SIZE, settings.scoring, store)
    return open_index(store, settings, pictures.images), set_aside


@pytest.fixture
def pictures():
    return Pictures()


@pytest.fixture
def index(pictures, tmp_path):
    extend(FolderStore(tmp_path), pictures, pictures.images[:5])
    return extend(FolderStore(tmp_path), pictures, pictures.images[4:])[0]


def answers_at(pictures, points):
    return [
        Answer(pictures.images[i - 1], y, x, int(pictures.masks[i][y, x])) for i, y, x in points
    ]


def question_job(pictures, index, **changes):
    answers = answers_at(pictures, index.cells(range(1, 5)).points[::2].tolist())
    return pictures.job(**{"patches": [], "answers": answers} | changes)


def test_it_holds_each_cells_features_at_its_centre_and_samples_images_differently(tmp_path):
    pictures = Pictures(2, (61, 2100))
    index = extend(FolderStore(tmp_path), pictures, pictures.images)[0]
    model, cells = build_model(index.spec.model, "ab"), index.cells([1])

    left = cells[cells.points[:, 2] < 1050]
    with torch.no_grad():
        features = model.encode(model.as_batch(pictures.pixels[1][:, :1050]))
        features = model.place_window(features, Region(0, 0, 61, 1050), (61, 2100))
        numbers = left.points[:, 1] * 16 // 61 * 264 + left.points[:, 2] * 264 // 1050
        expected = model.head.rows(features, torch.from_numpy(numbers)).float().numpy()

    assert (len(left), len(np.unique(cells.points, axis=0))) == (50, 100)
    assert np.abs(left.features() - expected).max() < 0.02 * np.abs(expected).max()
    assert not np.array_equal(cells.points[:, 1:], index.cells([2]).points[:, 1:])


def test_an_images_cells_do_not_depend_on_its_shard_or_its_batch(pictures, tmp_path, monkeypatch):
    def cells(name, images):
        return extend(FolderStore(tmp_path / name), pictures, images)[0].cells([3])

    together, alone = cells("all", pictures.images), cells("one", pictures.images[2:3])
    monkeypatch.setattr(pipeline, "batch_length", lambda *_: 1)
    unbatched = cells("unbatched", pictures.images)

    assert together.records.tobytes() == alone.records.tobytes()
    assert np.array_equal(together.points, unbatched.points)
    np.testing.assert_allclose(together.features(), unbatched.features(), atol=0.1)
    np.testing.assert_allclose(together.edge, unbatched.edge, atol=0.02)


def test_it_grows_and_names_what_it_lacks_or_cannot_read(pictures, tmp_path):
    def load(image):
        if image.id == 2:
            raise BadInputError("damaged")
        return pictures.load(image)

    index, set_aside = extend(FolderStore(tmp_path), pictures, pictures.images[:6], load)

    assert set_aside == {2: "damaged"}
    assert [image.id for image in index.missing(pictures.images)] == [2, 7, 8]


def test_points_are_found_in_the_order_asked_even_where_shards_overlap(index):
    cells = index.cells([5, 1])
    rows = [150, 3, 150, 20]
    asked = np.insert(cells.points[rows], 2, [[1, 0, 0], [99, 2, 2]], axis=0)

    found, known = index.at(asked)

    assert len(cells) == 200
    assert known.tolist() == [True, True, False, False, True, True]
    assert np.array_equal(found.features(), cells.features()[rows])


def test_another_encoder_has_another_index_and_a_growing_pool_keeps_its_scale(tmp_path):
    store, pictures = FolderStore(tmp_path), Pictures(1)
    unscaled = Settings(model=TINY["model"] | {"scale": None})
    extend(store, pictures, pictures.images, settings=unscaled)

    assert open_index(store, unscaled, [PoolImage(1, "", "", 4000, 4000)]).spec.model.scale == 1.5
    assert not open_index(store, SETTINGS, pictures.images).spec.keys


def test_a_model_with_other_weights_is_refused(index):
    model = build_model(index.spec.model, "abc")
    with torch.no_grad():
        next(model.encoders.parameters()).add_(1)

    with pytest.raises(UsageError, match="another encoder"):
        predict_points(model, index, index.cells([1]).points)


def test_an_erased_image_leaves_no_cell_and_the_others_keep_theirs(index, pictures):
    before = index.cells([4, 6]).features()

    erase(index.store, {5})

    after = open_index(index.store, SETTINGS, pictures.images)
    assert [image.id for image in after.missing(pictures.images)] == [5]
    assert np.array_equal(after.cells([4, 6]).features(), before)


def test_a_large_frame_takes_under_64_kb_and_the_first_shard_is_small():
    frames = [PoolImage(n, f"{n * 7919 % 1000:03}", "", 1024, 2048) for n in range(1000)]
    batches = [*shard_batches(frames)]

    assert cells_wanted((1024, 2048), 1000) * (528 + 14) < 64_000
    assert [*map(len, batches[:3])] == [1, 2, 4]
    assert sorted(image.id for batch in batches for image in batch) == [*range(1000)]


def test_answers_train_a_model_without_opening_an_image(pictures, index):
    job = question_job(pictures, index, validation=[])
    pictures.loads.clear()

    trained = train(job, pictures.load, index=index)

    points = index.cells([7, 8]).points
    truth = [answer.class_id for answer in answers_at(pictures, points.tolist())]
    assert not pictures.loads
    assert (predict_points(trained.model, index, points).argmax(1) == truth).mean() > 0.9
    assert dump_model(train(job, pictures.load, index=index).model) == dump_model(trained.model)


def test_answers_train_a_model_without_an_index_too(pictures, index):
    assert train(question_job(pictures, index), pictures.load).metrics.miou > 0.7


def test_a_whole_network_trains_on_answers(pictures, index):
    custom = ModelSettings(architecture="custom", factory="tests.support.networks:small")
    training = SETTINGS.training.model_copy(update={"learning_rate": 0.02})
    job = question_job(pictures, index, model=custom, training=training)

    assert train(job, pictures.load).metrics.miou > 0.6


def test_a_few_answers_teach_a_class_that_whole_drawn_images_lack(pictures, index):
    def without_class_2(patch):
        labels = np.where(patch.labels == 2, np.uint8(NO_LABEL), patch.labels)
        return patch.of(patch.image, patch.region, labels)

    job = question_job(pictures, index)
    few = [answer for answer in job.answers if answer.class_id == 2][:5]
    job = replace(job, patches=[*map(without_class_2, pictures.job().patches)], answers=few)

    assert train(job, pictures.load, index=index).metrics.iou[2] > 0.6


def test_unsure_answers_are_nothing_to_train_on_and_an_unknown_class_is_named(pictures):
    for class_id, message in ((NO_LABEL, "nothing to train on"), (7, "class id 7")):
        job = pictures.job(patches=[], answers=[Answer(pictures.images[0], 1, 1, class_id)])
        with pytest.raises(BadInputError, match=message):
            train(job, pictures.load)


def test_shards_rankings_merge_into_the_whole_pools_and_skip_what_is_taken(pictures, index):
    model = train(question_job(pictures, index), pictures.load, index=index).scoring_model
    bought, keys = {1: [Region(0, 0, 64, 48)]}, index.spec.keys

    def rank(keys, count):
        return uncertain_cells(model, index, keys, CellQuery(count=count), bought, held_out={2})

    merged, everything = best_of([rank([key], 30) for key in keys[::-1]], 30), rank(keys, 9999)

    ids, _, x = everything.points.T
    assert np.array_equal(merged.points, everything.points[:30])
    assert np.all(np.diff(everything.scores) <= 0)
    assert np.bincount(ids)[2:].tolist() == [0, *[100] * 6]
    assert x[ids == 1].min() >= 48
