"""A model's labels for every pixel of an image, or of a folder of images."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from cereals_common.data.formats.files import list_files, reading
from cereals_common.data.formats.masks import NAMES_FILE, write_mask, write_names
from cereals_common.data.images import IMAGE_SUFFIXES, decode
from cereals_common.data.outputs import mask_paths, replacing
from cereals_common.data.roles import find_masks
from cereals_common.errors import BadInputError, NotFoundError
from cereals_common.models.segmenter import Segmenter
from cereals_common.models.tiles import cut
from cereals_common.settings.data import ImageSettings
from cereals_common.storage.prefetch import ahead


@torch.inference_mode()
def predict(model: Segmenter, pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Class ids (H, W) for RGB pixels (H, W, 3), made in the tiles that validation uses."""
    batch = model.as_batch(pixels)
    labels = torch.empty(batch.shape[2:], dtype=torch.uint8, device=model.device)
    for tile in cut((batch.shape[2], batch.shape[3]), model.tile_side):
        labels[tile.slices] = model.label(model.encode(batch[:, :, *tile.slices]), tile.size_hw)[0]
    return labels.cpu().numpy()


def mask_targets(images: Path, settings: ImageSettings) -> dict[Path, str]:
    """Map each image at or below a path to the name of the mask that is written for it."""
    source = images if images.is_dir() else images.parent
    names = {path: path.relative_to(source).as_posix() for path in list_files(images)}
    masks = find_masks(names.values(), lambda name: (source / name).read_bytes(), settings)
    names = {
        path: name
        for path, name in names.items()
        if path.suffix.lower() in IMAGE_SUFFIXES and (path == images or name not in masks)
    }
    if not names:
        raise NotFoundError(f"{images} has no images ({', '.join(sorted(IMAGE_SUFFIXES))})")
    sourced = [(str(source.resolve()), name) for name in names.values()]
    return dict(zip(names, mask_paths(sourced), strict=True))


def predict_files(
    model: Segmenter, targets: Mapping[Path, str], out: Path, settings: ImageSettings
) -> Iterator[tuple[Path, BadInputError | None]]:
    """Write masks and class names, and give each image as it is done, with its error if any."""

    def read(path: Path) -> NDArray[np.uint8] | BadInputError:
        try:
            with reading(path):
                return decode(path.read_bytes(), settings)
        except BadInputError as error:
            return error

    with replacing(out, [NAMES_FILE, *targets.values()]):
        write_names(out, model.classes)
        for path, pixels in zip(targets, ahead(read, targets, threads=2, depth=2), strict=True):
            if isinstance(pixels, BadInputError):
                yield path, pixels
            else:
                write_mask(out / targets[path], predict(model, pixels))
                yield path, None
