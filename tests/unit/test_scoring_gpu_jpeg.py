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
from cereals_common.settings.scoring import ScoringSettings
from tests.support.models import Pictures

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def encoded(seed=1, mode="RGB", kind="JPEG", **options):
    file = io.BytesIO()
    Image.fromarray(Pictures(seed, (64, 64)).pixels[seed]).convert(mode).save(file, kind, **options)
    return file.getvalue()


def feed(device, load, read, share):
    return Feed(device, load, lambda _: None, lambda _: 1, ScoringSettings(gpu_jpeg=share), read)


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
    pieces = [*feed(device, load, lambda image: files[image.id], True).pieces(jobs)]
    assert sorted(loaded) == [1, 2, 3]
    assert "truncated" in pieces.pop(2).problem
    for piece in pieces:
        error = piece.pixels.cpu().to(torch.int16).numpy() - load(piece.job.image)
        assert np.abs(error).mean() < 6  # nvJPEG does not interpolate chroma at edges


def test_a_share_of_the_images_goes_to_the_gpu_and_always_the_same_ones(monkeypatch):
    device, data = best_device(), encoded()
    if device.type != "cuda":
        monkeypatch.setattr(gpu_jpeg, "side_stream", lambda *_: None)
    whole = [Region(0, 0, 64, 64)]
    jobs = [ImageWindows(image, whole) for image in Pictures(100, (64, 64)).images]

    def decoded_on_host(jobs):
        loaded = set()

        def load(image):
            loaded.add(image.id)
            return decode(data, ImageSettings())

        pieces = feed(device, load, lambda _: data, 0.75).pieces(jobs)
        assert [piece.job for piece in pieces if piece.pixels is not None] == jobs
        return loaded

    assert 15 < len(decoded_on_host(jobs)) < 35
    assert decoded_on_host(jobs) == decoded_on_host(jobs[::-1])
