import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch
import yaml
from typer.testing import CliRunner

from cereals.cli.commands.simulate import app
from cereals_common.geometry.regions import Region
from cereals_common.inpainting.calibration import Calibration, choose_threshold
from cereals_common.inpainting.fitting import dump_inpainter, fit_inpainter, load_inpainter
from cereals_common.inpainting.hiding import hide, image_folds, is_sparse
from cereals_common.inpainting.hint_head import close_seams
from cereals_common.inpainting.inpainter import Inpainter
from cereals_common.inpainting.published import HintedDeepLab, later_blocks
from cereals_common.learning.job import Hooks
from cereals_common.learning.tiles import Tile
from cereals_common.models.build import build_model
from cereals_common.models.encoders import create
from cereals_common.records import NO_LABEL, Answer, Patch
from cereals_common.selection.draws import blocks
from cereals_common.settings.inpainting import InpaintingSettings
from tests.support.models import TINY, TINY_MODEL, TINY_TRAINING, Pictures

PUBLISHED = TINY_MODEL.model_copy(update={"encoder": "test_resnet", "architecture": "deeplabv3+"})


class Lookalikes(Pictures):
    """Classes 1 and 2 have one colour, so that only a hint can tell them apart."""

    def load(self, image):
        pixels = super().load(image).copy()
        pixels[self.masks[image.id] > 0] = (40, 200, 40)
        return pixels

    def hints(self, image):
        random = np.random.default_rng(image.id)
        regions = blocks(image.size_hw, (4, 6), 0.5, random, checkerboard=True)
        return [self.patch(image, region) for region in regions]

    def fit(self, architecture, hooks=None, **training):
        job = self.job(
            model=TINY_MODEL if architecture == "frozen" else PUBLISHED,
            training=TINY_TRAINING.model_copy(update=training),
            patches=[hint for image in self.images for hint in self.hints(image)],
        )
        settings = InpaintingSettings(architecture=architecture, passes=2)
        return fit_inpainter(job, settings, self.load, hooks=hooks)


@pytest.fixture(scope="module", params=["frozen", "deeplabv3+"])
def fitted(request):
    pictures = Lookalikes(count=24)
    return pictures, *pictures.fit(request.param, steps=120, learning_rate=0.01, batch_crops=4)


def test_hints_tell_apart_what_the_image_cannot(fitted):
    pictures, model, _ = fitted
    unseen, right = Lookalikes(count=36), np.zeros(3)
    for image in unseen.images[len(pictures.images) :]:
        truth = unseen.masks[image.id]
        hinted, plain = (
            model.inpaint(image, hints, unseen.load, passes=2).labels
            for hints in (unseen.hints(image), [])
        )
        asked = (hinted != NO_LABEL) & (truth > 0)
        right += (hinted == truth)[asked].sum(), (plain == truth)[asked].sum(), asked.sum()
    assert right[0] / right[2] > 0.7 and right[1] / right[2] < 0.6


def test_any_region_is_a_hint_and_only_its_labelled_pixels_are_left_out(fitted):
    pictures, model, _ = fitted
    image, region = pictures.images[0], Region(3, 5, 40, 18)
    labels = np.zeros(region.size_hw, np.uint8)
    labels[:7] = NO_LABEL
    hint = Patch.of(image, region, labels)
    left_out = np.zeros(image.size_hw, bool)
    left_out[10:40, 5:18] = True
    found = model.inpaint(image, [hint], pictures.load, passes=2)
    assert np.array_equal(found.labels == NO_LABEL, left_out)
    assert found.counts(3).sum() == 64 * 96 - 30 * 13


def test_a_missed_line_continues_from_each_hint_while_its_colour_does():
    pixels, hints = np.zeros((40, 9, 3), np.uint8), np.full((40, 9), NO_LABEL, np.uint8)
    hints[:4] = hints[-4:] = 0
    pixels[:30, 2], hints[:4, 2] = 200, 1
    pixels[-6:, 6], hints[-4:, 6] = 200, 2
    blind = torch.tensor([1.0, 0, 0]).view(3, 1, 1).repeat(1, 40, 9)
    found = close_seams(blind, hints, pixels)
    # A correction is above a half for 1 + 12 ln 2 pixels.
    expected = np.zeros((40, 9))
    expected[: 4 + 9, 2], expected[-6:, 6] = 1, 2
    assert np.array_equal(found.argmax(0), expected)
    assert torch.allclose(found.sum(0), torch.tensor(1.0)) and found.min() >= 0


