"""Decoding JPEGs with nvJPEG, for models that are faster than the host's cores can feed."""

import torch
import torchvision
from PIL import ExifTags
from torch import Tensor

from cereals_common.data.images import decoding, open_header
from cereals_common.learning.cuda_graphs import side_stream

GROUP = 32
"""Files in one call, enough to keep all of a GPU's decoding engines busy."""


def suits(data: bytes, size_hw: tuple[int, int]) -> bool:
    """Whether a file is a whole, upright, baseline YCbCr JPEG of this size."""
    if not (data.startswith(b"\xff\xd8") and data.endswith(b"\xff\xd9")):
        return False
    with decoding():
        header = open_header(data, size_hw[0] * size_hw[1])
        return (
            (header.mode, header.size) == ("RGB", size_hw[::-1])
            and not header.info.get("progressive")
            and header.info.get("adobe_transform", 1) == 1
            and header.getexif().get(ExifTags.Base.Orientation, 1) == 1
        )


def decode(files: list[Tensor], device: torch.device) -> list[Tensor]:
    """Decode JPEG files to RGB (h, w, 3) on the device; any that fails raises `RuntimeError`."""
    if not files:
        return []
    with torch.cuda.stream(side_stream(device, "upload")):
        return [
            planes.permute(1, 2, 0) for planes in torchvision.io.decode_jpeg(files, "RGB", device)
        ]
