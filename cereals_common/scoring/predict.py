"""A model's labels for every pixel of an image, or of a folder of images."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from cereals_common.data.formats.files import list_files, reading
from cereals_common.data.formats.masks import NAMES_FILE, write_mask, write_names
from cereals_common.data.images import IMAGE_SUFFIXES, decode
from cereals_common.data.layout import Layout, Role, find_layout
from cereals_common.data.outputs import mask_paths, replacing
from cereals_common.errors import BadInputError, NotFoundError
from cereals_common.geometry.regions import Region
from cereals_common.models.segmenter import Segmenter
from cereals_common.models.tiles import cut
from cereals_common.records import NO_LABEL
from cereals_common.settings.data import ImageSettings
from cereals_common.storage.prefetch import ahead


@torch.inference_mode()
def predict(
    model: Segmenter, pixels: NDArray[np.uint8], within: Sequence[Region] = ()
) -> NDArray[np.uint8]:
    """Class ids (H, W) for RGB pixels (H, W, 3), made in the tiles that validation uses.

    Given regions `within`, the tiles that touch none of them stay `NO_LABEL`.
    """
    batch = model.as_batch(pixels)
    size_hw = batch.shape[2], batch.shape[3]
    labels = torch.full(size_hw, NO_LABEL, dtype=torch.uint8, device=model.device)
    for tile in cut(size_hw, model.tile_side):
        if within and not any(tile.overlap(region) for region in within):
            continue
        features = model.place_window(model.encode(batch[:, :, *tile.slices]), tile, size_hw)
        labels[tile.slices] = model.label(features, tile.size_hw)[0]
    return labels.cpu().numpy()


def mask_targets(
    images: Path, layout: Layout, max_pixels: int
) -> tuple[dict[Path, str], dict[Role, list[str]]]:
    """Map each image at or below a path to its mask's name; also return all the files by role."""
    source = images if images.is_dir() else images.parent
    root, names = str(source.resolve()), [str(f.relative_to(source)) for f in list_files(images)]
    layout = layout if images.is_dir() else Layout(images="*")
    layout = find_layout(layout, root, names, lambda n: (source / n).read_bytes(), max_pixels)
    files = layout.sort(root, names)
    if not files["images"]:
        raise NotFoundError(f"{images} has no images ({', '.join(sorted(IMAGE_SUFFIXES))})")
    masks = mask_paths([(root, name) for name in files["images"]])
    return {source / name: mask for name, mask in zip(files["images"], masks, strict=True)}, files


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
