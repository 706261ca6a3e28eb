"""The fast path against float32, with the default model on real frames."""

from unittest.mock import patch

import cv2
import numpy as np
import torch

from cereals_common.data.dataset import open_dataset
from cereals_common.geometry.clicks import make_patch
from cereals_common.geometry.regions import Region
from cereals_common.learning.job import TrainingJob
from cereals_common.learning.train import train
from cereals_common.models import devices
from cereals_common.scoring.maps import score_images
from cereals_common.settings import Settings
from cereals_common.settings.scoring import Scoring, ScoringSettings
from cereals_common.settings.training import TrainingSettings


@torch.no_grad()
def reference(model, pixels):
    """Information and clicks in float32, with no folded or commuted layer.

    Features are rounded to bfloat16 once, as they are stored and trained on.
    """
    with patch.object(devices, "compute_dtype", lambda _: torch.float32):
        features = tuple(maps.float() for maps in model.encode(model.as_batch(pixels)))
    cells = torch.arange(90 * 120, device=model.device)
    rows = model.head.rows(features, cells).view(90, 120, -1)
    logits, hidden = model.head((rows - model.head.mean) / model.head.spread)
    assert logits.dtype == torch.float32
    shares, labels = logits.softmax(-1).cpu().numpy(), logits.argmax(-1).cpu().numpy()
    information = shares * (1 - shares) / np.sqrt(model.class_shares.cpu().numpy().clip(1e-4))
    down, right = np.diff(labels, 1, 0, append=labels[-1:]), np.diff(labels, append=labels[:, -1:])
    border = 4 * ((down != 0) | (right != 0)) / 16
    eroded = cv2.erode(information.sum(-1), np.ones((3, 3)))
    return eroded, 16 * model.cost(hidden, logits).exp().cpu().numpy() + border


def region_sums(cells):
    return np.lib.stride_tricks.sliding_window_view(cells, (16, 16)).sum((2, 3))


def test_region_sums_are_within_five_percent_of_float32(shared):
    settings = Settings()
    camvid = open_dataset(shared / "data/camvid", settings)
    whole = Region(0, 0, 360, 480)
    patches = [make_patch(i, whole, camvid.answer(i, whole)) for i in camvid.train[::130]]
    job = TrainingJob(settings.model, TrainingSettings(steps=100), camvid.classes, patches)
    model = train(job, camvid.load).scoring_model
    request = Scoring(region_size=64)
    images = camvid.train[40::200]
    for image, maps in score_images(model, images, camvid.load, request, ScoringSettings()):
        pairs = zip(
            (maps.information, maps.clicks), reference(model, camvid.load(image)), strict=True
        )
        for fast, exact in (map(region_sums, pair) for pair in pairs):
            assert np.abs(fast - exact).mean() < 0.05 * exact.mean()
            assert np.corrcoef(fast.ravel(), exact.ravel())[0, 1] > 0.995
