import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from cereals_common.errors import BadInputError
from cereals_common.geometry.regions import Region
from cereals_common.learning.cells import class_shares, labelled_cells
from cereals_common.learning.crops import Crops
from cereals_common.learning.evaluation import confusion, summarise
from cereals_common.learning.features import FeatureCache
from cereals_common.learning.job import Hooks
from cereals_common.learning.loop import Loop, Stage
from cereals_common.learning.losses import segmentation_loss
from cereals_common.learning.pool_sample import pool_sample
from cereals_common.learning.tiles import labelled_tiles
from cereals_common.learning.train import train
from cereals_common.models.build import build_model
from cereals_common.models.devices import compute_dtype
from cereals_common.models.files import dump_model, load_model
from cereals_common.models.pretrained import PretrainedSegmenter
from cereals_common.records import NO_LABEL, Patch
from cereals_common.settings.model import ModelSettings, default_scale
from cereals_common.settings.training import TrainingSettings
from tests.support.models import TINY_MODEL, TINY_TRAINING, Pictures

CPU = torch.device("cpu")
CUSTOM = ModelSettings(architecture="custom", factory="tests.support.networks:small")
FCN = ModelSettings(architecture="fcn8s", pretrained=False, width_multiplier=0.02)
FINE_TUNED = TINY_MODEL.model_copy(update={"architecture": "fine-tuned"})


def training(**changes):
    return TINY_TRAINING.model_copy(update=changes)


def ids(*values):
    return torch.tensor(values, dtype=torch.uint8)


@pytest.fixture
def pictures():
    return Pictures()


def test_a_batch_with_no_label_has_a_finite_loss_and_changes_no_weight():
    layer, rows, shares = torch.nn.Linear(4, 3), torch.ones(64, 4), torch.zeros(64, 3)
    before = layer.weight.clone()
    assert segmentation_loss(layer(rows), shares).item() == 0

    groups = [([*layer.parameters()], 0.1)]
    fit = Stage(
        "fit", layer, groups, 3, lambda _: [rows], lambda x: segmentation_loss(layer(x), shares)
    )
    Loop(Hooks(), 10).run(fit)
    assert torch.equal(layer.weight, before)


def test_cross_entropy_is_not_diluted_by_unlabelled_pixels():
    labels = np.full((8, 8), NO_LABEL, np.uint8)
    labels[0, 2:6] = 0, 1, 2, 1
    shares = torch.from_numpy(class_shares(labels, (2, 2), 3))
    assert shares.tolist() == [[1 / 16, 1 / 16, 0], [0, 1 / 16, 1 / 16], [0, 0, 0], [0, 0, 0]]
    loss = segmentation_loss(torch.zeros(4, 3), shares, jaccard=False)
    assert loss.item() == pytest.approx(math.log(3))


def test_an_absent_class_is_left_out_of_the_mean():
    metrics = summarise(confusion(ids(0, 1, 255, 255), ids(0, 1, 0, 1), 3))
    assert (metrics.miou, metrics.iou) == (1, (1, 1, None))


def test_iou_counts_both_kinds_of_error():
    metrics = summarise(confusion(ids(0, 0, 0, 254), ids(0, 0, 254, 254), 255))
    assert (metrics.iou[0], metrics.iou[254]) == (2 / 3, 1 / 2)


def test_it_learns_classes_clicks_and_shares_from_parts_of_images(pictures):
    patches = [pictures.patch(image, Region(5, 9, 59, 80)) for image in pictures.images[:4]]
    trained = train(pictures.job(patches=patches), pictures.load)
    assert trained.metrics.miou > 0.8
    assert trained.metrics.cost_error < 0.5
    pool = np.stack([pictures.masks[image.id] for image in pictures.images[:-2]])
    shares = np.bincount(pool.ravel()) / pool.size
    assert trained.scoring_model.class_shares.tolist() == pytest.approx(shares, abs=0.06)
    assert dump_model(trained.model) != dump_model(trained.scoring_model)


def test_it_trains_on_a_processor_without_bfloat16(pictures, monkeypatch, request):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    compute_dtype.cache_clear()
    request.addfinalizer(compute_dtype.cache_clear)
    assert train(pictures.job(), pictures.load, device=CPU).metrics.miou > 0.8
    job = pictures.job(model=FINE_TUNED, training=training(steps=20))
    assert train(job, pictures.load, device=CPU).metrics.miou > 0.6


