"""Without a GPU, torchvision's decoder for the CPU takes the place of nvJPEG."""

import io

import numpy as np
import pytest
import torch
from PIL import Image

from cereals_common.data.images import decode
from cereals_common.geometry.regions import Region
from cereals_common.models.devices import best_device
from cereals_common.records import PoolImage
from cereals_common.scoring import gpu_jpeg
from cereals_common.scoring.feed import Feed, ImageWindows
from cereals_common.settings.data import ImageSettings
from tests.support.models import Pictures

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def encoded(seed=1, mode="RGB", kind="JPEG", **options):
    file = io.BytesIO()
    Image.fromarray(Pictures(seed, (64, 64)).pixels[seed]).convert(mode).save(file, kind, **options)
    return file.getvalue()


def test_only_plain_jpegs_go_to_the_gpu():
    turned = Image.Exif()
    turned[0x0112] = 3
    others = [encoded(exif=turned), encoded(progressive=True), encoded(keep_rgb=True)]
    others += [encoded(mode="L"), encoded(mode="CMYK"), encoded(kind="PNG"), encoded()[:-99]]
    assert gpu_jpeg.suits(encoded(), (64, 64))
    assert not any(gpu_jpeg.suits(data, (64, 64)) for data in others)


def test_mixed_files_keep_their_order_and_a_bad_one_spoils_no_other(monkeypatch):
    device, loaded = best_device(), []
    if device.type != "cuda":
        monkeypatch.setattr(gpu_jpeg, "side_stream", lambda *_: None)
    files = [encoded(1), encoded(2, kind="PNG"), encoded(3)[:-99], encoded(4), encoded(5)]
    on_device = gpu_jpeg.decode

    def picky(jpegs, device):
        if any(jpeg.numpy().tobytes() == files[3] for jpeg in jpegs):
            raise RuntimeError("nvJPEG failed")
        return on_device(jpegs, device)

    def load(image):
        loaded.append(image.id)
        return decode(files[image.id], ImageSettings())

    monkeypatch.setattr(gpu_jpeg, "decode", picky)
    jobs = [ImageWindows(PoolImage(n, "", "", 64, 64), [Region(0, 0, 64, 64)]) for n in range(5)]
    pieces = [*Feed(device, load, lambda _: None, 2, lambda image: files[image.id]).pieces(jobs)]
    assert sorted(loaded) == [1, 2, 3]
    assert "truncated" in pieces.pop(2).problem
    for piece in pieces:
        error = piece.pixels.cpu().to(torch.int16).numpy() - load(piece.job.image)
        assert np.abs(error).mean() < 6  # nvJPEG does not interpolate chroma at edges
