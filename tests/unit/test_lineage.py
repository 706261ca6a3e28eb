"""What stored labels mean after classes change, and what models make of outdated ones."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from cereals_common.learning.crops import Crops
from cereals_common.learning.evaluation import measure
from cereals_common.learning.network_fit import adjusted
from cereals_common.learning.train import train
from cereals_common.lineage import Lineage, without_replaced
from cereals_common.models.build import build_model
from cereals_common.records import NO_LABEL, Answer, Patch
from tests.support.models import TINY_MODEL, TINY_TRAINING, Pictures


def test_a_label_may_hide_the_later_classes_that_descend_from_its_own():
    # 2 came out of 1, and then 3 out of 2.
    lineage = Lineage([[], [], [1], [2]], {})
    assert lineage.splits(2) == ((1, 2), (1, 3), (2, 3))
    assert lineage.splits(3) == ((2, 3),)
    assert lineage.splits(4) == lineage.splits(None) == ()
    assert Lineage([[], [], [1]], {2: 1}).splits(2) == (), "merging it back undoes the split"
    assert Lineage([[], [], [1]], {1: 0}).splits(2) == ((0, 2),)


def test_a_fresh_answer_replaces_an_outdated_one_but_unsure_does_not():
    image = Pictures(1).images[0]
    old = [Answer(image, 0, x, 1, maybe=(2,)) for x in range(2)]
    given = without_replaced([*old, Answer(image, 0, 0, 2), Answer(image, 0, 1, NO_LABEL)])
    assert [each.class_id for each in given] == [NO_LABEL, 1, 2, NO_LABEL]


def outdated(patch, splits=((0, 2),)):
    """The patch as it was drawn before class 2 came out of class 0."""
    labels = np.where(patch.labels == 2, np.uint8(0), patch.labels)
    return replace(Patch.of(patch.image, patch.region, labels), splits=splits)


@pytest.mark.parametrize("splits", [((0, 2),), ((0, 2), (1, 2))])
def test_one_fresh_image_teaches_a_class_that_five_outdated_ones_hide(splits):
    pictures = Pictures()
    fresh, *old = map(pictures.patch, pictures.images[:6])

    def iou(splits):
        job = pictures.job(patches=[fresh, *(outdated(each, splits) for each in old)])
        job = replace(job, training=TINY_TRAINING.model_copy(update={"steps": 150}))
        return train(job, pictures.load).metrics.iou

    assert min(iou(splits)) > 0.6
    assert iou(())[2] < 0.3, "taken at their word, the old labels win"


def test_outdated_validation_labels_count_against_no_prediction_of_the_later_class():
    pictures = Pictures()
    job = pictures.job()
    trained = train(job, pictures.load)

    def iou(splits):
        old = replace(job, validation=[outdated(each, splits) for each in job.validation])
        return measure(trained.model, old, pictures.load, None).iou[0]

    assert iou(()) < trained.metrics.iou[0] - 0.05 < iou(((0, 2),))


def test_a_whole_network_is_spared_only_where_its_crops_have_outdated_labels():
    pictures = Pictures(2)
    patches = [pictures.patch(pictures.images[0]), outdated(pictures.patch(pictures.images[1]))]
    settings = TINY_TRAINING.model_copy(update={"batch_crops": 8})
    *_, offsets = Crops(patches, pictures.load, build_model(TINY_MODEL, "abc"), settings, 0).batch(
        0
    )
    logits = adjusted(torch.zeros(24, 3), torch.eye(3).repeat(8, 1), offsets).view(8, 3, 3)
    assert 0 < (logits[:, 0, 2] < 0).sum() == logits.count_nonzero() < 8