def test_a_labelled_pool_is_not_self_trained_on(pictures):
    trained = train(pictures.job(pool_sample=pictures.images[:4]), pictures.load)
    assert trained.model is trained.scoring_model


def test_small_images_are_enlarged_and_the_model_file_says_so(pictures):
    job = pictures.job(model=TINY_MODEL.model_copy(update={"scale": None}))
    assert load_model(dump_model(train(job, pictures.load).model)).scale == 1.5
    assert default_scale([replace(pictures.images[0], height=1024, width=2048)]) == 1


def test_training_cells_are_those_that_prediction_sees():
    pictures, model = Pictures(1, (50, 77)), build_model(TINY_MODEL, "abc")
    features, cells = model.encode(model.as_batch(pictures.pixels[1])), torch.arange(0, 260, 7)
    rows = model.head.rows(features, cells)
    predicted = model.logits(features, (13, 20))[0].flatten(1).T[cells]
    torch.testing.assert_close(model.head(rows.float())[0], predicted, atol=0.02, rtol=0.02)


@pytest.mark.parametrize(
    "model", [TINY_MODEL, FINE_TUNED, CUSTOM, FCN], ids=lambda m: m.architecture
)
def test_a_resumed_fit_matches_an_unbroken_one(pictures, model):
    job = pictures.job(model=model, training=training(steps=7, checkpoint_steps=4))
    checkpoints = []
    unbroken = train(job, pictures.load, hooks=Hooks(save=checkpoints.append), device=CPU)
    assert len(checkpoints) >= 4
    for checkpoint in checkpoints[::3] + checkpoints[-4:-3]:
        later = []
        resumed = train(job, pictures.load, None, Hooks(save=later.append, resume=checkpoint), CPU)
        assert dump_model(resumed.model) == dump_model(unbroken.model)
        assert later == checkpoints[checkpoints.index(checkpoint) + 1 :]


def test_a_damaged_checkpoint_is_named(pictures):
    with pytest.raises(BadInputError, match="checkpoint is damaged"):
        train(pictures.job(), pictures.load, hooks=Hooks(resume=b"half a checkpoint"))


def test_a_class_added_between_fits_is_learnt_from_the_same_cache(tmp_path):
    pictures, cache = Pictures(classes=4), FeatureCache(tmp_path, 1e9)
    job = pictures.job()
    early = [
        Patch.of(p.image, p.region, np.where(p.labels == 3, NO_LABEL, p.labels))
        for p in job.patches
    ]
    first = train(replace(job, classes="abc", patches=early, validation=()), pictures.load, cache)
    announced = train(replace(job, patches=early), pictures.load, cache)
    labelled = train(job, pictures.load, cache)
    assert (first.model.classes, first.metrics.miou) == (("a", "b", "c"), None)
    assert announced.model.classes == ("a", "b", "c", "d")
    assert announced.metrics.iou[3] == 0 and labelled.metrics.iou[3] > 0.7
    assert sorted(pictures.loads) == [image.id for image in pictures.images]


def test_the_cache_changes_no_weight(pictures, tmp_path):
    def fit(cache):
        return dump_model(train(pictures.job(), pictures.load, cache, device=CPU).model)

    cold, warm = (fit(FeatureCache(tmp_path, 1e9)) for _ in range(2))
    assert cold == warm == fit(None)


def test_only_the_labelled_tiles_of_a_large_image_are_encoded(monkeypatch):
    pictures, sizes, encode = Pictures(1, (1280, 1920)), [], PretrainedSegmenter.encode
    monkeypatch.setattr(
        PretrainedSegmenter, "encode", lambda m, x: sizes.append(x.shape[2:]) or encode(m, x)
    )
    patch = pictures.patch(pictures.images[0], Region(120, 10, 140, 30))
    model = TINY_MODEL.model_copy(update={"tile_size": 128})
    train(pictures.job(model=model, patches=[patch], validation=(), pool_sample=()), pictures.load)
    assert sizes == [(128, 128)] * 2
    assert pictures.loads == [1]


def test_more_cells_than_fit_are_sampled_from_every_image(pictures):
    model = build_model(TINY_MODEL, "abc")
    tiles = labelled_tiles(pictures.job().patches, model.tile_side)
    table = labelled_cells(model, tiles, lambda tile, cells: cells * 0 + tile.image.id, 4, 200)
    assert table.rows.bincount().tolist() == pytest.approx([0, 50, 50, 50, 50], abs=1)