def test_file_gives_the_same_labels_and_uncertainty(fitted):
    pictures, model, _ = fitted
    image = pictures.images[0]
    first, second = (
        each.inpaint(image, pictures.hints(image), pictures.load, passes=3)
        for each in (model, load_inpainter(dump_inpainter(model)))
    )
    assert np.array_equal(first.labels, second.labels)
    assert np.array_equal(first.levels, second.levels) and len(np.unique(first.levels)) > 3


def test_hidden_labels_are_more_often_right_where_the_model_is_sure(fitted):
    levels, right = np.array(fitted[2].levels), np.equal(fitted[2].predicted, fitted[2].drawn)
    assert 0.05 < 8 * 8 * len(levels) / (24 * 64 * 96 / 2) < 0.3
    sure = levels <= np.quantile(levels, 0.8)
    assert right[sure].mean() > right[~sure].mean() + 0.05


def test_published_fit_resumes_to_the_same_model():
    pictures, saved = Lookalikes(count=4), []
    whole, _ = pictures.fit("deeplabv3+", Hooks(save=saved.append), steps=4, checkpoint_steps=2)
    resumed, _ = pictures.fit("deeplabv3+", Hooks(resume=saved[0]), steps=4, checkpoint_steps=2)
    assert len(saved) == 2 and dump_inpainter(whole) == dump_inpainter(resumed)


class Scripted(Inpainter):
    """Its passes give the first class 0.9, 0.7, 0.9, 0.7 and so on."""

    most_alive = 0

    def sample(self, tile, load, cache, passes):
        made = []
        for number in range(passes):
            share = 0.7 if number % 2 else 0.9
            logits = torch.tensor([share, 1 - share]).log().view(1, 2, 1, 1).repeat(1, 1, 4, 4)
            made.append(weakref.ref(logits))
            self.most_alive = max(self.most_alive, sum(ref() is not None for ref in made))
            yield logits

    def uncertainty(self, mean, variance):
        return variance


def test_uncertainty_is_the_sample_variance_and_no_pass_is_kept():
    pictures = Pictures(count=1)
    model = Scripted(build_model(TINY_MODEL.model_copy(update={"tile_size": 40}), "ab"))
    for passes, variance in ((2, 0.02), (100, 1 / 99)):
        found = model.inpaint(pictures.images[0], [], pictures.load, passes=passes)
        assert not found.labels.any() and (found.levels == round(255 * variance**0.5)).all()
    assert model.most_alive <= 2


def test_published_first_layer_gains_a_unit_normal_channel_for_each_class():
    plain = build_model(PUBLISHED, "abcde").encoder.conv1[0].weight
    weight = HintedDeepLab(PUBLISHED, "abcde", blank=False).encoder.conv1[0].weight.detach()
    assert weight.shape[1] == 8 and torch.equal(weight[:, :3], plain)
    assert abs(weight[:, 3:].std() - 1) < 0.1


@pytest.mark.parametrize(
    ("encoder", "first", "count"),
    [
        ("xception65", "blocks_3", 18),
        ("resnet18", "layer3.0", 4),
        ("mobilenetv2_100", "blocks.3.0", 11),
    ],
)
def test_dropout_follows_the_encoders_later_blocks(encoder, first, count):
    with torch.device("meta"):
        network = create(encoder, None, features_only=True, output_stride=8)
    found = later_blocks(network)
    assert len(found) == count and found[0] is network.get_submodule(first)


def test_hiding_splits_the_labels_alike_however_they_are_cut_into_patches():
    pictures = Lookalikes(count=40)

    def drawn(patches, image):
        own = [patch for patch in patches if patch.image == image]
        return Tile(image, Region.whole(image.size_hw), own).labels()

    kept, hidden = hide(map(pictures.patch, pictures.images), 0.25, seed=1)
    in_blocks = hide([h for image in pictures.images for h in pictures.hints(image)], 0.25, seed=1)
    shares = []
    for image in pictures.images:
        stays, goes, block = (drawn(some, image) for some in (kept, hidden, in_blocks[1]))
        assert ((stays == NO_LABEL) != (goes == NO_LABEL)).all()
        assert np.array_equal(np.minimum(stays, goes), pictures.masks[image.id])
        assert np.array_equal(block, np.maximum(goes, drawn(pictures.hints(image), image)))
        shares.append((goes != NO_LABEL).mean())
    assert abs(np.mean(shares) - 0.25) < 0.03

    kept, hidden = hide(map(pictures.patch, pictures.images), 0.25, seed=1, whole_image_share=1)
    assert len(kept) + len(hidden) == 40 and hidden


def answers_in(pictures, each):
    random = np.random.default_rng(0)
    return [
        Answer(image, y, x, int(pictures.masks[image.id][y, x]))
        for image in pictures.images
        for y, x in random.integers(0, image.size_hw, (each, 2)).tolist()
    ]


def test_sparse_labels_are_hidden_by_whole_images_and_each_once():
    pictures = Pictures(count=9)
    specks = [pictures.patch(image, Region(0, 0, 8, 8)) for image in pictures.images[:3]]
    job = pictures.job(patches=specks, answers=answers_in(pictures, 2))
    turns = [*image_folds(job)]
    assert len(turns) == 4 and is_sparse(job, 0) and not is_sparse(Pictures(12).job(), 0.5)
    for seen, hidden in turns:
        given, withheld = ({one.image for one in (*j.patches, *j.answers)} for j in (seen, hidden))
        assert given | withheld == {*pictures.images} and not given & withheld
    assert sum(len(hidden.answers) for _, hidden in turns) == 18


def test_answers_alone_fill_an_image_and_all_serve_to_calibrate():
    pictures = Pictures(count=6)
    job = pictures.job(patches=[], validation=(), answers=answers_in(pictures, 30))
    settings = InpaintingSettings(passes=2)
    model, calibration = fit_inpainter(job, settings, pictures.load)
    found = model.inpaint(pictures.images[0], [], pictures.load, passes=2)
    assert (found.labels == pictures.masks[1]).mean() > 0.9
    assert sorted(calibration.drawn) == sorted(answer.class_id for answer in job.answers)


def test_after_questions_agreement_is_calibrated_on_the_validation_answers():
    pictures = Pictures(count=8)
    answers, held_out = answers_in(pictures, 30), pictures.images[6:]
    job = pictures.job(
        patches=[], validation=(), answers=[a for a in answers if a.image not in held_out]
    )
    points = [*{(a.image, a.y, a.x): a for a in answers if a.image in held_out}.values()]
    points = [replace(each, weight=1 + each.y) for each in points]

    _, calibration = fit_inpainter(
        job, InpaintingSettings(passes=2), pictures.load, validation_answers=2 * points
    )

    assert calibration.drawn == tuple(each.class_id for each in points)
    assert calibration.weights == tuple(each.weight for each in points)


def test_one_label_is_enough_for_a_threshold_but_shows_no_agreement():
    pictures = Pictures(count=2)
    speck = Patch.of(pictures.images[0], Region(0, 0, 1, 1), np.zeros((1, 1), np.uint8), 4)
    job = pictures.job(patches=[speck], training=TINY_TRAINING.model_copy(update={"steps": 2}))
    _, hidden = fit_inpainter(job, InpaintingSettings(hidden_share=0.001), pictures.load)
    assert choose_threshold(by_level({9: 5}), hidden, InpaintingSettings(threshold=1)).kept == 5
    assert choose_threshold(by_level({9: 5}), hidden, InpaintingSettings()).kept == 0


def by_level(*classes):
    return np.array([[counts.get(level, 0) for level in range(256)] for counts in classes])