def test_sparse_masks_are_sampled_by_their_labels_and_not_their_size(pictures):
    scribble = np.full(pictures.size_hw, NO_LABEL, np.uint8)
    scribble[10] = 1
    patches = [Patch.of(image, Region.whole(image.size_hw), scribble) for image in pictures.images]
    model = build_model(TINY_MODEL, "abc")
    tiles = labelled_tiles(patches, model.tile_side)
    for limit, kept in ((200, 8 * 24), (96, 96)):
        assert len(labelled_cells(model, tiles, lambda tile, cells: cells, 4, limit).rows) == kept


@pytest.mark.parametrize("lost", [{5}, {5, 6}])
def test_unreadable_images_of_the_pool_sample_are_skipped(pictures, lost):
    def load(image):
        if image.id in lost:
            raise BadInputError("truncated")
        return pictures.load(image)

    assert train(pictures.job(pool_sample=pictures.images[4:6]), load).metrics.miou > 0.8


def test_labels_without_vertices_do_not_teach_that_drawing_is_free(pictures):
    job = pictures.job()
    unknown = [replace(pictures.patch(image), vertices_xy=None) for image in pictures.images[1:6]]
    model = train(replace(job, patches=[job.patches[0], *unknown]), pictures.load).scoring_model
    cells = model.decode(model.encode(model.as_batch(pictures.pixels[1])), (64, 96), 4)
    assert cells.clicks.sum().item() == pytest.approx(job.patches[0].clicks, rel=0.3)


def test_labels_that_cannot_be_trained_on_are_refused(pictures):
    patch = pictures.patch(pictures.images[0])
    unsure = Patch.of(patch.image, patch.region, np.full_like(patch.labels, NO_LABEL))
    for patches in ([], [unsure]):
        with pytest.raises(BadInputError, match="no pixel has a label"):
            train(pictures.job(patches=patches), pictures.load)
    with pytest.raises(BadInputError, match="class id 2"):
        train(pictures.job(classes="ab"), pictures.load)


def test_the_pool_sample_changes_little_as_the_pool_grows():
    settings = TrainingSettings(pool_images=100)
    before, after = (pool_sample(range(size), settings, 0) for size in (10_000, 11_000))
    assert len(before) == len(after) == 100
    assert len(set(before) & set(after)) > 80
    assert before != pool_sample(range(10_000), settings, 1)


@pytest.mark.parametrize("memory_mb", [1e-6, 100])
def test_crops_keep_labels_on_their_pixels_and_leave_padding_unlabelled(memory_mb):
    pictures = Pictures(3, (50, 300))
    patches = [pictures.patch(image, Region(0, 40, 50, 260)) for image in pictures.images]
    settings = training(batch_crops=64, memory_mb=memory_mb)
    pixels, labels, _ = Crops(patches, pictures.load, build_model(FCN, "abc"), settings, 0).batch(0)
    known = labels != NO_LABEL
    assert known.flatten(1).any(1).all() and not known.all()
    assert (pixels.argmax(1) == labels)[known].float().mean() > 0.995
    assert (len(pictures.loads) == 3) == (memory_mb == 100)


def test_a_network_of_segmentation_models_pytorch_trains(pictures):
    model = CUSTOM.model_copy(update={"factory": "tests.support.networks:unet"})
    job = pictures.job(model=model, training=training(steps=50, learning_rate=0.02))
    assert train(job, pictures.load).metrics.miou > 0.7


def test_fine_tuning_changes_the_encoder_of_that_model_alone(pictures):
    untrained = next(build_model(TINY_MODEL, "abc").encoders.parameters()).clone()
    tuned = train(pictures.job(model=FINE_TUNED, training=training(steps=30)), pictures.load)
    assert tuned.metrics.miou > 0.7 and not tuned.model.frozen
    assert not torch.equal(next(tuned.model.encoders.parameters()), untrained)
    assert torch.equal(next(build_model(TINY_MODEL, "abc").encoders.parameters()), untrained)


def test_the_papers_recipe_stops_after_ten_epochs_without_gain(pictures):
    reached = []
    job = pictures.job(model=FCN, training=training(steps=400, learning_rate=1e-12, crop_size=32))
    train(job, pictures.load, hooks=Hooks(lambda stage, done, _: reached.append((stage, done))))
    # The first epoch of 25 steps is the best.
    assert max(done for stage, done in reached if stage == "network") == 11 * 25