def points(*bands, together=1):
    """From each band's level, class, points and wrong points; errors come `together` in a group."""
    rows = [
        (level, class_id, class_id + (n < wrong))
        for level, class_id, count, wrong in bands
        for n in range(count)
    ]
    return Calibration.of([(n // together, *row) for n, row in enumerate(rows)])


HIDDEN = points((10, 0, 10_000, 100), (100, 0, 10_000, 1000), (200, 0, 10_000, 5000))


def test_agreement_is_weighted_by_the_pixels_to_fill():
    def chosen(counts, agreement):
        found = choose_threshold(by_level(counts), HIDDEN, InpaintingSettings(agreement=agreement))
        return found.kept, found.rejected, found.agreement and round(found.agreement, 3)

    assert chosen({10: 900, 100: 100, 200: 100}, 0.975) == (1000, 100, 0.981)
    assert chosen({10: 100, 100: 100, 200: 100}, 0.98) == (100, 200, 0.99)
    assert chosen({10: 100, 100: 100, 200: 100}, 0.5) == (300, 0, 0.797)
    assert chosen({10: 100, 100: 100, 200: 100}, 0.995) == (0, 300, None)
    assert chosen({10: 100, 201: 100}, 0.6) == (100, 100, 0.99)


def test_calibration_points_count_by_their_sampling_weights():
    weighted = points((10, 0, 1000, 100)).model_copy(update={"weights": [1] * 100 + [11] * 900})
    found = choose_threshold(by_level({10: 7}), weighted, InpaintingSettings(agreement=0.95))
    assert found.agreement == pytest.approx(0.99)


def test_few_points_or_errors_that_come_together_keep_fewer_labels():
    def chosen(calibration):
        return choose_threshold(by_level({10: 7}), calibration, InpaintingSettings(agreement=0.95))

    # Wilson's one-sided 95% bound for 980 of 1,000, by hand.
    assert chosen(points((10, 0, 1000, 20))).lower_bound == pytest.approx(0.9713, abs=1e-4)
    for doubtful in (points((10, 0, 50, 1)), points((10, 0, 1000, 20), together=20)):
        assert (chosen(doubtful).kept, chosen(doubtful).hoped_coverage) == (0, 1)


def test_a_request_is_met_nine_times_in_ten_on_points_unlike_the_pool():
    random, levels = np.random.default_rng(0), np.arange(256)
    accuracy, counts = 1 - 0.6 * (levels / 255) ** 2, (1e5 * np.exp(-levels / 80)).astype(int)
    met, coverage = [], []
    for _ in range(100):
        groups, at = random.integers(0, 40, 600), random.integers(0, 256, 600)
        wrong = random.random(600) < (1 - accuracy[at]) * random.uniform(0.4, 1.6, 40)[groups]
        calibration = Calibration.of(np.c_[groups, at, 0 * at, wrong])
        found = choose_threshold(counts[None], calibration, InpaintingSettings(agreement=0.93))
        kept = slice(found.level + 1)
        met.append(counts[kept] @ accuracy[kept] >= 0.93 * counts[kept].sum())
        coverage.append(found.coverage)
    assert np.mean(met) >= 0.9 and np.mean(coverage) > 0.7


def test_each_class_has_its_own_agreement():
    calibration = points((10, 0, 900, 0), (10, 1, 100, 30))
    counts = by_level({10: 90}, {10: 10, 50: 10}, {50: 1})
    found = choose_threshold(counts, calibration, InpaintingSettings(agreement=0.9))
    assert [(own.coverage, own.agreement) for own in found.by_class] == [
        (1, 1),
        (0.5, pytest.approx(0.7)),
        (0, None),
    ]


def test_threshold_is_a_fraction_of_the_highest_uncertainty():
    counts = by_level({10: 1, 100: 2, 101: 4, 200: 8})
    found = choose_threshold(counts, HIDDEN, InpaintingSettings(threshold=0.25))
    assert (found.kept, found.rejected, found.fraction) == (3, 12, 0.25)


def test_simulation_report_has_the_inpainting_section(tmp_path, scenes):
    given = TINY | {"cache_dir": "cache", "selection": {"grid": [4, 4]}}
    (tmp_path / "cereals.yaml").write_text(yaml.safe_dump(given))
    once = ["--strategy", "checkerboard", "--seeds", "1", "--rounds", "1", "--inpaint"]
    places = ["--out", str(tmp_path / "out"), "--project", str(tmp_path)]
    ended = CliRunner().invoke(app, [str(scenes), *once, *places], catch_exceptions=False)
    assert ended.exit_code == 0, ended.output
    page = (tmp_path / "out/report.html").read_text()
    for title in (
        "Agreement against",
        "By class",
        "Coverage against",
        "Error by segment",
        "Segment counts",
    ):
        assert f"<h2>{title}" in page
    assert f"{24 * 8} inpainted blocks" in page and page.count("<b>Errors</b>") == 3
